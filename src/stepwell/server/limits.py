"""What one server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int = 32 * 2**20
    nesting: int = 100
    queued: int = 10_000
    """Unfinished runs in all."""
    queued_per_thread: int = 100
    running: int = 2_000
    """Runs that one process executes at once."""
    crashes: int = 4
    """A run is failed when its worker has died this often with no step committed in between."""
    drain_seconds: float = 25
    """How long a shutdown waits for running steps, before it cancels them."""
    keep_seconds: float = 600
    """How long the events of a finished run, and a run without a thread, are kept."""
