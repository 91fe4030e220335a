"""One call of LangGraph: from the input, or from the last stop, to the end or the next stop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langchain_core.messages import BaseMessageChunk
from langchain_core.runnables.config import var_child_runnable_config
from langgraph import types as their_types
from msgspec.structs import astuple

from stepwell.constants import INTERRUPT
from stepwell.current import CURRENT
from stepwell.engine.scope import Scope
from stepwell.graph.foreign.guest import Guest, Inside
from stepwell.graph.foreign.progress import Progress, Saver
from stepwell.journal.structure import clone
from stepwell.types import Overwrite

_RELAYED = {"values", "updates", "messages", "custom", "tasks"}


class Leg:
    def __init__(
        self, guest: Guest, given: Any, earlier: Progress | None, answers: dict[str, Any]
    ) -> None:
        self.guest, self.given, self.earlier, self.answers = guest, given, earlier, answers
        self.writes = list(earlier.writes) if earlier else []
        self.saver: Saver | None = None
        self.values: Any = None
        self.asked: dict[str, Any] | None = None
        """Set if it has paused: LangGraph's interrupts by id, and none at a breakpoint."""
        self._has_advanced = False

    def run(self, scope: Scope) -> None:
        with self._inside(scope), closing(self._open("stream", scope)) as chunks:
            for chunk in chunks:
                self._take(scope, *chunk)

    async def arun(self, scope: Scope) -> None:
        with self._inside(scope):
            async with aclosing(self._open("astream", scope)) as chunks:
                async for chunk in chunks:
                    self._take(scope, *chunk)

    def open_ids(self) -> set[str]:
        return {asked.id for asked in self._graph.get_state(self._config).interrupts}

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        """The context is this call's own, so nothing in it needs to be put back."""
        inside = Inside(*astuple(scope))
        # Tasks and graphs called inside must find their records and answers in a later leg.
        inside.key = scope.key.rpartition("/")[0] + "/langgraph"
        CURRENT.set(inside)
        var_child_runnable_config.set(None)
        try:
            yield
        finally:
            scope.children = inside.children

    def _open(self, method: str, scope: Scope) -> Any:
        graph, settings, events = self.guest.graph, scope.run.settings, scope.run.events
        given, config = self.guest.stream_arguments(scope, self.given)
        if self.earlier is not None:
            given = their_types.Command(resume=self.answers) if self.answers else None
        if scope.run.root.log is not None:
            self.saver = Saver(self.earlier.checkpoints if self.earlier else [])
        store = graph.store if settings.store is None else settings.store
        heard = {mode for sink in (events.sinks if events else ()) for mode in self._heard(sink)}
        self._graph, self._config = graph.copy({"checkpointer": self.saver, "store": store}), config
        return getattr(self._graph, method)(
            given,
            config,
            context=settings.context,
            stream_mode=sorted({"values", "updates", *heard}),
            output_keys=graph.output_channels,
            subgraphs=True,
            **({"durability": "exit"} if self.saver else {}),
        )

    def _heard(self, sink: Any) -> set[str]:
        if self.guest.is_graph:
            return _RELAYED.intersection(sink.modes) if sink.subgraphs else set()
        return {"custom"}.intersection(sink.modes)

    def _take(self, scope: Scope, ns: tuple[str, ...], mode: str, data: Any) -> None:
        scope.check()
        scope.progress()
        if mode in ("values", "updates") and isinstance(data, dict) and INTERRUPT in data:
            # These are asked again on the thread, under ids of its own.
            self.asked = (self.asked or {}) | {asked.id: asked for asked in data[INTERRUPT]}
            return
        if mode == "values" and not ns:
            self.values = data
        elif mode == "updates":
            self._note(scope, ns, data)
        if scope.run.events is not None:
            self._relay(scope, ns, mode, data)

    def _note(self, scope: Scope, ns: tuple[str, ...], updates: dict[str, Any]) -> None:
        if "__metadata__" in updates and self.earlier is not None and not self._has_advanced:
            return  # LangGraph reports again the tasks that had finished before the stop.
        self._has_advanced = True
        plan = scope.run.plan
        for update in () if ns else updates.values():
            for part in update if isinstance(update, list) else [update]:
                for name, value in part.items() if isinstance(part, dict) else ():
                    if name in plan.reducers and plan.fields[name].novel is None:
                        is_whole = isinstance(value, their_types.Overwrite)
                        self.writes.append([name, Overwrite(None) if is_whole else clone(value)])

    def _relay(self, scope: Scope, ns: tuple[str, ...], mode: str, data: Any) -> None:
        events = scope.run.events
        assert events is not None
        if not self.guest.is_graph:
            return scope.write(data) if mode == "custom" else None
        ns = (*scope.ns.split("|"), *ns)
        if mode == "messages":
            message, metadata = data
            if (theirs := metadata["langgraph_checkpoint_ns"]).startswith(scope.ns):
                return None  # It is from a Stepwell graph inside, which streams for itself.
            data = message, {**metadata, "langgraph_checkpoint_ns": f"{scope.ns}|{theirs}"}
        if (mask := scope.run.mask) is not None:
            mask.learn_from(data)
            data = mask.value(data)
        for sink in events.sinks:
            if mode in self._heard(sink):
                if mode == "messages":
                    if data[0].id in sink.seen_messages and not isinstance(
                        data[0], BaseMessageChunk
                    ):
                        continue
                    sink.seen_messages.add(data[0].id)
                sink.put(sink.shape(mode, ns, data))
        return None
