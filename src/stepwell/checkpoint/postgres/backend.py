"""The storage primitives on PostgreSQL. Each is one statement, and safe to repeat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.json import encode

from stepwell.checkpoint import remote, sql
from stepwell.checkpoint.backend import (
    LEASE_SECONDS,
    Append,
    Backend,
    Claim,
    Query,
    Row,
    ThreadRow,
    new_epoch,
)
from stepwell.checkpoint.postgres.schema import COLUMNS, TABLES
from stepwell.checkpoint.postgres.view import VIEW
from stepwell.connections.postgres import PostgresDatabase
from stepwell.journal.records import FORMAT

_by_thread = attrgetter("thread_id")
_OWN = "number = (SELECT number FROM stepwell_threads WHERE thread_id = %(thread)s)"
_READ = f"""
    SELECT seq, ns, is_checkpoint, checksum, body FROM stepwell_records
    WHERE {_OWN} AND ns = %(ns)s {{}} AND seq BETWEEN %(low)s::bigint AND %(high)s::bigint
    ORDER BY seq {{}} LIMIT %(limit)s"""
_IN_SUBGRAPH = "AND ns != '' AND right(ns, 100) = right(%(ns)s, 100)"
_STEP = b"""
    WITH held AS (
        UPDATE stepwell_threads SET seq = $3
        WHERE thread_id = $1::text AND owner = $2::text AND seq = $3::bigint - 1 RETURNING number)
    INSERT INTO stepwell_records SELECT number, $3, $4::boolean, $5::bigint, $6::text, $7::bytea
    FROM held"""
_BINARY = [1] * 7
_DELETE = """
    WITH gone AS (
        DELETE FROM stepwell_threads WHERE thread_id = %s AND owner = %s RETURNING number),
    records AS (DELETE FROM stepwell_records WHERE number = (SELECT number FROM gone))
    SELECT 1 FROM gone"""
_PUT_SHAPE = """
    INSERT INTO stepwell_shapes VALUES (%s, %b) ON CONFLICT (key)
    DO UPDATE SET body = excluded.body WHERE stepwell_shapes.body != excluded.body"""


class PostgresBackend(Backend):
    blocking = True

    def __init__(self, database: PostgresDatabase) -> None:
        self._server = database

    @cached_property
    def _database(self) -> PostgresDatabase:
        self._server.create_tables("stepwell_journal", FORMAT, (*TABLES, *VIEW))
        return self._server

    def setup(self) -> None:
        _ = self._database

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        ordered = sorted(claims, key=_by_thread)
        query = f"SELECT {COLUMNS} FROM stepwell_claim(%s, %s)"
        rows = self._database.execute(query, (_json(ordered), LEASE_SECONDS))
        found = {claim.owner: ThreadRow(*row) for claim, row in zip(ordered, rows, strict=True)}
        return [found[claim.owner] for claim in claims]

    def renew(self, claims: Sequence[Claim]) -> None:
        given = _json(sorted(claims, key=_by_thread))
        self._database.execute("SELECT stepwell_renew(%s, %s)", (given, LEASE_SECONDS))

    def append(self, appends: Sequence[Append]) -> list[bool]:
        first = appends[0]
        if len(appends) == 1 == len(first.rows) and first.release is None:
            row = first.rows[0]
            values = (
                first.thread_id.encode(),
                first.owner.encode(),
                row.seq.to_bytes(8),
                row.is_checkpoint.to_bytes(1),
                row.checksum.to_bytes(8),
                row.ns.encode(),
                row.body,
            )
            result = self._database.shortcut(b"stepwell_step", _STEP, values, _BINARY)
            if result is not None and result.command_tuples:
                return [True]
        return self._append_all(appends)

    def _append_all(self, appends: Sequence[Append]) -> list[bool]:
        bodies = bytearray()
        items = [
            {
                "thread": append.thread_id,
                "owner": append.owner,
                "rows": _pack(append.rows, bodies),
                "release": append.release,
            }
            for append in sorted(appends, key=_by_thread)
        ]
        query = "SELECT stepwell_append(%s, %b)"
        refused = self._database.execute(query, (_json(items), bodies))[0][0]
        return [one.owner not in refused or remote.is_stored(self, one) for one in appends]

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        query = _READ.format(_IN_SUBGRAPH if ns else "", "DESC" if newest_first else "")
        given = {"thread": thread_id, "ns": ns, "low": low, "high": high, "limit": limit}
        rows = self._database.run(lambda c: c.execute(query, given, binary=True).fetchall())
        return [Row(*row) for row in rows]

    def thread(self, thread_id: str) -> ThreadRow | None:
        query = f"SELECT {COLUMNS} FROM stepwell_threads WHERE thread_id = %s"
        found = self._database.execute(query, (thread_id,))
        return ThreadRow(*found[0]) if found else None

    def threads(self, query: Query) -> list[ThreadRow]:
        tests, values = sql.conditions(query, "%s")
        if query.metadata:
            tests.append("metadata != '{}' AND metadata @> %s")
            values.append(_json(query.metadata))
        text = (
            f"SELECT {COLUMNS} FROM stepwell_threads WHERE {' AND '.join(tests)} "
            f"ORDER BY {sql.ORDER[query.order]} LIMIT {query.limit:d}"
        )
        # Which index is best depends on how common these very values are.
        rows = self._database.run(lambda c: c.execute(text, values, prepare=False).fetchall())
        return [ThreadRow(*row) for row in rows]

    def namespaces(self, thread_id: str) -> list[str]:
        query = f"SELECT DISTINCT ns FROM stepwell_records WHERE {_OWN} ORDER BY ns"
        return [row[0] for row in self._database.execute(query, {"thread": thread_id})]

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        bodies = bytearray()
        item = {
            "thread": claim.thread_id,
            "owner": claim.owner,
            "rows": _pack(rows, bodies),
            "epoch": new_epoch(),
            "sealed": sealed,
            "metadata": metadata,
        }
        query = "SELECT stepwell_rewrite(%s, %b)"
        return bool(self._database.execute(query, (_json(item), bodies))[0][0])

    def delete(self, claim: Claim) -> bool:
        held = claim.thread_id, claim.owner
        return remote.deleted(
            self, claim.thread_id, lambda: bool(self._database.execute(_DELETE, held))
        )

    def put_shape(self, key: str, body: bytes) -> None:
        self._database.execute(_PUT_SHAPE, (key, body))

    def shape(self, key: str) -> bytes | None:
        found = self._database.execute("SELECT body FROM stepwell_shapes WHERE key = %s", (key,))
        return found[0][0] if found else None

    def close(self) -> None:
        self._server.close()


def _json(value: object) -> str:
    return encode(value).decode()


def _pack(rows: Sequence[Row], bodies: bytearray) -> list[tuple[Any, ...]]:
    """Add the bodies to one buffer, and describe each row with its place there."""
    packed = []
    for row in rows:
        place = len(bodies) + 1, len(row.body)
        packed.append((row.seq, row.ns, row.is_checkpoint, row.checksum, *place))
        bodies += row.body
    return packed
