"""The store's primitives on PostgreSQL. Writing one item is one statement."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from stepwell.connections.postgres import Connection, PostgresDatabase
from stepwell.store import sql
from stepwell.store.backend import Row, Scope, Write
from stepwell.store.postgres.similarity import PostgresIndexConfig, Similarity
from stepwell.store.vectors import Vector, check_length

_TABLES = (
    # The value is text because jsonb reorders keys, rewrites numbers and refuses NUL.
    """CREATE TABLE stepwell_store (
        namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
        created_at float8 NOT NULL, updated_at float8 NOT NULL, ttl float8, expires_at float8,
        facets jsonb NOT NULL, value text NOT NULL, PRIMARY KEY (namespace, key))""",
    sql.EXPIRY_INDEX,
    """CREATE TABLE stepwell_store_vectors (
        namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
        updated_at float8 NOT NULL, position integer NOT NULL, embedding real[] NOT NULL,
        PRIMARY KEY (namespace, key, updated_at, position),
        FOREIGN KEY (namespace, key) REFERENCES stepwell_store ON DELETE CASCADE)""",
    # Vectors do not compress, and trying is slow.
    "ALTER TABLE stepwell_store_vectors ALTER embedding SET STORAGE EXTERNAL",
)
# When two writes of an item race, the later cannot see the earlier's vectors to delete them. So a
# vector carries the time of its write, and counts only while the item has the same.
_VECTORS = "stepwell_store JOIN stepwell_store_vectors USING (namespace, key, updated_at)"
_UPSERT = f"{sql.INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, ?) {sql.OR_UPDATE}"
_OLD_VECTORS = f"DELETE FROM stepwell_store_vectors WHERE {sql.ONE_ITEM} AND updated_at <> ?"
_PUT = f"WITH item AS ({_UPSERT}) {_OLD_VECTORS}"
_PUT_WITH_VECTORS = f"""WITH item AS ({_UPSERT} RETURNING namespace, key, updated_at),
    stale AS ({_OLD_VECTORS})
    INSERT INTO stepwell_store_vectors
    SELECT namespace, key, updated_at, position, embedding::real[]
    FROM item, unnest(string_to_array(?, ';')) WITH ORDINALITY AS fresh (embedding, position)
    ON CONFLICT DO NOTHING"""
_DELETE = f"DELETE FROM stepwell_store WHERE {sql.ONE_ITEM}"
_SEARCH_WIDTH = """SELECT set_config('hnsw.ef_search', %s, true),
    set_config('ivfflat.probes', '10', true)"""

Statement = tuple[str, Sequence[Any]]


class PostgresBackend(sql.SqlBackend):
    order = "updated_at DESC, namespace, key"

    def __init__(
        self,
        database: PostgresDatabase,
        deserializer: sql.Deserializer | None,
        index: PostgresIndexConfig | None,
    ) -> None:
        super().__init__(deserializer)
        self._database = database
        self._similarity = Similarity(index or {})
        self._indexed = bool(index)
        self._ready = False
        self._last_write = 0.0

    def setup(self) -> None:
        if not self._ready:
            self._database.create_tables("stepwell_store", sql.FORMAT, _TABLES)
            if self._indexed:
                self._database.run(self._similarity.set_up)
            self._ready = True

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        self.setup()
        return self._database.execute(_for_psycopg(sql), parameters)

    def change(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._commit([(sql, row) for row in rows])

    def excluded(self, name: str, operator: str, operand: Any) -> tuple[str, list[Any]]:
        if operator == "<>":
            return "facets -> ?::text <> ?::jsonb", [name, sql.to_json(operand)]
        same_type = "jsonb_typeof(facets -> ?::text) = "
        if type(operand) is str:
            test = f"""(facets ->> ?::text) COLLATE "C" {operator} ? AND {same_type}'string'"""
            return test, [name, operand, name]
        test = f"facets -> ?::text {operator} ?::jsonb AND {same_type}'number'"
        return test, [name, sql.to_json(operand), name]

    def write(self, writes: Sequence[Write], now: float) -> None:
        # The time tells two writes' vectors apart, so it must move even on a coarse clock.
        now = self._last_write = max(now, self._last_write + 1e-6)
        # Taking the row locks in one order keeps two batches from deadlocking.
        ordered = sorted(writes, key=lambda write: sql.address(write.namespace, write.key))
        self._commit([_statement(write, now) for write in ordered])

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        self.setup()
        where, parameters = self.where(scope)
        similarity, literal = self._similarity, _literal(query)

        def select(distance: str, order: str) -> str:
            return f"""SELECT {sql.COLUMNS}, cardinality(embedding), {distance} AS distance
                FROM {_VECTORS} WHERE {where} ORDER BY {order} LIMIT ?"""

        def fetch(count: int) -> list[Any]:
            values = [literal, *parameters, count]
            if similarity.approximate:
                records = self._ask_index(select(similarity.approximate, "distance"), values, count)
                # An index applies the conditions only to the few candidates that it picked.
                if len(records) == count and not any(math.isnan(r[-1]) for r in records):
                    return records
            return self.query(select(similarity.exact, "distance, namespace, key"), values)

        # Some slack, since an item can have several vectors among the nearest.
        for record in sql.widening(fetch, 2 * expected):
            check_length(record[-2], len(query))
            yield self.row(record), similarity.score(record[-1])

    def close(self) -> None:
        self._database.close()

    def _ask_index(self, select: str, parameters: Sequence[Any], count: int) -> list[Any]:
        def work(connection: Connection) -> list[Any]:
            with connection.transaction():
                connection.execute(_SEARCH_WIDTH, (str(min(max(count, 100), 1000)),))
                return connection.execute(_for_psycopg(select), parameters).fetchall()

        return self._database.run(work)

    def _commit(self, statements: Sequence[Statement]) -> None:
        if len(statements) == 1:
            self.query(*statements[0])
            return

        def work(connection: Connection) -> None:
            with connection.transaction(), connection.cursor() as cursor:
                for text, group in groupby(statements, key=itemgetter(0)):
                    cursor.executemany(_for_psycopg(text), [values for _, values in group])

        self.setup()
        self._database.run(work)


def _for_psycopg(statement: str) -> str:
    return statement.replace("?", "%s")


def _literal(vector: Vector) -> str:
    return "{" + sql.to_json(vector.tolist())[1:-1] + "}"


def _statement(write: Write, now: float) -> Statement:
    if write.packed is None:
        return _DELETE, sql.address(write.namespace, write.key)
    item = sql.item_parameters(write, now)
    if not write.vectors:
        return _PUT, (*item, *item[:2], now)
    return _PUT_WITH_VECTORS, (*item, *item[:2], now, ";".join(map(_literal, write.vectors)))
