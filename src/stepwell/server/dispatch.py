"""The one interface behind which runs are queued: in this process, or by Temporal."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol


@dataclass
class Ticket:
    """All that a dispatcher knows of a run."""

    thread_id: str
    run_id: str
    start_at: float
    is_cancelled: bool = False
    is_timer: bool = False

    @property
    def slot(self) -> str:
        """A ticket replaces the one in its slot. A thread has one timer."""
        return "timer" if self.is_timer else self.run_id


@dataclass
class Timetable:
    """All that a dispatcher knows of a cron."""

    schedule: str
    timezone: str
    end_at: float | None


class Dispatcher(Protocol):
    def working(self) -> AbstractAsyncContextManager[None]:
        """Inside this, it takes tickets. Leaving it drains the runs that this process executes."""

    async def send(self, ticket: Ticket) -> None:
        """Have a stored run executed, or stopped if it is cancelled. Repeating this is harmless.

        The runs of a thread are executed one at a time, in the order of `start_at`.
        """

    async def schedule(self, cron_id: str, timetable: Timetable | None) -> None:
        """Set when a cron fires. With None it never does."""

    async def check(self) -> None:
        """Raise if runs cannot be dispatched now."""
