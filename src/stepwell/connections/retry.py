"""Trying again, with backoff, while a failure may still pass."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a restart or a managed failover, short enough for a caller to hear of an outage.
PATIENCE_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 1.0


def retrying(
    attempt: Callable[[], T],
    may_pass: Callable[[Exception], bool],
    patience: float = PATIENCE_SECONDS,
) -> T:
    """Call `attempt` until it returns, fails for good, or `patience` seconds have gone by.

    A reply can be lost after the server did the work, so `attempt` must be safe to repeat.
    """
    deadline = time.monotonic() + patience
    pause = 0.005
    while True:
        try:
            return attempt()
        except Exception as error:
            if not may_pass(error) or time.monotonic() + pause > deadline:
                raise
        import random

        # Jitter keeps the clients of a restarted server from all returning at once.
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
