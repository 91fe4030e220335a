"""A thread that deletes expired items from time to time."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

logger = logging.getLogger(__name__)


class Sweeper:
    """Calls `sweep` every so many `seconds`, until stopped or until `future` is cancelled."""

    def __init__(self, sweep: Callable[[], int], seconds: float) -> None:
        self.future: Future[None] = Future()
        self._stopped = stopped = threading.Event()
        self.future.add_done_callback(lambda _: stopped.set())
        self._thread = threading.Thread(
            target=self._run, args=(sweep, seconds), name="stepwell-sweeper", daemon=True
        )
        self._thread.start()

    @property
    def running(self) -> bool:
        return not self._stopped.is_set()

    def stop(self, timeout: float | None) -> bool:
        self._stopped.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, sweep: Callable[[], int], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            try:
                sweep()
            except Exception:
                logger.exception("Could not delete expired items. The next sweep tries again.")
        with suppress(InvalidStateError):
            self.future.set_result(None)
