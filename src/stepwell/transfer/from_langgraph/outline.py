"""A LangGraph thread without its values: its checkpoints, and what was to run after each.

LangGraph keeps control flow in channels beside the state's fields. `branch:to:a` triggers the
node `a`, `join:a+b:c` holds the sources that `c` has seen finish, and `__pregel_tasks` holds the
sends. A deferred node's channel is a pair, whose second half says that its turn has come.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any

from stepwell.constants import START
from stepwell.transfer.arrival import Unmovable
from stepwell.transfer.from_langgraph.source import Blob, Saved
from stepwell.transfer.from_langgraph.values import Values

BRANCH, JOIN, SENDS = "branch:to:", "join:", "__pregel_tasks"
ASKED, ANSWERS, RETURNED = "__interrupt__", "__resume__", "__return__"
ERROR, HANDLED = "__error__", "__error_source_node__"
CALLER = "00000000-0000-0000-0000-000000000000"
"""Stands for a task in the writes of a `Command` that a run was resumed with."""

_SIGNALS = frozenset({ASKED, ANSWERS, ERROR, HANDLED})
_NOT_FIELDS = _SIGNALS | {START, SENDS, RETURNED, "__no_writes__"}
_NOT_NODES = frozenset({"__input__", "__interrupt__"})
_ENTRYPOINT_FIELDS = {"__end__": "output", "__previous__": "previous"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def field_of(channel: str) -> str | None:
    is_control = channel in _NOT_FIELDS or channel.startswith((BRANCH, JOIN))
    return None if is_control else _ENTRYPOINT_FIELDS.get(channel, channel)


@dataclass
class Writer:
    """What a checkpoint has under one task id."""

    signals: dict[str, Any] = field(default_factory=dict)
    channels: set[str] = field(default_factory=set)
    targets: list[str] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return bool(self.channels)


@dataclass(eq=False)
class Space:
    """What the checkpoints of one graph or subgraph reveal about it."""

    path: str
    nodes: set[str] = field(default_factory=set)
    joins: set[str] = field(default_factory=set)
    entry: str | None = None
    """START, the name of an entrypoint, or None if no step has been finished."""


@dataclass(eq=False)
class Step:
    """A checkpoint, and the step after it."""

    id: str
    ns: str
    parent_id: str
    at: int
    metadata: dict[str, Any]
    space: Space
    has_input: bool
    parent: Step | None = None
    above: Step | None = None
    """In a subgraph, the checkpoint whose task called it."""
    is_edited: bool = False
    """Then some of its writes are those of `update_state`, and belong to no task."""
    sends: list[str] = field(default_factory=list)
    pulled: set[str] = field(default_factory=set)
    joins: dict[str, list[str]] = field(default_factory=dict)
    deferred: set[str] = field(default_factory=set)
    last_nodes: list[str] = field(default_factory=list)
    writers: dict[str, Writer] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return int(self.metadata.get("step", -1))

    @property
    def follows_parent(self) -> bool:
        """It is the outcome of its parent's tasks."""
        is_next = self.parent is not None and self.parent.number + 1 == self.number
        return is_next and self.metadata.get("source") == "loop"

    @property
    def caller(self) -> tuple[str, str, int]:
        """In a subgraph: the node, its task's id unless the state persists, and which call."""
        *_, before, last = ["", *self.ns.split("|")]
        part, number = (before, int(last)) if before and last.isdecimal() else (last, 0)
        name, _, task_id = part.partition(":")
        return name, task_id, number


class Outline:
    def __init__(self, checkpoints: Iterable[Saved], values: Values) -> None:
        self._values = values
        self._spaces: dict[str, Space] = {}
        self._digest = 0
        self.steps = sorted(map(self._step, checkpoints), key=lambda step: step.id)
        self.by_id: dict[str, Step] = {}
        self.called: dict[Step, list[Step]] = defaultdict(list)
        """The checkpoints of the subgraphs that each step's tasks have called."""
        owners: dict[str, Step] = {}
        for step in self.steps:
            step.parent = self.by_id.get(step.parent_id)
            if step.parent is not None and step.metadata.get("source") == "update":
                step.parent.is_edited = True
            if step.ns:
                parents = step.metadata.get("parents") or {"": ""}
                named = self.by_id.get(parents[max(parents, key=len)])
                step.above = owners.get(step.caller[1], named)
            if step.above is not None:
                self.called[step.above].append(step)
            self.by_id[step.id] = step
            owners |= dict.fromkeys(step.writers, step)
        if not (top := [step for step in self.steps if not step.ns]):
            raise Unmovable("the source has no such thread")
        self.head = top[-1]

    @property
    def digest(self) -> str:
        """Changes when the thread does. It has the shape of the end of a checkpoint id."""
        digits = f"{self._digest % 2**64:016x}"
        return f"{digits[:4]}-{digits[4:]}"

    def _step(self, saved: Saved) -> Step:
        names = (part.partition(":")[0] for part in saved.ns.split("|"))
        path = "|".join(name for name in names if not name.isdecimal())
        space = self._spaces.setdefault(path, Space(path))
        at = (datetime.fromisoformat(saved.ts) - _EPOCH) // timedelta(microseconds=1)
        has_input = START in saved.channel_values
        step = Step(saved.id, saved.ns, saved.parent, at, saved.metadata, space, has_input)
        self._values.age()
        self._count(saved.id)
        self._read_triggers(step, saved)
        self._read_writes(step, saved)
        _read_versions(step, saved)
        return step

    def _count(self, fact: object) -> None:
        """A sum, as the order in which the source lists things is not promised."""
        self._digest += int.from_bytes(blake2b(repr(fact).encode(), digest_size=8).digest())

    def _read_triggers(self, step: Step, saved: Saved) -> None:
        for channel, stored in saved.channel_values.items():
            if channel == SENDS:
                step.sends = [send.node for send in self._values.value(stored)]
            elif channel.startswith((BRANCH, JOIN)):
                value, node = self._values.value(stored), channel.rpartition(":")[2]
                value, is_due = value if type(value) is list else (value, True)
                is_ready = True
                if channel.startswith(JOIN):
                    is_ready = len(f"{JOIN}{'+'.join(value)}:{node}") == len(channel)
                    if value and not (is_ready and is_due):
                        step.joins[channel] = sorted(value)
                seen = saved.versions_seen.get(node, {}).get(channel)
                if is_ready and (seen is None or saved.channel_versions[channel] > seen):
                    (step.pulled if is_due else step.deferred).add(node)

    def _read_writes(self, step: Step, saved: Saved) -> None:
        for task_id, channel, stored in saved.writes:
            writer = step.writers.setdefault(task_id, Writer())
            self._count((task_id, channel, _bytes_of(stored) if channel in _SIGNALS else None))
            if channel in _SIGNALS:
                writer.signals[channel] = stored
                continue
            writer.channels.add(channel)
            if channel == SENDS:
                writer.targets.append(self._values.value(stored).node)
            elif channel.startswith(BRANCH):
                writer.targets.append(channel.removeprefix(BRANCH))
            _learn(step.space, channel)


def _bytes_of(stored: Blob) -> bytes:
    return bytes(stored.data or b"")


def _learn(space: Space, channel: str) -> None:
    if channel.startswith((BRANCH, JOIN)):
        space.entry = START
        space.nodes.add(channel.rpartition(":")[2])
    if channel.startswith(JOIN):
        space.joins.add(channel)
    elif channel == SENDS:
        space.entry = START


def _read_versions(step: Step, saved: Saved) -> None:
    space = step.space
    space.nodes.update(step.sends)
    for channel in saved.channel_versions:
        _learn(space, channel)
    # The nodes of the last step are those that saw the newest triggers. Only the count compares.
    newest: dict[str, int] = {}
    for node, seen in saved.versions_seen.items():
        if seen and node not in _NOT_NODES:
            newest[node] = max(int(str(version).partition(".")[0]) for version in seen.values())
            if START in seen:
                space.entry = node
                space.nodes |= {node} - {START}
    latest = max(newest.values(), default=0)
    step.last_nodes = sorted(node for node, version in newest.items() if version == latest)
