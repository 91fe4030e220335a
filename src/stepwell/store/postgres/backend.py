"""The store's primitives on PostgreSQL. All the puts of a batch are one statement."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from stepwell.connections.postgres import Connection, PostgresDatabase
from stepwell.extras import needs_extra
from stepwell.store import sql
from stepwell.store.backend import Row, Scope
from stepwell.store.postgres.similarity import PostgresIndexConfig, Similarity
from stepwell.store.vectors import Vector, check_length, to_numbers

with needs_extra("postgres"):
    from psycopg.errors import ProgramLimitExceeded

_ROOT = f"left(split_part(namespace, chr(1), 1), {sql.ROOT_LENGTH})"
_TABLES = (
    # The value is text because jsonb reorders keys, rewrites numbers and refuses NUL.
    """CREATE TABLE stepwell_store (
        namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
        created_at float8 NOT NULL, updated_at float8 NOT NULL, ttl float8, expires_at float8,
        has_vectors boolean NOT NULL, facets jsonb NOT NULL, value text NOT NULL,
        PRIMARY KEY (namespace, key))""",
    sql.EXPIRY_INDEX,
    "CREATE INDEX stepwell_store_order ON stepwell_store (namespace, updated_at DESC, key)",
    f"""CREATE INDEX stepwell_store_root
        ON stepwell_store ({_ROOT}, updated_at DESC, namespace, key)""",
    """CREATE TABLE stepwell_store_vectors (
        namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
        position integer NOT NULL, embedding real[] NOT NULL,
        PRIMARY KEY (namespace, key, position),
        FOREIGN KEY (namespace, key) REFERENCES stepwell_store ON DELETE CASCADE)""",
    # Vectors do not compress, and trying is slow.
    "ALTER TABLE stepwell_store_vectors ALTER embedding SET STORAGE EXTERNAL",
    # A trigger looks afresh once it has the row's lock. A DELETE in the writing statement would
    # miss the vectors of a racing write that it had to wait for.
    """CREATE OR REPLACE FUNCTION stepwell_store_drop_vectors() RETURNS trigger
        LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
        DELETE FROM stepwell_store_vectors WHERE namespace = OLD.namespace AND key = OLD.key;
        RETURN NEW; END $$""",
    """CREATE TRIGGER stepwell_store_replaced BEFORE UPDATE OF value ON stepwell_store
        FOR EACH ROW WHEN (OLD.has_vectors) EXECUTE FUNCTION stepwell_store_drop_vectors()""",
)
_VECTORS = "stepwell_store JOIN stepwell_store_vectors USING (namespace, key)"
# Rows travel as one JSON array, which is far quicker than adapting each parameter.
_PUT = f"""INSERT INTO stepwell_store ({sql.COLUMNS}, expires_at, facets, has_vectors)
    SELECT r ->> 0, r ->> 1, r ->> 2, now, now, (r ->> 3)::float8, now + (r ->> 3)::float8, r -> 4,
        (r -> 5)::boolean
    FROM jsonb_array_elements(?::jsonb) AS r, CAST(? AS float8) AS now
    {sql.OR_UPDATE}, has_vectors = excluded.has_vectors"""
# Counting the items makes them, and so the trigger, go before the new vectors.
_PUT_WITH_VECTORS = f"""WITH items AS ({_PUT} RETURNING 1) INSERT INTO stepwell_store_vectors
    SELECT r ->> 0, r ->> 1, (r -> 2)::integer, (r ->> 3)::real[]
    FROM jsonb_array_elements(?::jsonb) AS r WHERE (SELECT count(*) FROM items) > 0"""
_PUTS_AT_ONCE = 500
# Each step reads a few entries of the index, and the next starts past the last one's namespace.
# DISTINCT would read every item, and a step for each namespace is slow where they are small.
_DISTINCT = """WITH RECURSIVE steps (names, start) AS (
        SELECT '{{}}'::text[] COLLATE "C", ?::text COLLATE "C" UNION ALL
        SELECT step.names, step.names[cardinality(step.names)] || chr(1) FROM steps, LATERAL (
            SELECT ARRAY(SELECT DISTINCT namespace FROM (
                SELECT namespace FROM stepwell_store WHERE namespace >= start {} ORDER BY 1 LIMIT 50
            ) AS entries ORDER BY 1) AS names OFFSET 0
        ) AS step WHERE start IS NOT NULL AND (start < ?) IS NOT FALSE)
    SELECT string_agg(name, '.') FROM (
        SELECT unnest(names) AS name FROM steps LIMIT (SELECT ?::bigint)
    ) AS found WHERE (name < ?) IS NOT FALSE"""
_DELETE = f"DELETE FROM stepwell_store WHERE {sql.ONE_ITEM}"
_SEARCH_WIDTH = """SELECT set_config('hnsw.ef_search', %s, true),
    set_config('ivfflat.probes', '10', true)"""

Statement = tuple[str, Sequence[Any]]


class PostgresBackend(sql.SqlBackend):
    order = "updated_at DESC, namespace, key"
    root = _ROOT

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

    def setup(self) -> None:
        if not self._ready:
            self._database.create_tables("stepwell_store", sql.FORMAT, _TABLES)
            if self._indexed:
                self._database.run(self._similarity.set_up)
            self._ready = True

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        self.setup()
        return self._database.execute_often(_for_psycopg(sql), parameters)

    def change(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._commit([(sql, row) for row in rows])

    def distinct(self, start: str, end: str, alive_at: float, count: int) -> str | None:
        statement = _DISTINCT.format(f"AND {sql.ALIVE}" if alive_at else "")
        times, bound = [alive_at] if alive_at else [], end or None
        joined: str | None = self.query(statement, [start, *times, bound, count, bound])[0][0]
        return joined

    def excluded(self, name: str, operator: str, operand: Any) -> sql.Clause:
        if operator == "<>" and type(operand) is not float:
            return "facets ->> ?::text <> ?", [name, str(operand)]
        same_type = "jsonb_typeof(facets -> ?::text) = "
        if type(operand) is str:
            test = f"""(facets ->> ?::text) COLLATE "C" {operator} ? AND {same_type}'string'"""
            return test, [name, operand, name]
        test = f"facets -> ?::text {operator} ?::jsonb AND {same_type}'number'"
        return test, [name, sql.to_json(operand), name]

    def write(self, writes: Iterable[sql.Write], now: float) -> None:
        # Taking the row locks in one order makes deadlocks between batches rare.
        ordered = sorted(writes, key=attrgetter("namespace", "key"))
        puts = [write for write in ordered if write.value is not None]
        starts = range(0, len(puts), _PUTS_AT_ONCE)
        statements = [_put(puts[start : start + _PUTS_AT_ONCE], now) for start in starts]
        statements += [(_DELETE, (w.namespace, w.key)) for w in ordered if w.value is None]
        try:
            self._commit(statements)
        except ProgramLimitExceeded as error:
            raise ValueError(
                f"PostgreSQL cannot store this item: {error.diag.message_primary}. Keep a "
                "namespace and key under 2,400 bytes together, and a vector under 16,000 numbers."
            ) from error

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        self.setup()
        where, parameters = self.where(scope)
        numbers = to_numbers(query, self.precision)
        similarity, literal = self._similarity, _literal(numbers)
        # A prefix alone can be tested without visiting each vector's item.
        source = _VECTORS if scope.filter or scope.alive_at else "stepwell_store_vectors"

        def select(distance: str, order: str) -> str:
            # The OFFSET keeps the planner from reading all items to join these few.
            return f"""SELECT item.*, dims, distance FROM (
                    SELECT namespace, key, {similarity.dims} AS dims, {distance} AS distance
                    FROM {source} WHERE {where} ORDER BY {order} LIMIT ?
                ) AS best, LATERAL (
                    SELECT {sql.COLUMNS} FROM stepwell_store
                    WHERE namespace = best.namespace AND key = best.key OFFSET 0
                ) AS item ORDER BY distance, best.namespace, best.key"""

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
            check_length(record[-2] or len(numbers), len(numbers))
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
        self.setup()
        if len(statements) == 1:
            self.query(*statements[0])
            return

        def work(connection: Connection) -> None:
            with connection.transaction(), connection.cursor() as cursor:
                for text, group in groupby(statements, key=itemgetter(0)):
                    cursor.executemany(_for_psycopg(text), [values for _, values in group])

        self._database.run(work)


@lru_cache(maxsize=256)
def _for_psycopg(statement: str) -> str:
    return statement.replace("?", "%s")


def _literal(numbers: Sequence[float]) -> str:
    return "{" + sql.to_json(numbers)[1:-1] + "}"


def _put(writes: Sequence[sql.Write], now: float) -> Statement:
    items = [(w.namespace, w.key, w.value, w.ttl, w.facets, bool(w.vectors)) for w in writes]
    vectors = [
        (
            write.namespace,
            write.key,
            position,
            _literal(to_numbers(vector, PostgresBackend.precision)),
        )
        for write in writes
        for position, vector in enumerate(write.vectors)
    ]
    if not vectors:
        return _PUT, (sql.to_json(items), now)
    return _PUT_WITH_VECTORS, (sql.to_json(items), now, sql.to_json(vectors))
