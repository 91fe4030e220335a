"""A task, and what it came to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from stepwell.journal.codec import Tree
from stepwell.journal.records import Planned
from stepwell.types import Command, Interrupt, Send

Write: TypeAlias = tuple[str, Any]
Destination: TypeAlias = str | Send


class Outcome:
    """What a node returned, checked and in one form. The class attributes are the usual case."""

    edits: Mapping[str, Any] = {}
    """The new values of fields that it changed without returning them."""
    goto: Sequence[Destination] = ()
    routes: Sequence[Destination] | None = None
    """None until its routers have run."""
    parent: Sequence[Command[Any]] = ()
    pauses = False
    is_handled = False
    """It comes from the node's error handler, so the node's edges are not followed."""
    whole: Sequence[str] = ()
    """Fields that it returned whole, of which `writes` has only the new part."""

    def __init__(self, writes: list[Write]) -> None:
        self.writes = self.shown = writes


class Task:
    """One run of one node in one step."""

    send: Send | None = None
    planned: Planned | None = None
    """The stored form of `send`, from which each attempt gets its own copy."""
    id = ""
    outcome: Outcome | None = None
    error: BaseException | None = None
    stored_error: str | None = None
    questions: Sequence[Interrupt] = ()
    calls: dict[str, Tree] | None = None
    is_paused = False
    is_handling = False
    handler_name = ""
    is_saved = False
    is_applied = False
    is_cached = False
    is_reported = False
    is_new = True
    """No earlier attempt can have left anything in the journal."""

    def __init__(self, name: str, index: int = 0) -> None:
        self.name, self.index = name, index

    @property
    def is_done(self) -> bool:
        return self.outcome is not None and self.outcome.routes is not None

    @property
    def ran_as(self) -> str:
        return self.handler_name or self.name

    @property
    def path(self) -> tuple[Any, ...]:
        if self.send is None:
            return ("__pregel_pull", self.name)
        return ("__pregel_push", self.index, False)


def in_write_order(tasks: list[Task]) -> list[Task]:
    """Updates apply by node name, and then those of sent tasks in the order of sending."""
    if len(tasks) == 1:
        return tasks
    pulled = sorted((task for task in tasks if task.send is None), key=lambda task: task.name)
    return pulled + [task for task in tasks if task.send is not None]
