"""What Temporal runs: a workflow for each thread that has work, and one for each cron firing."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from stepwell.server.dispatch import Ticket

HEARTBEAT_TIMEOUT = timedelta(seconds=8)
_RUNS_PER_HISTORY = 200
# The journal, not Temporal, counts a run's crashes: it knows whether the run has moved on.
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=2))


@workflow.defn(name="stepwell.thread", sandboxed=False)
class ThreadWorkflow:
    @workflow.init
    def __init__(self, waiting: list[Ticket]) -> None:
        self._waiting = {ticket.slot: ticket for ticket in waiting}
        self._current: Ticket | None = None
        self._activity: workflow.ActivityHandle[None] | None = None
        self._has_news = False

    @workflow.signal(name="send")
    def send(self, ticket: Ticket) -> None:
        current = self._current
        if current is not None and current.run_id == ticket.run_id:
            if not ticket.is_cancelled or current.is_cancelled or self._activity is None:
                return
            # Executing it once more, before any other, records the cancellation.
            current.is_cancelled = True
            self._activity.cancel()
        self._waiting[ticket.slot] = ticket
        self._has_news = True

    @workflow.run
    async def run(self, waiting: list[Ticket]) -> None:
        executed = 0
        while self._waiting:
            if executed >= _RUNS_PER_HISTORY or workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(list(self._waiting.values()))
            ticket = min(self._waiting.values(), key=lambda one: one.start_at)
            if (delay := ticket.start_at - workflow.time()) > 0:
                self._has_news = False
                with suppress(asyncio.TimeoutError):
                    await workflow.wait_condition(lambda: self._has_news, timeout=delay)
            else:
                await self._execute(self._waiting.pop(ticket.slot))
                executed += 1

    async def _execute(self, ticket: Ticket) -> None:
        self._current = ticket
        self._activity = workflow.start_activity(
            "stepwell.execute",
            ticket.run_id,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            await self._activity
        except (ActivityError, asyncio.CancelledError):
            if not ticket.is_cancelled:
                raise
        self._current = self._activity = None


@workflow.defn(name="stepwell.cron", sandboxed=False)
class CronWorkflow:
    @workflow.run
    async def run(self, cron_id: str) -> None:
        # A schedule puts the time that was due into the id of each workflow that it starts.
        await workflow.execute_activity(
            "stepwell.fire",
            args=[cron_id, workflow.info().workflow_id],
            start_to_close_timeout=timedelta(seconds=15),
            retry_policy=_RETRY,
        )
