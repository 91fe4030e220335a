"""One attempt at a stored run. Both dispatchers call this, and may call it again at any time."""

from __future__ import annotations

import asyncio
import json
import time
from contextlib import aclosing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell.effects import finish
from stepwell.errors import ConcurrencyError, GraphDrained, StorageError
from stepwell.graph import launch
from stepwell.server import recovery, tables
from stepwell.server.chunks import named_events
from stepwell.server.database import Sql
from stepwell.server.errors import describe, log
from stepwell.server.orders import Order, add_timer
from stepwell.server.streams import ATTEMPT, END, Event
from stepwell.server.tables import Run
from stepwell.server.wire import encode, plain

if TYPE_CHECKING:
    from stepwell.server.service import Service

_BUSY_SECONDS = 0.2
_SUSPECT_AFTER = 2
_RESTING = {"waiting": "interrupted", "completed": "idle", "cancelled": "idle", "": "idle"}


class UnfinishedError(Exception):
    """This process is stopping. The run must be executed again."""


class _SuspectError(Exception):
    """The run has been through several crashes, and must wait for its turn."""


class Executor:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.permits: set[recovery.Permit] = set()
        self.is_draining = False
        # Suspects take turns, so that the one which kills workers does not fail the others.
        self._suspects = asyncio.Lock()

    def drain(self) -> None:
        self.is_draining = True
        for permit in self.permits:
            permit.request_drain()

    async def execute(self, run_id: str) -> None:
        """Return when the run is over or is someone else's. After an error, call this again."""
        try:
            await self._attempt(run_id, has_turn=False)
        except _SuspectError:
            await self._attempt(run_id, has_turn=True)

    async def _attempt(self, run_id: str, has_turn: bool) -> None:
        async with self._suspects if has_turn else nullcontext():
            attempt = _Attempt(self, run_id, has_turn)
            try:
                await attempt.carry_out()
            except (asyncio.CancelledError, UnfinishedError):
                # Not the run's fault. If it was cancelled by a client, the next attempt ends it.
                await self.service.database.transact(attempt.hand_back)
                raise


class _Attempt:
    run: Run
    order: Order
    now: recovery.Standing

    def __init__(self, executor: Executor, run_id: str, has_turn: bool) -> None:
        self.executor, self.service, self.run_id = executor, executor.service, run_id
        self.database, self.has_turn = self.service.database, has_turn
        self.number = self.events = 0
        self.progress = "none"
        self.is_rolled_back = False

    async def carry_out(self) -> None:
        began = time.monotonic()
        while True:
            if self.executor.is_draining:
                raise UnfinishedError
            if not await self.database.transact(self._begin):
                return
            try:
                if self.now.status != "running" and await self._proceed():
                    break
            except ConcurrencyError:
                pass
            # The last worker's claim has yet to lapse, or a program is using the thread directly.
            await asyncio.sleep(_BUSY_SECONDS)
        self.service.metrics.ended(self.run, time.monotonic() - began)

    def _own(self, sql: Sql, with_request: bool = False) -> Run | None:
        run = tables.run(sql, self.run_id, with_request=with_request)
        is_own = run is not None and not run.is_over and self.number in (0, run.attempt)
        return run if is_own else None

    def _begin(self, sql: Sql) -> bool:
        # This also locks the row against a cancellation, and against another worker.
        sql("UPDATE stepwell_api_runs SET is_sent = 1 WHERE run_id = ?", self.run_id)
        if (run := self._own(sql, with_request=True)) is None:
            return False
        self.order = Order.of(self.database, run)
        now = self.now = recovery.standing(self.service.saver, run.thread_id)
        if (graph := self.service.graphs.get(run.graph_id)) is not None:
            asked = graph.get_state(run.thread_id).interrupts if run.status == "scheduled" else None
            if asked is not None and not any(question.deadline for question in asked):
                tables.delete_run(sql, run.run_id)
                return False
            self.progress = recovery.progress(graph, run, self.order, now)
        crashes = run.crashes if now.seq == run.reached else 0
        crashes += not self.number and run.status == "running"
        if crashes >= _SUSPECT_AFTER and not self.number and not self.has_turn:
            raise _SuspectError
        base = now.seq if self.progress == "none" else run.base
        number = self.number or run.attempt + 1
        changes = {"attempt": number, "crashes": crashes, "base": base, "reached": now.seq}
        tables.update(sql, run, status="running", **changes)
        self.run, self.number = run, number
        return True

    def hand_back(self, sql: Sql) -> None:
        statement = "UPDATE stepwell_api_runs SET status = 'pending' WHERE run_id = ?"
        sql(f"{statement} AND attempt = ? AND status = 'running'", self.run_id, self.number)

    async def _proceed(self) -> bool:
        run = self.run
        if run.cancel == "rollback":
            await self.service.saver.off_loop(partial(recovery.roll_back, self.service.saver, run))
            self.is_rolled_back = True
        if self.progress == "all" and not self.is_rolled_back:
            has_failed = self.now.status not in _RESTING
            cause = RuntimeError(f"The run ended as {self.now.status!r}. Its state has the cause.")
            return await self._end(*(("error", describe(cause)) if has_failed else ("success",)))
        if run.cancel:
            return await self._end("interrupted")
        if self.progress == "paused":
            return await self._end("success")
        if run.crashes >= self.service.limits.crashes:
            message = f"Its worker died {run.crashes} times at the same step, so the run is failed."
            return await self._end("error", {"error": "WorkerDied", "message": message})
        try:
            output = await self._call()
        except GraphDrained:
            raise UnfinishedError from None
        except (ConcurrencyError, StorageError):
            raise
        except (Exception, SystemExit) as error:
            log.warning("Run %s of %s failed", run.run_id, run.graph_id, exc_info=True)
            return await self._end("error", describe(error))
        return await self._end("success", None, output)

    async def _call(self) -> bytes:
        """Returns the output, if someone waits for it and it needs no mask."""
        run, service = self.run, self.service
        order = self.order if self.progress == "none" else self.order.continued()
        if run.graph_id not in service.graphs:
            raise LookupError(f"This worker does not serve the graph {run.graph_id!r}.")
        view, permit = service.views[run.graph_id], recovery.Permit(self.now.seq)
        config = order.config_for(run)
        options: Any = {**order.options, "control": permit, "actor": order.actor or None}
        if order.cancels:
            options = launch.cancelling(view.graph, True, options)
        if self.executor.is_draining:
            raise GraphDrained
        self.executor.permits.add(permit)
        try:
            if not order.modes:
                output = await view.graph.ainvoke(order.given(view.graph), config, **options)
                return b"" if view.secrets else encode(plain(output))
            await self._publish("metadata", {"run_id": run.run_id, "attempt": self.number})
            events = named_events(view, order, config, options)
            async with aclosing(events):
                async for name, data in events:
                    await self._publish(name, data)
            return b""
        finally:
            self.executor.permits.discard(permit)

    async def _publish(self, name: str, data: Any) -> None:
        self.events += 1
        event = Event(self.number * ATTEMPT + self.events, name, encode(plain(data)))
        await self.service.streams.publish(self.run_id, event)

    async def _end(self, status: str, error: Any = None, output: bytes = b"") -> bool:
        """False if the run has been cancelled or taken over meanwhile, and needs another look."""
        # A cancellation must not come between recording the end and announcing it.
        return await finish(asyncio.ensure_future(self._conclude(status, error, output)))

    async def _conclude(self, status: str, error: Any, output: bytes) -> bool:
        streams = self.service.streams
        await streams.flush()
        timers = await self.database.transact(partial(self._record, status, error))
        if timers is None:
            return False
        if status == "success" and not output and not self.order.modes:
            output = await self.service.output(self.run)
        await streams.publish(self.run_id, Event(END, status, encode(error) if error else output))
        for timer in timers:
            await self.service.send(timer)
        return True

    def _record(self, status: str, error: Any, sql: Sql) -> list[Run] | None:
        thread, run = tables.lock(sql, self.run.thread_id), self._own(sql)
        if thread is None or run is None or (run.cancel == "rollback" and not self.is_rolled_back):
            return None
        self.run.status = status
        if self.is_rolled_back:
            tables.delete_run(sql, run.run_id)
            return []
        sealed = error and self.database.seal(run.run_id, json.dumps(error))
        tables.update(sql, run, status=status, request=None, error=sealed)
        now = recovery.standing(self.service.saver, run.thread_id)
        if status != "success" and now.seq == run.base and not run.crashes:
            # It was refused or cancelled before it wrote anything, so the thread is as it was.
            return []
        resting = "error" if error else _RESTING.get(now.status, "idle")
        resting = "interrupted" if self.progress == "paused" else resting
        if resting != thread.status:
            tables.update(sql, thread, status=resting)
        if run.base:
            drop = "DELETE FROM stepwell_api_runs WHERE thread_id = ? AND status = 'scheduled'"
            sql(drop, run.thread_id)
        if now.due is None or resting != "interrupted" or thread.is_temporary:
            return []
        return [add_timer(self.database, sql, run, self.order, now.due)]
