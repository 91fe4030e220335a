"""The handle that users call: run a graph, read its threads, edit them."""

from __future__ import annotations

import copy
import sys
import time
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypedDict, Unpack

from typing_extensions import TypeVar

from stepwell import effects
from stepwell.checkpoint.address import Config, as_config
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.constants import INTERRUPT
from stepwell.controls.budget import Budget
from stepwell.effects import Machine
from stepwell.engine.caching import cache_namespace
from stepwell.engine.lifecycle import execute
from stepwell.engine.nested import copies_input
from stepwell.engine.plan import Action, Field, Node, Plan
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.settings import merge_configs
from stepwell.engine.sink import Sink
from stepwell.graph import launch, streaming, threads
from stepwell.runtime import RunControl
from stepwell.types import (
    All,
    Checkpointer,
    Command,
    Durability,
    GraphOutput,
    StateSnapshot,
    StateUpdate,
    StreamMode,
)

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.cache.base import BaseCache
    from stepwell.checkpoint.audit import AuditEntry
    from stepwell.graph.builder import StateGraph
    from stepwell.store.base import BaseStore

StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=Any)
InputT = TypeVar("InputT", default=StateT)
OutputT = TypeVar("OutputT", default=StateT)
AnyGraph: TypeAlias = "CompiledStateGraph[Any, Any, Any, Any]"


class EditOptions(TypedDict, total=False):
    on_busy: Literal["raise", "wait"]
    """What to do if another run holds the thread."""
    actor: str | None
    """Who is acting. It is recorded with every checkpoint and answer."""
    expect_head: str | None
    """Raise `ConcurrencyError` unless this is the id of the thread's latest checkpoint."""


class RunOptions(EditOptions, total=False):
    context: Any
    stream_mode: StreamMode | Sequence[StreamMode] | None
    print_mode: StreamMode | Sequence[StreamMode]
    output_keys: str | Sequence[str] | None
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    control: RunControl | None
    budget: Budget | None
    """Limits from an input to the end of its work, in place of those given to `compile`."""
    thread_budget: Budget | None
    subgraphs: bool
    debug: bool | None
    version: Literal["v1", "v2"]


class CompiledStateGraph(Generic[StateT, ContextT, InputT, OutputT]):
    """A graph that runs. It is also a LangChain runnable, with all of that interface's methods."""

    budget: Budget | None = None
    thread_budget: Budget | None = None
    config: Mapping[str, Any] | None = None
    stream_mode: StreamMode | Sequence[StreamMode] = "updates"
    interrupt_before_nodes: All | Sequence[str] = ()
    interrupt_after_nodes: All | Sequence[str] = ()
    step_timeout: float | None = None
    debug = False

    def __init__(
        self,
        plan: Plan,
        checkpointer: Checkpointer,
        store: BaseStore | None,
        cache: BaseCache[Any] | None,
    ) -> None:
        if not isinstance(checkpointer, BaseCheckpointSaver | bool | None):
            raise TypeError(
                "Invalid checkpointer provided. Expected a saver from stepwell.checkpoint, True, "
                f"False or None. Received {type(checkpointer)}."
            )
        self.plan, self.checkpointer, self.store, self.cache = plan, checkpointer, store, cache
        if (module := sys.modules.get("langchain_core.runnables.base")) is not None:
            module.Runnable.register(CompiledStateGraph)

    @property
    def name(self) -> str:
        return self.plan.name

    @name.setter
    def name(self, name: str) -> None:
        self.plan = copy.copy(self.plan)
        self.plan.name = name

    @property
    def builder(self) -> StateGraph[StateT, ContextT, InputT, OutputT]:
        return self.plan.builder  # type: ignore[no-any-return]

    @property
    def channels(self) -> Mapping[str, Field]:
        return self.plan.fields

    @property
    def stream_channels(self) -> str | list[str]:
        return self.plan.only_field or list(self.plan.fields)

    @property
    def output_channels(self) -> str | list[str]:
        return self.plan.only_field or list(self.plan.output.names)

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.plan.nodes

    @property
    def context_schema(self) -> Any:
        return self.plan.context_schema

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return (name or self.name) + (suffix or "")

    def invoke(
        self,
        input: InputT | Mapping[str, Any] | Command[Any] | None,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Run until the graph ends or pauses. `None` goes on from where the thread stopped."""
        if options and options.get("stream_mode", "values") not in ("values", None):
            return list(self.stream(input, config, **self._of_output(options)))
        run = launch.prepare(self, input, config, options)
        return _result(run, effects.drive(execute(run, input)), options)

    async def ainvoke(
        self,
        input: InputT | Mapping[str, Any] | Command[Any] | None,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        import asyncio

        if options and options.get("stream_mode", "values") not in ("values", None):
            return [
                chunk async for chunk in self.astream(input, config, **self._of_output(options))
            ]
        run = launch.prepare(self, input, config, options)
        run.loop = asyncio.get_running_loop()
        return _result(run, await effects.adrive(execute(run, input)), options)

    def _of_output(self, options: RunOptions) -> RunOptions:
        return {**options, "output_keys": options.get("output_keys") or self.output_channels}

    def stream(
        self,
        input: InputT | Mapping[str, Any] | Command[Any] | None,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> Iterator[Any]:
        """Run, and yield chunks of each `stream_mode`. Closing the iterator cancels the run."""
        sink, run = self._streamed(input, config, options)
        return sink.read(run, execute(run, input))

    def astream(
        self,
        input: InputT | Mapping[str, Any] | Command[Any] | None,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[Any]:
        return self._astream([], input, config, options)

    def _astream(
        self, runs: list[weakref.ref[Run]], input: Any, config: Config | None, options: RunOptions
    ) -> AsyncIterator[Any]:
        sink, run = self._streamed(input, config, options)
        chunks = sink.aread(run, execute(run, input))
        if run.settings.saver is not None and run.parent is None:
            runs.append(weakref.ref(run))
            streaming.closing_with(chunks, runs)
        return chunks

    def _streamed(self, input: Any, config: Config | None, options: RunOptions) -> tuple[Sink, Run]:
        sink = streaming.open_sink(self, options)
        run = launch.prepare(self, input, config, options, [sink])
        run.wants_output = False
        return sink, run

    def as_action(self, name: str) -> Action:
        def machine(scope: Scope, given: Any) -> Machine[Any]:
            run = launch.prepare(self, given, None, {}, (), scope)
            run.loop, run.context, run.is_its_node = scope.run.loop, scope.run.context, True
            return _result(run, (yield from execute(run, given)), {})

        action = Action(name, self.invoke, self.ainvoke, (), machine, self, is_graph=True)
        if self.checkpointer is not False and not self.config:
            action.copies_input = partial(copies_input, self.plan)
        return action

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread as it is now, or at the checkpoint that the config names."""
        return threads.state(self, config, subgraphs)

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        read = partial(threads.state, self, config, subgraphs)
        return await threads.saver_of(self).off_loop(read)

    def get_state_history(
        self,
        config: Config,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Checkpoints, newest first. They are read as the iterator advances."""
        return threads.history(self, config, filter, before, limit)

    def aget_state_history(
        self,
        config: Config,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        snapshots = threads.history(self, config, filter, before, limit)
        return threads.saver_of(self).each_off_loop(snapshots)

    def update_state(
        self,
        config: Config,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        **options: Unpack[EditOptions],
    ) -> RunnableConfig:
        """Add a checkpoint with `values` applied as if `as_node` had returned them."""
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]], **options)

    async def aupdate_state(
        self,
        config: Config,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        **options: Unpack[EditOptions],
    ) -> RunnableConfig:
        updates = [[StateUpdate(values, as_node, task_id)]]
        return await self.abulk_update_state(config, updates, **options)

    def bulk_update_state(
        self,
        config: Config,
        supersteps: Sequence[Sequence[StateUpdate]],
        **options: Unpack[EditOptions],
    ) -> RunnableConfig:
        """Add a checkpoint for each list of updates: all of them, or none."""
        return effects.run(threads.update(self, config, supersteps, options))

    async def abulk_update_state(
        self,
        config: Config,
        supersteps: Sequence[Sequence[StateUpdate]],
        **options: Unpack[EditOptions],
    ) -> RunnableConfig:
        return await effects.arun(threads.update(self, config, supersteps, options))

    def cancel(self, config: Config, *, undo: bool = True, **options: Unpack[RunOptions]) -> Any:
        """End a thread that is waiting or stopped: close its questions, and undo its work."""
        return self.invoke(None, config, **self._cancelling(config, undo, options))

    async def acancel(
        self, config: Config, *, undo: bool = True, **options: Unpack[RunOptions]
    ) -> Any:
        cancelling = await effects.Io(partial(self._cancelling, config, undo, options)).arun()
        return await self.ainvoke(None, config, **cancelling)

    def _cancelling(self, config: Config, undo: bool, options: RunOptions) -> Any:
        cancelling = launch.cancelling(self, undo, options)
        if self.get_status(config) is None:
            raise ValueError(
                f"There is no thread {threads.thread_id(self, config)!r} to cancel. Check the "
                "thread id, and that this is the saver that it ran with."
            )
        return cancelling

    def get_status(self, config: Config) -> str | None:
        """One of `stepwell.checkpoint.listing.STATUSES`, or None if there is no such thread."""
        found = threads.saver_of(self).thread(threads.thread_id(self, config))
        return None if found is None else found.status

    async def aget_status(self, config: Config) -> str | None:
        return await threads.saver_of(self).off_loop(partial(self.get_status, config))

    def get_audit_trail(self, config: Config) -> list[AuditEntry]:
        """Who did what, when and why, for every step of a thread and its subgraphs."""
        from stepwell.checkpoint.audit import audit

        return audit(threads.saver_of(self), threads.thread_id(self, config))

    async def aget_audit_trail(self, config: Config) -> list[AuditEntry]:
        return await threads.saver_of(self).off_loop(partial(self.get_audit_trail, config))

    def due_threads(self, limit: int = 100) -> list[str]:
        """This graph's threads with a question past its deadline. Resume each with `None`."""
        found = threads.saver_of(self).threads(graph=self.name, due_before=time.time(), limit=limit)
        return [thread.thread_id for thread in found]

    async def adue_threads(self, limit: int = 100) -> list[str]:
        return await threads.saver_of(self).off_loop(partial(self.due_threads, limit))

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, AnyGraph]]:
        from stepwell.graph.subgraphs import walk

        return (found for found in walk(self, recurse) if namespace in (None, found[0]))

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, AnyGraph]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        if self.cache is None:
            raise ValueError("No cache is set for this graph. Cannot clear cache.")
        cached = [n for n in self.nodes.values() if n.cache and (not nodes or n.name in nodes)]
        self.cache.clear([cache_namespace(node) for node in cached])

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        await effects.Io(partial(self.clear_cache, nodes)).arun()

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        twin = copy.copy(self)
        for name, value in (update or {}).items():
            setattr(twin, name, value)
        return twin

    def with_config(self, config: Config | None = None, **more: Any) -> Self:
        """A copy that runs with this config, under whatever each call passes."""
        return self.copy({"config": merge_configs(self.config, as_config(config), more)})

    # These are spelled out so that a mock of this class has them.
    def batch(self, *args: Any, **options: Any) -> Any:
        return self._as_runnable().batch(*args, **options)

    async def abatch(self, *args: Any, **options: Any) -> Any:
        return await self._as_runnable().abatch(*args, **options)

    def astream_events(self, *args: Any, **options: Any) -> Any:
        return self._as_runnable().astream_events(*args, **options)

    def get_graph(self, config: Config | None = None, *, xray: int | bool = False) -> Any:
        return self._as_runnable().get_graph(config, xray=xray)

    def __call__(self, input: Any, config: RunnableConfig | None = None) -> Any:
        """Lets LangChain take the graph as a step, even one made before LangChain was loaded."""
        return self.invoke(input, config)

    def __or__(self, other: Any) -> Any:
        return self._as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return self._as_runnable().__ror__(other)

    def __getattr__(self, name: str) -> Any:
        """The rest of LangChain's interface (`bind`, `with_retry`, `as_tool`, ...)."""
        if name == "plan" or (name.startswith("_") and name != "_repr_mimebundle_"):
            raise AttributeError(name)
        return getattr(self._as_runnable(), name)

    def _as_runnable(self) -> Any:
        from stepwell.graph.runnable import GraphRunnable

        return GraphRunnable(self)


def _result(run: Run, output: Any, options: Mapping[str, Any]) -> Any:
    if run.contribution is not None and run.parent is not None:
        run.contribution.output = output
        run.parent.contributions += (run.contribution,)
    if options and options.get("version") == "v2":
        value = output if options.get("output_keys") else streaming.typed(run.plan.output, output)
        return GraphOutput(value, tuple(run.interrupts or ()))
    if run.interrupts:
        is_state = isinstance(output, dict) and run.plan.split is None
        return {**(output if is_state else {}), INTERRUPT: list(run.interrupts)}
    return output
