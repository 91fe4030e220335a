"""A task, and what it came to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from stepwell.journal.codec import Tree
from stepwell.journal.records import NOTHING as NOTHING
from stepwell.journal.records import Planned
from stepwell.types import Command, Interrupt, Send

Write: TypeAlias = tuple[str, Any]
Destination: TypeAlias = str | Send


# These are made at every step, and a struct is made several times faster than a plain class.
class Outcome(Struct, eq=False):
    """What a node returned, checked and in one form."""

    writes: list[Write]
    shown: list[Write]
    """The writes as streams show them. Usually the very same list."""
    edits: Mapping[str, Any] = NOTHING
    """The new values of fields that it changed without returning them."""
    goto: Sequence[Destination] = ()
    routes: Sequence[Destination] | None = None
    """None until its routers have run."""
    parent: Sequence[Command[Any]] = ()
    pauses: bool = False
    is_handled: bool = False
    """It comes from the node's error handler, so the node's edges are not followed."""
    whole: Sequence[str] = ()
    """Fields that it returned whole, of which `writes` has only the new part."""
    trees: Mapping[str, Tree] = NOTHING
    """Of those of them that a subgraph has frozen already."""
    marks: Mapping[str, list[Tree]] = NOTHING

    @classmethod
    def of(cls, writes: list[Write]) -> Outcome:
        return cls(writes, writes)


class Task(Struct, eq=False):
    """One run of one node in one step."""

    name: str
    index: int = 0
    send: Send | None = None
    planned: Planned | None = None
    """The stored form of `send`, from which each attempt gets its own copy."""
    id: str = ""
    """Set if it was first planned at another checkpoint."""
    outcome: Outcome | None = None
    error: BaseException | None = None
    stored_error: str | None = None
    questions: Sequence[Interrupt] = ()
    calls: dict[str, Tree] | None = None
    unsaved_calls: dict[str, Tree] = {}
    first_name: str = ""
    """Set if its node has been renamed. Its subgraph is stored under the old name."""
    ran_as: str = ""
    """The name of the error handler, if that ran in its place."""
    is_paused: bool = False
    is_handling: bool = False
    is_saved: bool = False
    is_applied: bool = False
    is_cached: bool = False
    is_reported: bool = False
    is_new: bool = True
    """No earlier attempt can have left anything in the journal."""

    @property
    def is_done(self) -> bool:
        return self.outcome is not None and self.outcome.routes is not None

    @property
    def path(self) -> tuple[Any, ...]:
        if self.send is None:
            return ("__pregel_pull", self.name)
        return ("__pregel_push", self.index, False)


def joined_marks(a: Mapping[str, list[Tree]], b: Mapping[str, list[Tree]]) -> dict[str, list[Tree]]:
    return {**a, **{kind: [*a.get(kind, ()), *entries] for kind, entries in b.items()}}


def in_write_order(tasks: list[Task]) -> list[Task]:
    """Updates apply by node name, and then those of sent tasks in the order of sending."""
    pulled = sorted([task for task in tasks if task.send is None], key=lambda task: task.name)
    return pulled + [task for task in tasks if task.send is not None]
