"""Logs and traces of runs."""

from __future__ import annotations

from stepwell.engine.run import Run


def observe(run: Run) -> None:
    """Give a top-level run the controls that report on it, if anything listens."""
