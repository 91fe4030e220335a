"""Knowing a `@task` or a subgraph call again when its node runs again.

A call is found by a digest of its arguments, which holds even if calls race each other from several
threads or asyncio tasks. Failing that it is found by its number among the calls of its kind, which
holds even if its arguments have a fresh id or time in them. After `update_state`, other
arguments mean another call.
"""

from __future__ import annotations

import re
import sys
import threading
from typing import TYPE_CHECKING, Any

from msgspec.json import encode
from xxhash import xxh3_64_hexdigest

from stepwell.engine.scope import FIRST_USE, Scope
from stepwell.engine.task import Task
from stepwell.journal.codec import Refused, Tree, freeze
from stepwell.journal.records import FORMAT, Called
from stepwell.journal.structure import attributes, is_record

if TYPE_CHECKING:
    from stepwell.engine.log import Log

GRAPH = "|"
"""The kind of a subgraph call. That of a `@task` is its name."""
REVISION = "@revision"
_OWN_ID = re.compile(rb'"id":"lc_[-0-9a-f]{36}"')


def digest(tree: Tree) -> str:
    return xxh3_64_hexdigest(encode(tree))


def gist(tree: Tree) -> str:
    """A digest without the ids that messages make for themselves each time that they are built."""
    return xxh3_64_hexdigest(_OWN_ID.sub(b"", encode(tree)))


def keep(task: Task, key: str, value: Tree) -> None:
    with FIRST_USE:
        task.calls = task.calls or {}
        task.calls[key] = task.unsaved_calls[key] = value


def has_calls(task: Task) -> bool:
    return any(key.startswith("@") for key in task.calls or ())


def revision(task: Task) -> int:
    """How often the state was edited while the task waited."""
    count: int = (task.calls or {}).get(REVISION, 0)
    return count


def _mark(value: Any) -> str:
    try:
        return gist(freeze(value))
    except Refused:
        return ""


def marks_of(given: Any) -> Any:
    """A digest of each value of a subgraph's input."""
    held = attributes(given) if is_record(type(given)) else given if isinstance(given, dict) else {}
    return {str(name): _mark(value) for name, value in held.items()} if held else _mark(given)


def revised(task: Task, caller: str, marks: Any) -> dict[str, str]:
    """The old digests of those fields of a subgraph's input that an edit has changed."""
    now, key = revision(task), f"@{caller}"
    then, before = (task.calls or {}).get(key, (now, None))
    keep(task, key, [now, marks])
    if then == now or not type(before) is type(marks) is dict:
        return {}
    return {name: before.get(name, "") for name, mark in marks.items() if mark != before.get(name)}


def place(scope: Scope, kind: str, arguments: Any) -> int:
    """The number of a call. What has been decided is kept with the task's recorded calls."""
    run, task, number = scope.run, scope.task, scope.count(kind)
    if run.log is None:
        return number
    mark = _mark(arguments)
    prefix = f"@{scope.key}/{kind}/"
    key = f"{prefix}{mark}/{scope.count(prefix + mark)}"
    with FIRST_USE:
        known = task.calls = task.calls or {}
    if key in known and not _is_taken(scope, prefix, known[key]):
        return known[key]  # type: ignore[no-any-return]
    # A lone subgraph is the same call, and may be handed the edit. Among several, who knows which.
    is_lone = kind == GRAPH and known.get(prefix, 0) <= 1
    now, turn = 0 if is_lone else revision(task), f"{prefix}{number}"
    then, last = known.get(turn, (0, number))
    number = int(last if then == now else known.get(prefix, 0))
    while _is_taken(scope, prefix, number):
        number += 1
    if now:
        keep(task, turn, [now, number])
    with FIRST_USE:
        new = {key: number, prefix: max(number + 1, known.get(prefix, 0))}
        known |= new
        task.unsaved_calls |= new
        races, scope.caller = scope.caller not in (None, _caller()), scope.caller or _caller()
    if races:
        save(run.log, task)
    return number


def _is_taken(scope: Scope, prefix: str, number: int) -> bool:
    """Take a number, and say whether this attempt had given it out already."""
    # The scope of a LangGraph node counts from other numbers than 0.
    return Scope.count(scope, f"{prefix}#{number}") > 0


def _caller() -> int:
    asyncio = sys.modules.get("asyncio")
    is_async = asyncio is not None and asyncio._get_running_loop() is not None
    return id(asyncio.current_task()) if asyncio and is_async else threading.get_ident()


def save(log: Log, task: Task) -> None:
    """Calls made one after another need none of this stored, unless the task stops."""
    with FIRST_USE:
        unsaved, task.unsaved_calls = task.unsaved_calls, {}
    for key, value in unsaved.items():
        log.note(Called(FORMAT, task.index, key, value))
