"""Supersteps: what runs next, applying updates, pauses, retries and events.

Everything here is a machine (see `stepwell.effects`): it does no I/O and calls no node itself.
Start reading at `run.py`.
"""
