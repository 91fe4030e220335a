"""The storage primitives on SQLite.

A record's key is its thread's number times 2**32 plus its seq. A thread's records so lie together
in the table's own tree, and a step writes to no index.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stepwell.checkpoint.backend import LEASE_SECONDS, Append, Claim, Row, ThreadRow
from stepwell.connections.sqlite import SqliteDatabase
from stepwell.journal.records import FORMAT

_SCHEMA = (
    """CREATE TABLE stepwell_threads (
        number INTEGER PRIMARY KEY,
        thread_id TEXT NOT NULL UNIQUE,
        epoch TEXT NOT NULL,
        sealed INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT '',
        graph TEXT NOT NULL DEFAULT '',
        owner TEXT NOT NULL,
        expires REAL NOT NULL)""",
    """CREATE TABLE stepwell_records (
        key INTEGER PRIMARY KEY,
        ns TEXT NOT NULL,
        is_checkpoint INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX stepwell_records_ns ON stepwell_records (ns, key) WHERE ns != ''",
)
_OWN_KEYS = "key BETWEEN number << 32 AND (number << 32) + 0xFFFFFFFF"
_THREAD = f"""
    SELECT thread_id, epoch,
        coalesce((SELECT max(key) & 0xFFFFFFFF FROM stepwell_records WHERE {_OWN_KEYS}), 0),
        sealed, status, owner, owner != '' AND expires < ?
    FROM stepwell_threads WHERE thread_id = ?"""
_CLAIM = """
    INSERT INTO stepwell_threads (thread_id, epoch, owner, expires)
    VALUES (:thread, :owner, :owner, :now + :lease)
    ON CONFLICT (thread_id) DO UPDATE
    SET owner = :owner, expires = :now + :lease, status = iif(owner = '', status, 'crashed')
    WHERE owner IN ('', :replaces) OR expires < :now"""
_HELD = "thread_id = ? AND owner = ?"
_INSERT = f"""
    INSERT INTO stepwell_records
    SELECT (number << 32) + ?, ?, ?, ?, ? FROM stepwell_threads WHERE {_HELD}"""
_RELEASE = f"""
    UPDATE stepwell_threads
    SET owner = '', sealed = ?1, status = coalesce(?2, status), graph = iif(?2 IS NULL, graph, ?3)
    WHERE {_HELD}"""
_DROP_IF_EMPTY = f"""
    DELETE FROM stepwell_threads WHERE thread_id = ? AND status = ''
    AND NOT EXISTS (SELECT 1 FROM stepwell_records WHERE {_OWN_KEYS})"""
_READ = """
    SELECT key & 0xFFFFFFFF, ns, is_checkpoint, checksum, body FROM stepwell_records
    WHERE ns = ?2 {} AND key BETWEEN
        (SELECT (number << 32) + ?3 FROM stepwell_threads WHERE thread_id = ?1) AND
        (SELECT (number << 32) + ?4 FROM stepwell_threads WHERE thread_id = ?1)
    ORDER BY key {} LIMIT ?5"""

_WAL_PAGES = 128
"""A short log is soon reused, and syncing a file that does not grow is a third quicker."""


class SqliteBackend:
    blocking = True

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        database.create_tables("stepwell_journal", FORMAT, _SCHEMA)
        if database.path:
            database.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")

    @contextmanager
    def _unsynced(self) -> Iterator[sqlite3.Cursor]:
        """A transaction that a power cut may undo. That suits claims, whose owners it ends too."""
        database = self._database
        with database.lock:
            if database.path:
                database.execute("PRAGMA synchronous = NORMAL")
            try:
                with database.transaction() as cursor:
                    yield cursor
            finally:
                if database.path:
                    database.execute("PRAGMA synchronous = FULL")

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        threads = []
        with self._unsynced() as cursor:
            now = time.time()
            for claim in claims:
                names = {
                    "thread": claim.thread_id,
                    "owner": claim.owner,
                    "replaces": claim.replaces,
                }
                cursor.execute(_CLAIM, {**names, "now": now, "lease": LEASE_SECONDS})
                threads.append(
                    ThreadRow(*cursor.execute(_THREAD, (now, claim.thread_id)).fetchone())
                )
        return threads

    def renew(self, claims: Sequence[Claim]) -> None:
        with self._unsynced() as cursor:
            cursor.executemany(
                f"UPDATE stepwell_threads SET expires = ? WHERE {_HELD}",
                [(time.time() + LEASE_SECONDS, claim.thread_id, claim.owner) for claim in claims],
            )

    def append(self, appends: Sequence[Append]) -> list[bool]:
        database, first = self._database, appends[0]
        if len(appends) == 1 == len(first.rows) and first.release is None and database.path:
            with database.lock:
                return [_append(database.connection, first)]
        has_rows = any(append.rows for append in appends)
        with database.transaction() if has_rows else self._unsynced() as cursor:
            return [_append(cursor, append) for append in appends]

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        # SQLite uses a partial index only if the query repeats the index's condition.
        query = _READ.format("AND ns != ''" if ns else "", "DESC" if newest_first else "")
        return [
            Row(*row) for row in self._database.execute(query, (thread_id, ns, low, high, limit))
        ]

    def thread(self, thread_id: str) -> ThreadRow | None:
        found = self._database.execute(_THREAD, (time.time(), thread_id))
        return ThreadRow(*found[0]) if found else None

    def thread_ids(self) -> list[str]:
        return [row[0] for row in self._database.execute("SELECT thread_id FROM stepwell_threads")]

    def namespaces(self, thread_id: str) -> list[str]:
        query = f"""SELECT DISTINCT ns FROM stepwell_threads JOIN stepwell_records ON {_OWN_KEYS}
            WHERE thread_id = ?"""
        return [row[0] for row in self._database.execute(query, (thread_id,))]

    def delete(self, claim: Claim) -> bool:
        with self._database.transaction() as cursor:
            found = cursor.execute(
                f"DELETE FROM stepwell_threads WHERE {_HELD} RETURNING number << 32",
                (claim.thread_id, claim.owner),
            ).fetchall()
            for key in found:
                cursor.execute(
                    "DELETE FROM stepwell_records WHERE key BETWEEN ?1 AND ?1 + 0xFFFFFFFF", key
                )
        return bool(found)

    def close(self) -> None:
        self._database.close()


def _append(cursor: sqlite3.Cursor | sqlite3.Connection, append: Append) -> bool:
    held = append.thread_id, append.owner
    for row in append.rows:
        values = (row.seq, row.ns, row.is_checkpoint, row.checksum, row.body, *held)
        if not cursor.execute(_INSERT, values).rowcount:
            return False
    if release := append.release:
        values = (release.sealed, release.status, release.graph, *held)  # type: ignore[assignment]
        if not cursor.execute(_RELEASE, values).rowcount:
            return False
        if not release.sealed:
            cursor.execute(_DROP_IF_EMPTY, (append.thread_id,))
    return True
