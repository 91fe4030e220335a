"""The SQL that compares vectors: by pgvector where it is installed, and by plain SQL elsewhere.

Vectors are stored in pgvector's type if it was there before the first of them, and otherwise as
`real[]`. Every statement casts, so it can be installed later with no migration.
"""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

import psycopg

from stepwell.connections.postgres import Connection, taking_turns
from stepwell.store.base import IndexConfig


class PostgresIndexConfig(IndexConfig, total=False):
    distance_type: Literal["cosine", "l2", "inner_product"]
    ann_index_config: dict[str, Any]
    """An approximate index: `kind` "hnsw" (`m`, `ef_construction`) or "ivfflat" (`nlist`), and
    `vector_type` "vector" or "halfvec". Without it, or with `kind` "flat", search is exact."""


class _Metric(NamedTuple):
    operator: str
    operator_class: str
    plain_sql: str
    score_at_zero: float


_METRICS = {
    "cosine": _Metric(
        "<=>", "cosine_ops", "1 - sum(a * b) / nullif(sqrt(sum(a * a) * sum(b * b)), 0)", 1
    ),
    "l2": _Metric("<->", "l2_ops", "sqrt(sum((a - b) * (a - b)))", 0),
    "inner_product": _Metric("<#>", "ip_ops", "-sum(a * b)", 0),
}
_INDEX_OPTIONS = {"m": "m", "ef_construction": "ef_construction", "nlist": "lists"}
_SCHEMA = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
_FREE_TO_RETYPE = """SELECT 1 FROM pg_attribute WHERE attrelid = 'stepwell_store_vectors'::regclass
    AND atttypid = 'real[]'::regtype AND NOT EXISTS (SELECT 1 FROM stepwell_store_vectors)"""
_UNAVAILABLE = (
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.FeatureNotSupported,
    psycopg.errors.UndefinedFile,
    psycopg.errors.ReadOnlySqlTransaction,
)


class Similarity:
    """`exact` and `approximate` are SQL for the distance from `embedding` to a parameter.

    `dims` is SQL for its length, or NULL where the distance checks that.
    """

    def __init__(self, config: PostgresIndexConfig) -> None:
        self._config = config
        self._ann = config.get("ann_index_config") or {"kind": "flat"}
        self._kind = _one_of("kind", self._ann.get("kind", "hnsw"), "hnsw", "ivfflat", "flat")
        self._type = _one_of(
            "vector_type", self._ann.get("vector_type", "vector"), "vector", "halfvec"
        )
        distance_type = _one_of("distance_type", config.get("distance_type", "cosine"), *_METRICS)
        self._metric = _METRICS[distance_type]
        if self._kind != "flat" and "dims" not in config:
            raise ValueError('An approximate index needs "dims", the length of the vectors.')
        self.approximate: str | None = None
        self.dims = "cardinality(embedding::real[])"
        self.exact = (
            f"(SELECT coalesce({self._metric.plain_sql}, 1) "
            "FROM unnest(embedding::real[]::float8[], (SELECT ?::real[]::float8[])) AS pair (a, b))"
        )

    def score(self, distance: float) -> float:
        return self._metric.score_at_zero - distance

    def set_up(self, connection: Connection) -> None:
        """Switch to pgvector if it is there or we may add it, and build the index asked for."""
        if not connection.execute(_SCHEMA).fetchall():
            with suppress(*_UNAVAILABLE), taking_turns(connection):
                connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        for (schema,) in connection.execute(_SCHEMA).fetchall():
            # Hosts often keep extensions in a schema that is not on the search path.
            operator = f"OPERATOR({schema}.{self._metric.operator})"
            # Outside a subquery, a prepared statement would parse the parameter for every row.
            distance = f"embedding::{schema}.vector {operator} (SELECT ?::real[]::{schema}.vector)"
            # The cosine of a zero vector is NaN there, and 0 in every other store.
            self.exact = f"coalesce(nullif({distance}, 'NaN'), 1)"
            self.dims = "NULL"  # pgvector itself refuses vectors of two lengths.
            # Converting an array takes longer than comparing it.
            if connection.execute(_FREE_TO_RETYPE).fetchall():
                with suppress(*_UNAVAILABLE), taking_turns(connection):
                    connection.execute(
                        f"ALTER TABLE stepwell_store_vectors ALTER embedding TYPE {schema}.vector"
                    )
            if self._kind != "flat":
                cast = f"::{schema}.{self._type}({int(self._config['dims'])})"
                self._build_index(connection, schema, cast)
                self.approximate = f"embedding{cast} {operator} (SELECT ?::real[]{cast})"

    def _build_index(self, connection: Connection, schema: str, cast: str) -> None:
        operators = f"{self._type}_{self._metric.operator_class}"
        name = f"stepwell_store_{self._kind}_{operators}_{int(self._config['dims'])}"
        exists = "SELECT 1 FROM pg_indexes WHERE schemaname = current_schema() AND indexname = %s"
        if connection.execute(exists, (name,)).fetchall():
            return
        options = ", ".join(
            f"{option} = {int(self._ann[key])}"
            for key, option in _INDEX_OPTIONS.items()
            if key in self._ann
        )
        with taking_turns(connection):
            connection.execute(
                f"CREATE INDEX IF NOT EXISTS {name} ON stepwell_store_vectors USING {self._kind} "
                f"((embedding{cast}) {schema}.{operators}) {options and f'WITH ({options})'}"
            )


def _one_of(name: str, given: str, *allowed: str) -> str:
    if given not in allowed:
        raise ValueError(f"The index's {name} must be one of {allowed}, not {given!r}.")
    return given
