"""The store's primitives on SQLite. Vectors are compared by numpy, so no extension is needed."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from stepwell.connections.sqlite import SqliteDatabase
from stepwell.store import sql
from stepwell.store.backend import Row, Scope, Write
from stepwell.store.vectors import Vector, cosines

_TABLES = (
    # The value is last, so that reading the other columns never pages through a long one.
    """CREATE TABLE stepwell_store (
        namespace TEXT NOT NULL, key TEXT NOT NULL,
        created_at REAL NOT NULL, updated_at REAL NOT NULL, ttl REAL, expires_at REAL,
        facets TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (namespace, key))""",
    sql.EXPIRY_INDEX,
    """CREATE INDEX stepwell_store_order
        ON stepwell_store (namespace, CAST(updated_at AS INTEGER) DESC, updated_at)""",
    """CREATE TABLE stepwell_store_vectors (
        namespace TEXT NOT NULL, key TEXT NOT NULL, embedding BLOB NOT NULL)""",
    "CREATE INDEX stepwell_store_vectors_item ON stepwell_store_vectors (namespace, key)",
    *(
        f"""CREATE TRIGGER stepwell_store_{name} AFTER {event} ON stepwell_store BEGIN
        DELETE FROM stepwell_store_vectors WHERE namespace = old.namespace AND key = old.key; END"""
        for name, event in [("deleted", "DELETE"), ("replaced", "UPDATE OF value")]
    ),
)
_PUT = f"{sql.INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, ?) {sql.OR_UPDATE}"
_DELETE = f"DELETE FROM stepwell_store WHERE {sql.ONE_ITEM}"
_PUT_VECTOR = "INSERT INTO stepwell_store_vectors VALUES (?, ?, ?)"


class SqliteBackend(sql.SqlBackend):
    # LangGraph's SQLite store tells time in whole seconds, which gives programs this order.
    order = "CAST(updated_at AS INTEGER) DESC, namespace, updated_at, rowid"
    ties = ", rowid AS rowid"

    def __init__(self, source: Any, deserializer: sql.Deserializer | None) -> None:
        super().__init__(deserializer)
        self._database = SqliteDatabase(source)
        self._database.create_tables("stepwell_store", sql.FORMAT, _TABLES)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        return self._database.execute(sql, parameters)

    def change(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._database.transaction() as cursor:
            cursor.executemany(sql, rows)

    def excluded(self, name: str, operator: str, operand: Any) -> sql.Clause:
        if '"' in name or "\\" in name:
            return "NULL", []  # A JSON path cannot spell such a name.
        # The operand goes through the same parser as the facet, so both are rounded alike.
        test = f"json_extract(facets, ?) {operator} json_extract(?, '$')"
        path = f'$."{name}"'
        if operator == "<>":
            return test, [path, sql.to_json(operand)]
        same_type = "json_type(facets, ?) " + ("= 'text'" if type(operand) is str else "<> 'text'")
        return f"{test} AND {same_type}", [path, sql.to_json(operand), path]

    def write(self, writes: Sequence[Write], now: float) -> None:
        puts, vectors, deletes = [], [], []
        for write in writes:
            if write.packed is None:
                deletes.append(sql.address(write.namespace, write.key))
                continue
            puts.append(item := sql.item_parameters(write, now))
            for vector in write.vectors:
                vectors.append((*item[:2], vector))
        with self._database.transaction() as cursor:
            for statement, rows in ((_PUT, puts), (_PUT_VECTOR, vectors), (_DELETE, deletes)):
                if rows:
                    cursor.executemany(statement, rows)

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        where, parameters = self.where(scope)
        scored: list[tuple[float, str, str]] = []
        with self._database.lock, closing(self._database.connection.cursor()) as cursor:
            cursor.row_factory = None
            cursor.execute(
                "SELECT namespace, key, embedding FROM stepwell_store "
                f"JOIN stepwell_store_vectors USING (namespace, key) WHERE {where}",
                parameters,
            )
            # In portions, so that memory holds the scores but never all the vectors.
            while records := cursor.fetchmany(256):
                scores = cosines(query, [record[2] for record in records], self.precision)
                scored += [(-s, r[0], r[1]) for s, r in zip(scores, records, strict=True)]
        seen = set()
        for negated, namespace, key in sorted(scored):
            if (namespace, key) not in seen:
                seen.add((namespace, key))
                if row := self.read(sql.labels(namespace), key, scope.alive_at):
                    yield row, -negated

    def close(self) -> None:
        self._database.close()
