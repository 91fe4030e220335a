"""The SQL that reads the same on SQLite and on PostgreSQL."""

from __future__ import annotations

import sys
from typing import Any

from stepwell.checkpoint.backend import Query
from stepwell.journal.records import BOOKS

IS_USERS = f"field NOT IN {tuple(sorted(BOOKS))}"
TOO_LONG = "count(*) > 1000 OR (count(*) > 1 AND count(*) * sum(size) > 5000000)"
"""Whether the view leaves a field's changes unfolded. Folding copies the value at each change."""
SUMMARY = """'not shown: built from ' || count(*) || ' changes; read it with get_state'"""


def conditions(query: Query, mark: str) -> tuple[list[str], list[Any]]:
    """Every condition but those on metadata, with `mark` standing for each of the values."""
    given = {
        "status =": query.status,
        "graph =": query.graph,
        "thread_id >=": query.prefix,
        "thread_id <": _successor(query.prefix or ""),
        "updated_at <": query.updated_before,
        "updated_at >=": query.updated_since,
        "due <=": query.due_before,
    }
    tests = [f"{test} {mark}" for test, value in given.items() if value is not None]
    values: list[Any] = [value for value in given.values() if value is not None]
    if query.held is not None:
        tests.append("owner != ''" if query.held else "owner = ''")
    if query.after is not None and query.order == "thread_id":
        tests.insert(0, f"thread_id > {mark}")
        values.insert(0, query.after[1])
    elif query.after is not None:
        sign = "<" if query.order == "updated_at" else ">"
        tests.insert(0, f"({query.order}, thread_id) {sign} ({mark}, {mark})")
        values[:0] = query.after
    return tests or ["true"], values


ORDER = {
    "due": "due, thread_id",
    "thread_id": "thread_id",
    "updated_at": "updated_at DESC, thread_id DESC",
}


def _successor(prefix: str) -> str | None:
    """The lowest text above all that start with `prefix`."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    code = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if code == 0xD800 else code)


def readable(text: str) -> str:
    """SQL for JSON text with U+FFFD for NUL, which neither database's JSON functions can hold."""
    return rf"replace(replace({text}, '\\', '\u005c'), '\u0000', '\ufffd')"
