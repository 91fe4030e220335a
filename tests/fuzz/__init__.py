"""Fuzzers for what reads stored bytes. `python -m tests.fuzz records 600` runs one for 600 s.

A checksum stops random damage at the door, so most trials change the JSON and then mend the
checksum, as someone who made a file on purpose would.
"""
