"""Measurements of Stepwell. `python -m benchmarks` runs the wide suite."""
