"""The store's primitives on SQLite. Vectors are compared by numpy, so no extension is needed."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from stepwell.connections.sqlite import SqliteDatabase
from stepwell.store import sql
from stepwell.store.backend import Row, Scope
from stepwell.store.vectors import Vector, cosines, ranked

_TABLES = (
    # The value is last, so that reading the other columns never pages through a long one.
    """CREATE TABLE stepwell_store (
        namespace TEXT NOT NULL, key TEXT NOT NULL,
        created_at REAL NOT NULL, updated_at REAL NOT NULL, ttl REAL, expires_at REAL,
        facets TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (namespace, key))""",
    sql.EXPIRY_INDEX,
    """CREATE INDEX stepwell_store_order
        ON stepwell_store (namespace, CAST(updated_at AS INTEGER) DESC, updated_at)""",
    # Once told that a namespace has many items, SQLite seeks from one to the next for a DISTINCT.
    "ANALYZE stepwell_store",
    """INSERT INTO sqlite_stat1 VALUES
        ('stepwell_store', 'sqlite_autoindex_stepwell_store_1', '100000 100 1'),
        ('stepwell_store', 'stepwell_store_order', '100000 100 2 1')""",
    "ANALYZE sqlite_master",
    """CREATE TABLE stepwell_store_vectors (
        namespace TEXT NOT NULL, key TEXT NOT NULL, embedding BLOB NOT NULL)""",
    "CREATE INDEX stepwell_store_vectors_item ON stepwell_store_vectors (namespace, key)",
    *(
        f"""CREATE TRIGGER stepwell_store_{name} AFTER {event} ON stepwell_store BEGIN
        DELETE FROM stepwell_store_vectors WHERE namespace = old.namespace AND key = old.key; END"""
        for name, event in [("deleted", "DELETE"), ("replaced", "UPDATE OF value")]
    ),
)
# Binding `None` takes as long as all the other parameters, so an empty text stands for it.
_PUT = f"""INSERT INTO stepwell_store ({sql.COLUMNS}, expires_at, facets)
    SELECT column1, column2, column3, ?1, ?1, nullif(column4, ''), ?1 + nullif(column4, ''), column5
    FROM (VALUES {{}}) WHERE TRUE {sql.OR_UPDATE}"""
# A statement for each row would spend a third of its time on opening the indexes.
_PUTS_AT_ONCE = 20
_WIDTH = 5
_DISTINCT = """SELECT group_concat(namespace, '.') FROM (SELECT DISTINCT namespace
    FROM stepwell_store WHERE namespace >= ? AND namespace < ? {} ORDER BY 1 LIMIT ?)"""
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

    def distinct(self, start: str, end: str, alive_at: float, count: int) -> str | None:
        # Every text sorts before a blob.
        statement = _DISTINCT.format(f"AND {sql.ALIVE}" if alive_at else "")
        times = [alive_at] if alive_at else []
        joined: str | None = self.query(statement, [start, end or b"", *times, count])[0][0]
        return joined

    def excluded(self, name: str, operator: str, operand: Any) -> sql.Clause:
        if operator == "<>" and type(operand) is not float:
            # Such a facet has one spelling, and looking for it takes half the time of parsing.
            spelled = f'"{name}":{sql.to_json(operand)},'
            return "instr(facets, ?) AND NOT instr(facets, ?)", [f'"{name}":', spelled]
        # The operand goes through the same parser as the facet, so both are rounded alike.
        test = f"json_extract(facets, ?) {operator} json_extract(?, '$')"
        path = f'$."{name}"'
        same_type = "json_type(facets, ?) " + ("= 'text'" if type(operand) is str else "<> 'text'")
        return f"{test} AND {same_type}", [path, sql.to_json(operand), path]

    def write(self, writes: Iterable[sql.Write], now: float) -> None:
        puts: list[Any] = []
        vectors, deletes = [], []
        for write in writes:
            namespace, key, ttl = write.namespace, write.key, write.ttl
            if write.value is None:
                deletes.append((namespace, key))
                continue
            write.facets[""] = None  # So that a comma follows every real facet.
            facets = sql.to_json(write.facets)
            puts += namespace, key, write.value, "" if ttl is None else ttl, facets
            for vector in write.vectors:
                vectors.append((namespace, key, vector))
        if len(puts) == _WIDTH and not vectors and not deletes:
            self.query(_put(1), [now, *puts])
            return
        with self._database.transaction() as cursor:
            for start in range(0, len(puts), _WIDTH * _PUTS_AT_ONCE):
                portion = puts[start : start + _WIDTH * _PUTS_AT_ONCE]
                cursor.execute(_put(len(portion) // _WIDTH), [now, *portion])
            for statement, rows in ((_PUT_VECTOR, vectors), (_DELETE, deletes)):
                if rows:
                    cursor.executemany(statement, rows)

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        where, parameters = self.where(scope)
        owners, scores = [], []
        with self._database.lock, closing(self._database.connection.cursor()) as cursor:
            cursor.row_factory = None
            cursor.execute(
                "SELECT namespace, key, embedding FROM stepwell_store "
                f"JOIN stepwell_store_vectors USING (namespace, key) WHERE {where} ORDER BY 1, 2",
                parameters,
            )
            # In portions, so that memory holds the scores but never all the vectors.
            while records := cursor.fetchmany(256):
                owners += [record[:2] for record in records]
                scores.append(cosines(query, [record[2] for record in records], self.precision))
        for (namespace, key), score in ranked(owners, scores, tuple):
            if row := self.read(sql.labels(namespace), key, scope.alive_at):
                yield row, score

    def close(self) -> None:
        self._database.close()


@cache
def _put(count: int) -> str:
    """Takes the time, and then `_WIDTH` parameters for each item."""
    return _PUT.format(", ".join(["(?, ?, ?, ?, ?)"] * count))
