"""What an edit of a waiting thread means for the subgraphs that had begun under it.

A subgraph goes on with the edit wherever that has one meaning. Otherwise it starts over.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from stepwell.engine import places
from stepwell.journal.changes import equal
from stepwell.journal.codec import Tree, freeze
from stepwell.journal.structure import Conflict, merge

if TYPE_CHECKING:
    from stepwell.engine.run import Run
    from stepwell.engine.task import Task
    from stepwell.journal.reader import Head

_TOUCHED = "@touched/"


def note_edit(run: Run, revises: bool) -> None:
    """Tell the waiting tasks. With `revises`, their calls are compared with what they were."""
    assert run.log is not None
    if not (tasks := [task for task in run.frontier.tasks if _may_have_calls(run, task)]):
        return
    old, new = run.log.tree, run.state.sync()
    chats = [name for name, field in run.plan.reducers.items() if field.novel]
    touched = {name: _differing(old.get(name, []), new.get(name, [])) for name in chats}
    for task in tasks:
        if revises:
            places.keep(task, places.REVISION, places.revision(task) + 1)
        for name, ids in touched.items():
            if ids:
                places.keep(task, _TOUCHED + name, [*touched_ids(task, name), *ids])


def _may_have_calls(run: Run, task: Task) -> bool:
    node = run.plan.nodes.get(task.name)
    return places.has_calls(task) or (node is not None and node.action.is_graph)


def _differing(old: list[Tree], new: list[Tree]) -> list[str]:
    """The ids of the messages that were added, changed or removed."""
    if old is new:
        return []
    before, after = ({m.get("id"): m for m in each if type(m) is dict} for each in (old, new))
    return [key for key in before | after if key and not equal(before.get(key), after.get(key))]


def touched_ids(task: Task, name: str) -> list[str]:
    """Those of one edit after those of the other."""
    found: list[str] = (task.calls or {}).get(_TOUCHED + name, [])
    return found


def merged_chat(own: list[Any], theirs: list[Any], touched: set[str]) -> list[Any]:
    """A subgraph's messages, after the edits that its parent's have had.

    New ones go before those that the subgraph has added, or they could split a tool call.
    """
    kept = {one.id: one for one in own if one.id not in touched}
    shared = [kept.get(one.id, one) for one in theirs if one.id in kept or one.id in touched]
    known = {one.id for one in theirs} | touched
    first = next((index for index, one in enumerate(own) if one.id in known), 0)
    return [*own[:first], *shared, *(one for one in own[first:] if one.id not in known)]


def merged_list(own: list[Any], theirs: list[Any], size: int, was: str) -> list[Any]:
    """Both began as a list of this size and digest. If neither has only grown, the edit wins."""
    if places.digest(freeze(own[:size])) == was:
        return theirs + own[size:]
    return own + theirs[size:] if places.digest(freeze(theirs[:size])) == was else theirs


def merged(base: Any, own: Any, theirs: Any) -> Any:
    """Where both have changed one part of `base`, the edit wins."""
    with suppress(Conflict):
        return merge(base, own, theirs)
    if not type(base) is type(own) is type(theirs) is dict:
        return theirs
    each = {k: merged(*(one.get(k, ...) for one in (base, own, theirs))) for k in own | theirs}
    return {key: value for key, value in each.items() if value is not ...}


class Revised(Struct):
    """How the input of a subgraph call differs, after an edit, from what it was."""

    was: Mapping[str, str]
    """The digest that each changed field had."""
    built: Mapping[str, Any]
    """The new values of those that are not just the parent's own fields."""

    def outdates(self, head: Head, reducers: Collection[str]) -> bool:
        """It has finished, or has done something to a field that is now given otherwise."""
        return not head.checkpoint.next or any(
            name in reducers or places.gist(head.tree.get(name)) != self.was[name]
            for name in self.built
        )
