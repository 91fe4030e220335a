"""Sending runs to Temporal, and in a worker, executing what it hands out."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from stepwell.extras import needs_extra
from stepwell.server import crons, tables
from stepwell.server.database import UNFINISHED
from stepwell.server.dispatch import Ticket, Timetable
from stepwell.server.documents import Document, Documents
from stepwell.server.errors import RefusedError, log
from stepwell.server.executor import UnfinishedError

with needs_extra("temporal"):
    from temporalio import activity, client
    from temporalio.envconfig import ClientConfig
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
    from temporalio.service import RPCError, RPCStatusCode
    from temporalio.worker import Worker

    from stepwell.server.temporal.workflows import CronWorkflow, ThreadWorkflow

if TYPE_CHECKING:
    from stepwell.server.service import Service

_BEAT = timedelta(seconds=0.5)
_PATIENCE = timedelta(seconds=5)
_RESEND_SECONDS = 5
_SENT = "UPDATE stepwell_api_runs SET is_sent = 1 WHERE run_id = ? AND (cancel != '') = ?"


class TemporalDispatcher:
    _client: client.Client
    _queue: str

    def __init__(self, service: Service, address: str, is_worker: bool) -> None:
        self._service, self._address, self._is_worker = service, address, is_worker

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        # The namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables.
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = self._address
        try:
            self._client = await client.Client.connect(**settings)
        except RuntimeError as error:
            raise ConnectionError(f"Cannot reach Temporal at {self._address}: {error}") from None
        self._queue = await self._queue_name()
        async with AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(self._resend()).cancel)
            if self._is_worker:
                await stack.enter_async_context(self._worker())
                stack.callback(self._service.executor.drain)
            yield

    async def _queue_name(self) -> str:
        """The database names its queue, so a worker is never handed a run that it cannot find."""
        settings = Documents(self._service.database, "setting")
        fresh = Document("", {"name": f"stepwell-{uuid.uuid4().hex[:12]}"})
        await self._service.database.transact(lambda sql: settings.add(sql, "queue", fresh))
        found = await self._service.database.read(lambda sql: settings.find(sql, "queue"))
        assert found is not None
        return str(found.body["name"])

    def _worker(self) -> Worker:
        limits = self._service.limits
        return Worker(
            self._client,
            task_queue=self._queue,
            workflows=[ThreadWorkflow, CronWorkflow],
            activities=[self._execute, self._fire],
            max_concurrent_activities=limits.running,
            # The default adds 10 s to a takeover, while a task waits for the dead worker.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            # A cancellation arrives as the reply to a heartbeat.
            max_heartbeat_throttle_interval=_BEAT,
            graceful_shutdown_timeout=timedelta(seconds=limits.drain_seconds),
        )

    @activity.defn(name="stepwell.execute")
    async def _execute(self, run_id: str) -> None:
        async def beat() -> None:
            while True:
                await asyncio.sleep(_BEAT.total_seconds())
                activity.heartbeat()

        beating = asyncio.create_task(beat())
        try:
            return await self._service.executor.execute(run_id)
        except UnfinishedError:
            benign = ApplicationErrorCategory.BENIGN
            failure = ApplicationError("The worker is stopping.", category=benign)
        except Exception as error:
            log.exception("Run %s could not be executed, and will be tried again", run_id)
            # Its message may quote the state, which must stay out of Temporal's history.
            failure = ApplicationError(type(error).__name__)
        finally:
            beating.cancel()
        raise failure

    @activity.defn(name="stepwell.fire")
    async def _fire(self, cron_id: str, occasion: str) -> None:
        await crons.fire(self._service, cron_id, occasion)

    async def check(self) -> None:
        await self._client.service_client.check_health(timeout=_PATIENCE)

    async def send(self, ticket: Ticket) -> None:
        try:
            await self._client.start_workflow(
                ThreadWorkflow.run,
                [],
                id=f"{self._queue}/thread/{ticket.thread_id}",
                task_queue=self._queue,
                start_signal="send",
                start_signal_args=[ticket],
                task_timeout=_PATIENCE,
                rpc_timeout=_PATIENCE,
            )
        except RPCError as error:
            log.warning("Run %s is stored, and will be sent again: %s", ticket.run_id, error)
        else:
            await self._service.database.rows(_SENT, ticket.run_id, ticket.is_cancelled)

    async def _resend(self) -> None:
        """A replica may die, or lose Temporal, between storing a run and sending it."""
        unsent = f"{UNFINISHED} AND is_sent = 0 AND updated_at < ? ORDER BY start_at LIMIT 500"
        while True:
            await asyncio.sleep(_RESEND_SECONDS)
            try:
                for run in await self._service.database.read(
                    lambda sql: tables.runs(sql, unsent, time.time() - _RESEND_SECONDS)
                ):
                    await self.send(run.ticket)
            except Exception as error:
                log.warning("Could not look for unsent runs: %s", error)

    async def schedule(self, cron_id: str, timetable: Timetable | None) -> None:
        name = f"{self._queue}/cron/{cron_id}"
        handle = self._client.get_schedule_handle(name)
        try:
            if timetable is None:
                return await handle.delete(rpc_timeout=_PATIENCE)
            action = client.ScheduleActionStartWorkflow(
                CronWorkflow.run, cron_id, id=name, task_queue=self._queue
            )
            policy = client.SchedulePolicy(catchup_window=timedelta(minutes=1))
            wanted = client.Schedule(action, _spec(timetable), policy)
            try:
                await self._client.create_schedule(name, wanted, rpc_timeout=_PATIENCE)
            except client.ScheduleAlreadyRunningError:
                await handle.update(lambda _: client.ScheduleUpdate(wanted), rpc_timeout=_PATIENCE)
        except RPCError as error:
            if error.status == RPCStatusCode.INVALID_ARGUMENT:
                raise RefusedError(422, f"Temporal refuses this schedule: {error}") from None
            if error.status != RPCStatusCode.NOT_FOUND or timetable is not None:
                raise RefusedError(503, "Temporal does not answer. Send this again.") from None


def _spec(timetable: Timetable) -> client.ScheduleSpec:
    # To Temporal a sixth field is the year. Seconds come first only if there are seven.
    has_seconds = len(timetable.schedule.split()) == 6
    return client.ScheduleSpec(
        cron_expressions=[timetable.schedule + " *" * has_seconds],
        time_zone_name=timetable.timezone,
        end_at=None if timetable.end_at is None else datetime.fromtimestamp(timetable.end_at, UTC),
    )
