"""What a run tells its streams. A run that nobody listens to has no `Events` at all."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from stepwell.checkpoint import address
from stepwell.constants import INTERRUPT, START
from stepwell.effects import HANDOVER, Machine
from stepwell.engine.draft import new_draft
from stepwell.engine.sink import Printer, Sink
from stepwell.engine.state import pick, with_finished
from stepwell.engine.step import writes_any
from stepwell.engine.task import Task, Write
from stepwell.errors import GraphInterrupt
from stepwell.journal.codec import thaw
from stepwell.journal.records import MASK
from stepwell.journal.structure import clone
from stepwell.types import Interrupt

if TYPE_CHECKING:
    from stepwell.engine.run import Run
    from stepwell.engine.scope import Scope


class Events:
    """News of the run's own progress is staged, and delivered once it is in the journal."""

    def __init__(self, run: Run, own: Sequence[Sink], inherited: Sequence[Sink]) -> None:
        self.run, self.own, self.sinks = run, own, [*own, *inherited]
        self.modes = {mode for sink in self.sinks for mode in sink.modes}
        self.ns = tuple(run.ns.split("|")) if run.ns else ()
        self.staged: deque[tuple[Sink, Any]] = deque()
        self._reader = next((sink for sink in own if not isinstance(sink, Printer)), None)
        self._tells_tasks = not self.modes.isdisjoint(("tasks", "debug"))

    def chunk(self, sink: Sink, mode: str, data: Any) -> Any:
        mask = self.run.mask
        if mask is not None and mode in ("values", "updates") and sink.keys in tuple(mask.names):
            # The chunk is one field's bare value, so no key in it tells that it is secret.
            is_question = isinstance(data, dict) and INTERRUPT in data
            data = data if is_question else MASK if mode == "values" else dict.fromkeys(data, MASK)
        return sink.shape(mode, self.ns, data if mask is None else mask.value(data))

    def now(self, mode: str, data: Any) -> None:
        for sink in self.sinks:
            if mode in sink.modes:
                sink.put(self.chunk(sink, mode, data))

    def custom(self, data: Any) -> None:
        """A node that reads the custom stream of its subgraph keeps it from the graph above."""
        takers = [sink for sink in self.own if "custom" in sink.modes] or self.sinks
        for sink in takers:
            if "custom" in sink.modes:
                sink.put(self.chunk(sink, "custom", self._copy(data)))

    def stage(self, mode: str, make: Callable[[str | Sequence[str]], Any]) -> None:
        """`make` is given the keys that a sink shows, and returns that sink's own copy."""
        for sink in self.sinks:
            if mode in sink.modes:
                self.staged.append((sink, self.chunk(sink, mode, make(self._keys))))

    @property
    def _keys(self) -> Any:
        """Whoever listens in is shown the fields that the run's own caller asked for."""
        run, reader = self.run, self._reader
        if reader is None:
            return run.single_key or run.output_keys
        return reader.keys or run.plan.only_field or run.plan.fields

    def deliver(self, count: int | None = None) -> None:
        log = self.run.log
        is_lost = log is not None and log.session.error is not None
        for _ in range(len(self.staged) if count is None else count):
            sink, chunk = self.staged.popleft()
            if not is_lost:
                sink.put(chunk)

    def publish(self, count: int | None = None) -> Machine[None]:
        self.deliver(count)
        if self._reader is not None and self._reader.chunks:
            yield HANDOVER

    def _copy(self, value: Any) -> Any:
        return value if self.run.log is None else clone(value)

    def _values(self, keys: str | Sequence[str]) -> Any:
        return pick(self.run.state.export([keys] if isinstance(keys, str) else keys), keys)

    def _debug(self, mode: str, kind: str, step: int, make: Callable[[], Any]) -> list[Any]:
        """The chunks of an event that has a mode of its own, and is part of "debug" too."""
        chunks = []
        for sink in self.sinks:
            if mode in sink.modes:
                chunks.append((sink, self.chunk(sink, mode, make())))
            if "debug" in sink.modes:
                at = address.timestamp(time.time_ns() // 1000)
                event = {"step": step, "timestamp": at, "type": kind, "payload": make()}
                chunks.append((sink, self.chunk(sink, "debug", event)))
        return chunks

    def resumed(self) -> None:
        self.stage("values", self._values)
        self.checkpoint()

    def step_started(self, tasks: Sequence[Task]) -> Machine[None]:
        run = self.run
        if self._tells_tasks and tasks[0].name != START:
            for task in tasks:
                self.staged += self._debug("tasks", "task", run.step, lambda t=task: self._start(t))  # type: ignore[misc]
        for task in tasks:
            if task.is_done:
                task.is_cached = True
                self.task_ended(task)
        return self.publish()

    def _start(self, task: Task) -> dict[str, Any]:
        run, node = self.run, self.run.plan.nodes[task.name]
        if task.send is not None:
            given = self._copy(task.send.arg)
        else:
            values = run.state.export(node.shape.names)
            given = new_draft(run.plan, node.shape, values, run.stop - run.step).view
        return self._started(run.task_id(task), task.name, given, run.triggers(task), node.metadata)

    def _started(self, id: str, name: str, given: Any, triggers: Any, own: Any) -> dict[str, Any]:
        event = {"id": id, "name": name, "input": given, "triggers": triggers}
        config = self.run.settings.config
        metadata = {**config.get("metadata", {}), **(own or {})}
        metadata = {k: v for k, v in metadata.items() if not _is_ours(k)}
        if tags := [tag for tag in config.get("tags", ()) if not tag.startswith("seq:step")]:
            metadata["tags"] = tags
        return {**event, "metadata": metadata} if metadata else event

    def task_ended(self, task: Task) -> None:
        outcome, run = task.outcome, self.run
        if task.is_reported or task.name == START or outcome is None:
            return
        task.is_reported = True
        if outcome.parent:
            return
        mark: dict[str, Any] = {"__metadata__": {"cached": True}} if task.is_cached else {}
        if edits := outcome.marks.get("edit"):
            mark = {"__metadata__": {**mark.get("__metadata__", {}), "graph_edits": thaw(edits)}}
        self.stage(
            "updates",
            lambda keys: {
                task.ran_as or task.name: self._copy(update(outcome.shown, keys)),
                **mark,
            },
        )
        if self._tells_tasks and not task.is_cached:
            if outcome.is_handled:
                self._result(task, task.name, task.error, ())
            shown = results(outcome.shown, run.plan.only_field or run.plan.fields)
            self._result(task, task.ran_as or task.name, None, (), shown)

    def _result(self, task: Task, name: str, error: Any, asked: Any, shown: Any = None) -> None:
        def make() -> dict[str, Any]:
            return _ended(self.run.task_id(task), name, error, self._copy(shown or {}), asked)

        self.staged += self._debug("tasks", "task_result", self.run.step, make)

    def task_stopped(self, task: Task, error: BaseException) -> None:
        asked = error.interrupts if isinstance(error, GraphInterrupt) else ()
        if asked:
            self.stage("updates", lambda _: {INTERRUPT: self._copy(asked)})
            self.stage("values", lambda keys: _with_questions(self._values(keys), asked))
        if self._tells_tasks and task.name != START:
            self._result(
                task, task.name, None if isinstance(error, GraphInterrupt) else error, asked
            )

    def step_ending(self, tasks: Sequence[Task]) -> int:
        """Stage the tasks' results while their ids hold. Return how much was staged before."""
        before = len(self.staged)
        for task in tasks:
            self.task_ended(task)
        return before

    def retract(self, keep: int) -> None:
        while len(self.staged) > keep:
            self.staged.pop()

    def step_ended(self, tasks: Sequence[Task]) -> None:
        self._values_if_written(tasks, self._values)
        self.checkpoint()

    def _values_if_written(self, tasks: Sequence[Task], make: Callable[[Any], Any]) -> None:
        for sink in self.sinks:
            if "values" in sink.modes:
                keys = self._keys
                names = [keys] if isinstance(keys, str) else keys
                is_written = any(t.outcome and writes_any(t.outcome, names) for t in tasks)
                if is_written or self._is_edited(names):
                    self.staged.append((sink, self.chunk(sink, "values", make(keys))))

    def _is_edited(self, names: Any) -> bool:
        log = self.run.log
        if log is None or log.head is None or log.unsaved or self.run.interrupts is not None:
            return False
        record, ephemeral = log.head.checkpoint, self.run.plan.ephemeral
        changed = (change[1][0] for change in record.changes)
        is_delta = record.parent and not record.id.startswith(f"{record.base:08x}")
        return bool(is_delta) and any(n in names and n not in ephemeral for n in changed)

    def paused(self, asked: Sequence[Interrupt]) -> None:
        run = self.run
        if run.parent is not None:
            return
        if not asked:
            self.stage("updates", lambda _: {INTERRUPT: ()})
        done = [task for task in run.frontier.tasks if task.is_done]

        def values(keys: Any) -> Any:
            return pick(with_finished(run.plan, run.state.export(run.plan.fields), done), keys)

        self._values_if_written(done, values)

    def checkpoint(self) -> None:
        run, log = self.run, self.run.log
        if log is None or self.modes.isdisjoint(("checkpoints", "debug")):
            return
        record = log.unsaved or (log.head.checkpoint if log.head else None)
        assert record is not None
        given = run.settings.config.get("configurable", {})
        given = {key: value for key, value in given.items() if key != "checkpoint_map"}

        def config(checkpoint_id: str) -> dict[str, Any]:
            own = address.Address(log.session.thread_id, run.ns).config(checkpoint_id, run.parents)
            return {"configurable": {**given, **own["configurable"]}}

        def make() -> dict[str, Any]:
            tree, plan = log.planned_tree, run.plan
            values = {name: thaw(tree[name]) for name in plan.fields if name in tree}
            return {
                "config": config(run.checkpoint_id),
                "parent_config": config(record.parent) if record.parent else None,
                "values": pick(values, plan.only_field or list(values)),
                "metadata": {
                    "source": record.source,
                    "step": record.step,
                    "parents": {**run.parents},
                },
                "next": [task.name for task in run.frontier.tasks],
                "tasks": [
                    self._planned(task, log.session.thread_id) for task in run.frontier.tasks
                ],
            }

        self.staged += self._debug("checkpoints", "checkpoint", record.step, make)

    def _planned(self, task: Task, thread_id: str) -> dict[str, Any]:
        run, task_id = self.run, self.run.task_id(task)
        event: dict[str, Any] = {"id": task_id, "name": task.name}
        state = None
        if run.plan.nodes[task.name].action.is_graph:
            ns = f"{run.ns}|{task.name}:{task_id}".lstrip("|")
            state = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns}}
        if task.stored_error is not None:
            return {**event, "error": task.stored_error, "state": state}
        if task.is_done and not task.is_applied and task.outcome and task.outcome.shown:
            event["result"] = clone(results(task.outcome.shown, run.plan.fields))
        return {**event, "interrupts": tuple(map(_shown, task.questions)), "state": state}

    def call_started(self, scope: Scope, argument: Any) -> None:
        def make() -> dict[str, Any]:
            name = scope.node.name
            return self._started(scope.id, name, self._copy(argument), ("__pregel_push",), None)

        self._at_once(self._debug("tasks", "task", self.run.step, make))

    def call_ended(
        self, scope: Scope, value: Any, error: BaseException | None, is_cached: bool = False
    ) -> None:
        name, asked = scope.node.name, error.interrupts if isinstance(error, GraphInterrupt) else ()
        if error is None and "updates" in self.modes:
            mark = {"__metadata__": {"cached": True}} if is_cached else {}
            self.now("updates", {name: self._copy(value), **mark})

        def make() -> dict[str, Any]:
            shown = {"__return__": self._copy(value)} if error is None else {}
            return _ended(scope.id, name, None if asked else error, shown, asked)

        if not is_cached:
            self._at_once(self._debug("tasks", "task_result", self.run.step, make))

    @staticmethod
    def _at_once(chunks: list[tuple[Sink, Any]]) -> None:
        for sink, chunk in chunks:
            sink.put(chunk)


def _shown(question: Interrupt) -> dict[str, Any]:
    schema, due = question.response_schema, question.deadline
    shown = {"value": clone(question.value), "id": question.id, "response_schema": schema}
    return shown if due is None else {**shown, "deadline": due}


def _is_ours(key: str) -> bool:
    return key.startswith("langgraph_") or key in ("thread_id", "checkpoint_ns", "ls_integration")


def _ended(
    id: str, name: str, error: Any, shown: Any, asked: Sequence[Interrupt]
) -> dict[str, Any]:
    interrupts = [_shown(question) for question in asked]
    return {"id": id, "name": name, "error": error, "result": shown, "interrupts": interrupts}


def _with_questions(values: Any, asked: Sequence[Interrupt]) -> dict[str, Any]:
    return {**(values if isinstance(values, dict) else {}), INTERRUPT: clone(tuple(asked))}


def update(writes: Sequence[Write], keys: str | Collection[str]) -> Any:
    """A task's writes as the `updates` stream shows them."""
    if isinstance(keys, str):
        return next((value for name, value in writes if name == keys), None)
    shown = [(name, value) for name, value in writes if name in keys]
    merged = dict(shown)
    return (merged or None) if len(merged) == len(shown) else [dict([write]) for write in shown]


def results(writes: Sequence[Write], keys: str | Collection[str]) -> Any:
    """A task's writes as its `result`."""
    if isinstance(keys, str):
        return update(writes, keys)
    grouped: dict[str, list[Any]] = {}
    for name, value in writes:
        if name in keys:
            grouped.setdefault(name, []).append(value)
    return {
        name: each[0] if len(each) == 1 else {"$writes": each} for name, each in grouped.items()
    }
