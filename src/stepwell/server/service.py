"""The parts of a server or a worker, put together, and their upkeep."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.graph.compiled import AnyGraph
from stepwell.server import admission, recovery, tables
from stepwell.server.auth import Identity
from stepwell.server.database import Sql, open_database
from stepwell.server.dispatch import Dispatcher
from stepwell.server.documents import Documents
from stepwell.server.errors import RefusedError, log, not_found
from stepwell.server.executor import Executor
from stepwell.server.limits import Limits
from stepwell.server.local import LocalDispatcher
from stepwell.server.metrics import Metrics
from stepwell.server.relay import Relay
from stepwell.server.streams import Streams
from stepwell.server.tables import Run
from stepwell.server.views import View
from stepwell.server.wire import encode, moment
from stepwell.store.base import BaseStore

_SWEEP_SECONDS = 2
_EXPIRED = f"""SELECT thread_id FROM stepwell_api_threads AS t
    WHERE is_temporary = 1 AND created_at < ? AND updated_at < ? AND NOT EXISTS (
        SELECT 1 FROM stepwell_api_runs WHERE thread_id = t.thread_id AND {tables.ACTIVE})
    LIMIT 200"""


class Service:
    def __init__(
        self,
        graphs: Mapping[str, AnyGraph],
        saver: BaseCheckpointSaver,
        limits: Limits,
        temporal: str | None = None,
        *,
        is_worker: bool = False,
    ) -> None:
        self.saver, self.limits, self._is_worker = saver, limits, is_worker
        self.database = open_database(saver, is_shared=temporal is not None)
        stores = {id(graph.store): graph.store for graph in graphs.values() if graph.store}
        if len(stores) > 1:
            raise ValueError(
                "A server has one store. Compile its graphs with the same one, or none."
            )
        self._own_store = None if stores else self.database.open_store()
        self.store: BaseStore = self._own_store or next(iter(stores.values()))
        parts = {"checkpointer": saver, "store": self.store}
        self.graphs = {name: recovery.fenced(graph.copy(parts)) for name, graph in graphs.items()}
        self.views = {name: View(graph) for name, graph in self.graphs.items()}
        self.defaults = {one["assistant_id"]: one for one in map(_default_assistant, graphs)}
        self._by_graph = {one["graph_id"]: one for one in self.defaults.values()}
        self.assistants = Documents(self.database, "assistant")
        self.versions = Documents(self.database, "version")
        self.crons = Documents(self.database, "cron")
        self.metrics, self.executor = Metrics(), Executor(self)
        self.metrics.running.set_function(lambda: len(self.executor.permits))
        self.streams = Streams() if temporal is None else Relay(self.database)
        self.dispatcher: Dispatcher
        if temporal is None:
            self.dispatcher = LocalDispatcher(self)
        else:
            from stepwell.server.temporal.dispatcher import TemporalDispatcher

            self.dispatcher = TemporalDispatcher(self, temporal, is_worker)
        self.is_ready = False
        self._stack = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            await self._stack.enter_async_context(self.dispatcher.working())
            if not self._is_worker:
                self.spawn(self._keep_up())
            if isinstance(self.streams, Relay):
                self.spawn(self.streams.pump())
            self.is_ready = True
            yield
        finally:
            await self.drain()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.streams.flush()
            self.database.close()
            if self._own_store is not None:
                self._own_store.close()  # type: ignore[attr-defined]

    async def drain(self) -> None:
        """Stop runs at their next step boundary, and let go of the clients who follow them."""
        self.is_ready = False
        await self._stack.aclose()
        self.streams.close()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def send(self, run: Run) -> None:
        await self.dispatcher.send(run.ticket)

    def view(self, graph_id: str) -> View:
        if graph_id not in self.views:
            served = ", ".join(self.views)
            raise RefusedError(404, f"There is no graph {graph_id!r}. This server has: {served}.")
        return self.views[graph_id]

    def default_assistant(self, name: str) -> dict[str, Any] | None:
        return self._by_graph.get(name) or self.defaults.get(name)

    async def assistant(self, name: str, who: Identity) -> dict[str, Any]:
        if (default := self.default_assistant(name)) is not None:
            return default
        found = await self.database.read(lambda sql: self.assistants.find(sql, name))
        if found is None or not who.sees(found.owner):
            served = ", ".join(self.graphs)
            raise RefusedError(404, f"There is no assistant {name!r}. The graphs are: {served}.")
        return found.body

    async def thread(self, thread_id: str, who: Identity) -> tables.Thread:
        found = await self.database.read(lambda sql: tables.thread(sql, thread_id))
        if found is None or found.is_temporary or not who.sees(found.owner):
            raise not_found("thread", thread_id)
        return found

    async def output(self, run: Run) -> bytes:
        view = self.view(run.graph_id)
        return await self.saver.off_loop(lambda: encode(view.output(run.thread_id)))

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                before = time.time() - self.limits.keep_seconds
                await self.streams.forget(before)
                while expired := await self.database.rows(_EXPIRED, before, before):
                    await self.database.discard([thread_id for (thread_id,) in expired])
                    await self.database.transact(partial(_forget, expired))
            except Exception as error:
                log.warning("Could not clear away old runs: %s", error)


def _forget(threads: list[tuple[str]], sql: Sql) -> None:
    tables.delete_threads(sql, *(thread_id for (thread_id,) in threads))


def _default_assistant(graph_id: str) -> dict[str, Any]:
    return {
        "assistant_id": admission.derived_id("assistant", graph_id),
        "graph_id": graph_id,
        "name": graph_id,
        "description": None,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": moment(0),
        "updated_at": moment(0),
    }
