"""A LangGraph thread as journal records, oldest first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell.engine.log import _cost_limit, _is_large
from stepwell.journal import records
from stepwell.journal.changes import Change, diff
from stepwell.journal.codec import Refused, Tree, freeze
from stepwell.journal.reader import RECORD_COST
from stepwell.journal.records import (
    FORMAT,
    Checkpoint,
    Finished,
    Record,
    checkpoint_id,
    seq_of,
    shortened,
)
from stepwell.transfer.arrival import Entry, Summary, Unmovable
from stepwell.transfer.from_langgraph.notes import Progress, State, reduced
from stepwell.transfer.from_langgraph.outline import (
    ANSWERS,
    ASKED,
    ERROR,
    HANDLED,
    SENDS,
    Outline,
    Step,
    field_of,
)
from stepwell.transfer.from_langgraph.program import Program, needs_graph
from stepwell.transfer.from_langgraph.source import Blob, Source
from stepwell.transfer.from_langgraph.tasks import Tasks
from stepwell.transfer.from_langgraph.values import Values

_DELTAS = "counters_since_delta_snapshot"
_NOT_THE_USERS = frozenset({"source", "step", "parents", _DELTAS})
_SOURCES = ("input", "loop", "update", "fork")


@dataclass
class _Held:
    """A converted checkpoint that a later one still builds on."""

    progress: Progress
    record: Checkpoint
    cost: int
    limit: int


class Converter:
    def __init__(
        self, source: Source, thread_id: str, outline: Outline, values: Values, program: Program
    ) -> None:
        self._source, self._thread_id = source, thread_id
        self._outline, self._values = outline, values
        self._tasks = Tasks(outline, program, self._inputs)
        self._scopes = {
            work.source_id: work.id
            for tasks in self._tasks.of.values()
            for task in tasks
            for work in task.family()
            if work.source_id
        }
        self._seq = 0
        self._ids: dict[Step, str] = {}
        self._held: dict[Step, _Held] = {}
        self._uses = Counter(one for step in outline.steps for one in (step.parent, step.above))
        self._committed: set[Step | None] = set()
        """Those whose results are told by the very next checkpoint of their namespace."""
        self._forks: set[Step] = set()
        last: dict[str, Step] = {}
        for step in outline.steps:
            if step.parent is not last.get(step.ns):
                self._forks.add(step)
            elif step.follows_parent:
                self._committed.add(step.parent)
            last[step.ns] = step

    def _inputs(self, step: Step) -> tuple[State, list[Tree]]:
        channels = self._source.checkpoint(self._thread_id, step.ns, step.id).channel_values
        state = {name: self._values.tree(one) for name, one in channels.items() if field_of(name)}
        return state, [freeze(send.arg) for send in self._values.value(channels.get(SENDS, ()))]

    def summary(self) -> Summary:
        head = self._outline.head
        tasks, plan = self._tasks.of[head], self._tasks.plan(head)
        # An error and a question may both be left. The error is the later if it took an answer.
        signals = [
            task.writer.signals.keys() for task in tasks if task.is_unrouted or not task.is_done
        ]
        errors = [s for s in signals if ERROR in s and HANDLED not in s]
        failed = any(ASKED not in s or ANSWERS in s for s in errors)
        status = "failed" if failed else "waiting" if tasks else "completed"
        top = (step for step in self._outline.steps if not step.ns)
        metadata = {k: v for step in top for k, v in _users_metadata(step).items()}
        return Summary(self._thread_id, status, plan.name if plan else "LangGraph", metadata)

    def entries(self) -> Iterator[Entry]:
        for step in self._outline.steps:
            ns = self._namespace(step.ns)
            try:
                for record in self._records(step):
                    self._seq += 1
                    yield ns, self._seq, record
            except Refused as error:
                raise Unmovable(
                    f"a value at checkpoint {step.id} cannot be stored: {error}"
                ) from None
            for used in (step.parent, step.above):
                self._uses[used] -= 1
            for done in (step, step.parent, step.above):
                if done is not None and not self._uses[done]:
                    self._held.pop(done, None)

    def _records(self, step: Step) -> Iterator[Record]:
        self._values.age()
        saved = self._source.checkpoint(self._thread_id, step.ns, step.id)
        progress = Progress(step, saved, self._tasks, self._values)
        parent = None if step.parent is None else self._held[step.parent]
        progress.tree = self._state(progress, parent)
        record = self._checkpoint(progress, parent)
        cost, limit, old = 0, 0, {}
        if parent is not None:
            cost, limit = parent.cost, parent.limit
            if step in self._forks:
                cost += (self._seq - seq_of(record.parent)) * RECORD_COST
            if cost <= limit or cost <= (limit := _cost_limit(progress.tree, cost)):
                record.base, old = parent.record.base, parent.progress.tree
            else:
                cost = 0
        record.changes = self._changes(step, old, progress.tree)
        cost += len(records.encode(record)) + RECORD_COST
        self._held[step] = _Held(progress, record, cost, limit)
        yield record
        yield from progress.notes()
        if step not in self._committed:
            yield from (Finished(FORMAT, one) for one in progress.results(progress.tree, True))

    def _checkpoint(self, progress: Progress, parent: _Held | None) -> Checkpoint:
        step, seq = progress.step, self._seq + 1
        record = Checkpoint(FORMAT, step.number, step.at, base=seq, next=progress.planned())
        record.id = self._ids[step] = checkpoint_id(seq, self._outline.digest)
        source: Any = step.metadata.get("source")
        record.source = source if source in _SOURCES else "update"
        record.joins, record.deferred = step.joins, sorted(step.deferred)
        record.metadata = {key: freeze(value) for key, value in _users_metadata(step).items()}
        record.nodes = [] if source == "input" else step.last_nodes
        if parent is not None:
            record.parent, record.skips = parent.record.id, parent.record.skips
            if step in self._forks:
                record.skips = [seq_of(record.parent), seq]
            if step.follows_parent:
                ran = sorted(parent.progress.tasks, key=lambda task: task.is_sent)
                record.nodes = list(dict.fromkeys(task.node for task in ran))
                if gotos := list(parent.progress.gotos(progress, record.next)):
                    record.marks = {"goto": gotos}
                if step not in self._forks:
                    record.results = parent.progress.results(progress.tree, False)
            elif source in ("update", "fork"):
                record.nodes = parent.record.nodes
        record.routes = self._routes(progress, record.nodes)
        if step.ns:
            named = map(self._outline.by_id.get, (step.metadata.get("parents") or {}).values())
            known = (one for one in (*named, step.above) if one in self._ids)
            record.above = shortened({self._namespace(s.ns): self._ids[s] for s in known if s})
            if caller := self._tasks.callers.get(step):
                record.caller = f"{caller.scope}/{step.caller[2]}"
        return record

    def _routes(self, progress: Progress, nodes: list[str]) -> dict[str, list[str]]:
        """What an edit chooses anew. The source does not tell a router's choice from a goto."""
        step, plan = progress.step, progress.plan
        if step.parent is not None and step.follows_parent:
            chosen = [(task.node, task.writer.targets) for task in self._tasks.of[step.parent]]
        else:
            chosen = [(node, [*step.sends, *sorted(step.pulled | step.deferred)]) for node in nodes]
        routes: dict[str, list[str]] = {}
        for node, targets in chosen:
            if targets and not (plan and node in plan.nodes and not plan.nodes[node].routers):
                routes[node] = list(dict.fromkeys([*routes.get(node, ()), *targets]))
        return routes

    def _namespace(self, ns: str) -> str:
        parts = (part.partition(":") for part in ns.split("|"))
        return "|".join(name + colon + self._scopes.get(key, key) for name, colon, key in parts)

    def _state(self, progress: Progress, parent: _Held | None) -> State:
        before = {} if parent is None else parent.progress.saved.channel_values
        old = {} if parent is None else parent.progress.tree
        tree: State = {}
        for channel, stored in progress.saved.channel_values.items():
            if (name := field_of(channel)) is not None:
                is_same = isinstance(stored, Blob) and before.get(channel) == stored
                tree[name] = old[name] if is_same else self._values.tree(stored)
        if deltas := [name for name in progress.step.metadata.get(_DELTAS, ()) if name not in tree]:
            tree |= self._replayed(deltas, progress, parent)
        # LangGraph shows a reducer field that nothing has written as empty, but does not store it.
        for name, reducing in progress.plan.reducers.items() if progress.plan else ():
            if name not in tree and reducing.empty and not reducing.default:
                tree[name] = freeze(reducing.empty())
        return tree

    def _replayed(self, names: list[str], progress: Progress, parent: _Held | None) -> State:
        """Between its snapshots, a `DeltaChannel` is stored only as the writes to it."""
        versions = progress.saved.channel_versions
        before = {} if parent is None else parent.progress.saved.channel_versions
        old = {} if parent is None else parent.progress.tree
        kept = {name: old[name] for name in names if name in old}
        changed = [name for name in names if versions.get(name) != before.get(name)]
        if not changed:
            return kept
        if progress.plan is None:
            raise needs_graph(
                f"its field {changed[0]!r} is a DeltaChannel, which needs its reducer"
            )
        step = progress.step
        if parent is None or not step.follows_parent or not parent.progress.is_done:
            raise Unmovable(
                f"the writes that make up its DeltaChannel {changed[0]!r} at checkpoint {step.id} "
                "cannot be put in order"
            )
        writes = parent.progress.updates()
        return kept | reduced(progress.plan, old, [one for one in writes if one[0] in changed])

    def _changes(self, step: Step, old: State, tree: State) -> list[Change]:
        """A subgraph's input is mostly its parent's state, which is stored already."""
        if step.above is None:
            return diff(old, tree)
        theirs = self._held[step.above].progress.tree
        taken = {
            name: theirs[name]
            for name in sorted(tree.keys() & theirs.keys())
            if tree[name] and not old.get(name) and type(theirs[name]) in (list, dict, str)
            if _is_large(theirs[name])
        }
        copy = ["copy", list(taken), self._namespace(step.above.ns), self._ids[step.above]]
        return [copy, *diff(old | taken, tree)] if taken else diff(old, tree)


def _users_metadata(step: Step) -> dict[str, Any]:
    return {key: value for key, value in step.metadata.items() if key not in _NOT_THE_USERS}
