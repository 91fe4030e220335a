"""Choosing the index for a search. SQLite's planner cannot tell a rare value from a common one."""

from __future__ import annotations

from typing import Any, NamedTuple

from stepwell.checkpoint import sql
from stepwell.checkpoint.backend import Query, label
from stepwell.connections.sqlite import SqliteDatabase

_FEW = 2000
"""So many threads are quicker to sort than to find by walking an index that has their order."""
_HAS_LABEL = """EXISTS (SELECT 1 FROM stepwell_labels
    WHERE number = t.number AND name = ? AND +label = ?)"""


class _Index(NamedTuple):
    order: str
    table: str
    test: str
    values: list[Any]


def search(database: SqliteDatabase, query: Query, columns: str) -> list[Any]:
    tests, values = sql.conditions(query, "?")
    for name, value in query.metadata.items():
        tests.append(_HAS_LABEL)
        values += name, label(name, value)
    index = _best(database, query)
    source = index.table
    if source == "stepwell_labels":
        source = f"""(SELECT number, updated_at FROM {source} WHERE {index.test})
            CROSS JOIN stepwell_threads t USING (number, updated_at)"""
        values[:0] = index.values
    return database.execute(
        f"SELECT {columns} FROM {source} WHERE {' AND '.join(tests)} "
        f"ORDER BY {sql.ORDER[query.order]} LIMIT ?",
        (*values, query.limit),
    )


def _best(database: SqliteDatabase, query: Query) -> _Index:
    def cost(index: _Index) -> tuple[int, bool]:
        rows = f"SELECT 1 FROM {index.table} WHERE {index.test} LIMIT {_FEW}"
        count = database.execute(f"SELECT count(*) FROM ({rows})", index.values)[0][0]
        return count, index.order != query.order

    indexes = _indexes(query)
    return indexes[0] if len(indexes) == 1 else min(indexes, key=cost)


def _indexes(query: Query) -> list[_Index]:
    """Those that could serve the query, each with the conditions that it answers."""
    found = [
        _Index("updated_at", "stepwell_labels", "label = ?", [label(name, value)])
        for name, value in query.metadata.items()
    ]

    def add(order: str, name: str, **conditions: Any) -> None:
        tests, values = sql.conditions(Query(limit=0, **conditions), "?")
        table = f"stepwell_threads t INDEXED BY stepwell_threads_{name}"
        found.append(_Index(order, table, " AND ".join(tests), values))

    ages = {"updated_before": query.updated_before, "updated_since": query.updated_since}
    if query.held:
        add("updated_at", "held", held=True)
    if query.status is not None:
        add("updated_at", "status", status=query.status, **ages)
    if query.graph is not None:
        add("updated_at", "graph", graph=query.graph, **ages)
    if query.prefix is not None:
        add("thread_id", "id", prefix=query.prefix)
    if query.due_before is not None:
        add("due", "due", due_before=query.due_before)
    if not found or any(age is not None for age in ages.values()):
        add("updated_at", "updated", **ages)
    return found
