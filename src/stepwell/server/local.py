"""The dispatcher that executes runs in the server's own process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any

from stepwell.server import crons, tables
from stepwell.server.auth import ANYONE
from stepwell.server.database import UNFINISHED
from stepwell.server.dispatch import Ticket, Timetable
from stepwell.server.errors import log
from stepwell.server.executor import UnfinishedError

if TYPE_CHECKING:
    from stepwell.server.service import Service

_RETRY_SECONDS = 2


class _Lane:
    """The runs of one thread."""

    def __init__(self) -> None:
        self.waiting: dict[str, Ticket] = {}
        self.current: Ticket | None = None
        self.task: asyncio.Task[None] | None = None
        self.alarm: asyncio.TimerHandle | None = None


def _spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    # A run must not inherit the context variables of whichever request or run came before it.
    return asyncio.get_running_loop().create_task(work, context=Context())


class LocalDispatcher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lanes: dict[str, _Lane] = {}
        self._crons: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(service.limits.running)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        service = self._service
        with service.database.exclusively():
            left = f"{UNFINISHED} ORDER BY attempt = 0, start_at"
            for run in await service.database.read(lambda sql: tables.runs(sql, left)):
                await self.send(run.ticket)
            for cron in await service.database.read(lambda sql: service.crons.seen_by(sql, ANYONE)):
                await self.schedule(cron["cron_id"], crons.timetable(cron))
            try:
                yield
            finally:
                await self._drain()

    async def _drain(self) -> None:
        self._service.executor.drain()
        for task in self._crons.values():
            task.cancel()
        if tasks := [lane.task for lane in self._lanes.values() if lane.task]:
            await asyncio.wait(tasks, timeout=self._service.limits.drain_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_RETRY_SECONDS)

    async def check(self) -> None:
        """It has nothing outside the process to depend on."""

    async def send(self, ticket: Ticket) -> None:
        lane = self._lanes.setdefault(ticket.thread_id, _Lane())
        if lane.current is None or lane.current.run_id != ticket.run_id:
            lane.waiting[ticket.slot] = ticket
            self._advance(ticket.thread_id)
        elif ticket.is_cancelled and not lane.current.is_cancelled and lane.task:
            # Executing it once more, before any other, records the cancellation.
            lane.current.is_cancelled = True
            lane.waiting[ticket.slot] = ticket
            lane.task.cancel()

    def _advance(self, thread_id: str) -> None:
        lane = self._lanes[thread_id]
        if lane.alarm is not None:
            lane.alarm.cancel()
        if lane.task is not None or self._service.executor.is_draining:
            return
        if not lane.waiting:
            del self._lanes[thread_id]
            return
        ticket = min(lane.waiting.values(), key=lambda one: one.start_at)
        if (delay := ticket.start_at - time.time()) > 0:
            lane.alarm = asyncio.get_running_loop().call_later(delay, self._advance, thread_id)
            return

        def done(_: object) -> None:
            lane.task = lane.current = None
            self._advance(thread_id)

        lane.current = lane.waiting.pop(ticket.slot)
        lane.task = _spawn(self._execute(ticket))
        lane.task.add_done_callback(done)

    async def _execute(self, ticket: Ticket) -> None:
        while True:
            try:
                async with self._slots:
                    return await self._service.executor.execute(ticket.run_id)
            except UnfinishedError:
                return None
            except Exception:
                log.exception(
                    "Run %s could not be executed, and will be tried again", ticket.run_id
                )
                await asyncio.sleep(_RETRY_SECONDS)

    async def schedule(self, cron_id: str, timetable: Timetable | None) -> None:
        if (earlier := self._crons.pop(cron_id, None)) is not None:
            earlier.cancel()
        if timetable is not None:
            self._crons[cron_id] = _spawn(self._tick(cron_id, timetable))

    async def _tick(self, cron_id: str, timetable: Timetable) -> None:
        while (due := crons.next_time(timetable)) is not None:
            while (delay := due - time.time()) > 0:
                await asyncio.sleep(min(delay, 60))
            try:
                await asyncio.shield(crons.fire(self._service, cron_id, str(due)))
            except Exception:
                log.exception("Cron %s could not start its run", cron_id)
