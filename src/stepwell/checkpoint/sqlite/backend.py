"""The storage primitives on SQLite."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any, TypeVar

from msgspec.json import decode, encode

from stepwell.checkpoint.backend import (
    LEASE_SECONDS,
    Append,
    Backend,
    Body,
    Claim,
    Query,
    Release,
    Row,
    ThreadRow,
    label,
    new_epoch,
)
from stepwell.checkpoint.sqlite.schema import TABLES
from stepwell.checkpoint.sqlite.search import search
from stepwell.checkpoint.sqlite.view import VIEW
from stepwell.connections.sqlite import SqliteDatabase
from stepwell.journal.records import FORMAT

T = TypeVar("T")
Executor = sqlite3.Cursor | sqlite3.Connection

_OWN_KEYS = "key BETWEEN number << 32 AND (number << 32) + 0xFFFFFFFF"
_SEQ = f"""coalesce(max(rewritten_at_seq,
    (SELECT max(key) & 0xFFFFFFFF FROM stepwell_records WHERE {_OWN_KEYS})), rewritten_at_seq)"""
_COLUMNS = f"""thread_id, epoch, {_SEQ}, sealed, status, owner, expires,
    graph, metadata, due, created_at, updated_at"""
_THREAD = f"SELECT {_COLUMNS} FROM stepwell_threads WHERE thread_id = ?"
_CLAIM = f"""
    INSERT INTO stepwell_threads (thread_id, epoch, owner, expires, created_at, updated_at)
    VALUES (?1, ?2, ?2, ?4 + {LEASE_SECONDS}, ?4, ?4)
    ON CONFLICT (thread_id) DO UPDATE
    SET owner = ?2, expires = excluded.expires, status = iif(owner = '', status, 'crashed')
    WHERE owner IN ('', ?3) OR expires < ?4"""
_HELD = "thread_id = ? AND owner = ?"
_INSERT = f"""
    INSERT INTO stepwell_records
    SELECT (number << 32) + ?, ?, ?, ?, ? FROM stepwell_threads WHERE {_HELD}"""
_LARGE_BYTES = 1_000_000
_LET_GO = f"UPDATE stepwell_threads SET owner = '', sealed = ? WHERE {_HELD}"
_RELEASE = f"""
    UPDATE stepwell_threads
    SET owner = '', sealed = ?, status = ?, graph = ?, due = ?, updated_at = ? WHERE {_HELD}"""
_DROP_IF_EMPTY = f"DELETE FROM stepwell_threads WHERE thread_id = ? AND status = '' AND {_SEQ} = 0"
_READ = """
    SELECT key & 0xFFFFFFFF, {} checksum, body FROM stepwell_records
    WHERE ns = ?2 {} {} AND key BETWEEN
        (SELECT (number << 32) + ?3 FROM stepwell_threads WHERE thread_id = ?1) AND
        (SELECT (number << 32) + ?4 FROM stepwell_threads WHERE thread_id = ?1)
    ORDER BY key {} LIMIT ?5"""

_WAL_PAGES = 256
"""A short log is soon reused, and syncing a file that does not grow is twice as quick."""
_STEPS_BEFORE_GROWING = 16
_CACHE_PAGES, _PAGE_ROWS = 24, 96
"""A thread is read once, in order. Fresh memory for that costs more than the reading itself."""


class SqliteBackend(Backend):
    blocking = True

    def __init__(self, database: SqliteDatabase) -> None:
        self._database, self._is_in_bulk, self._steps = database, False, 0
        database.create_tables("stepwell_journal", FORMAT, (*TABLES, VIEW))
        if database.path:
            database.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
            database.execute(f"PRAGMA cache_size = {_CACHE_PAGES}")

    def setup(self) -> None:
        """Opening the file has done it."""

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Sync and shrink the file once, when the block ends, and not after each thread.

        A power cut may undo the latest writes, each as a whole. So no run may use this saver.
        """
        execute, self._is_in_bulk = self._database.execute, True
        execute("PRAGMA synchronous = NORMAL")
        execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES * 64}")
        try:
            yield
        finally:
            self._is_in_bulk = False
            execute("PRAGMA synchronous = FULL")
            execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
        # Any write now syncs the log, and with it all that is there before.
        execute(f"PRAGMA user_version = {execute('PRAGMA user_version')[0][0]}")
        self._database.shrink()

    def _unsynced(self, work: Callable[[Executor], T]) -> T:
        """A transaction that a power cut may undo. That suits claims, whose owners it ends too."""
        database = self._database
        with database.lock:
            if switches := database.path and not self._is_in_bulk:
                database.connection.execute("PRAGMA synchronous = NORMAL")
            try:
                with database.transaction() as cursor:
                    return work(cursor)
            finally:
                if switches:
                    database.connection.execute("PRAGMA synchronous = FULL")

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        return self._unsynced(lambda cursor: [_claim(cursor, claim) for claim in claims])

    def renew(self, claims: Sequence[Claim]) -> None:
        self._unsynced(
            lambda cursor: cursor.executemany(
                f"UPDATE stepwell_threads SET expires = ? WHERE {_HELD}",
                [(time.time() + LEASE_SECONDS, claim.thread_id, claim.owner) for claim in claims],
            )
        )

    def append(self, appends: Sequence[Append]) -> list[bool]:
        database, first = self._database, appends[0]
        is_one_row = len(appends) == 1 == len(first.rows) and first.release is None
        if is_one_row and database.path and len(first.rows[0].body) < _LARGE_BYTES:
            with database.lock:
                self._steps += 1
                if self._steps == _STEPS_BEFORE_GROWING:
                    self._grow_log()
                return [_append(database.connection, first)]
        with database.transaction() as cursor:
            return [_append(cursor, append) for append in appends]

    def _grow_log(self) -> None:
        """To its full length at once, by a write that overflows the cache and is undone."""
        connection, size = self._database.connection, (_WAL_PAGES + 2 * _CACHE_PAGES) * 4096
        with suppress(sqlite3.OperationalError):
            connection.execute("BEGIN IMMEDIATE")
            try:
                filler = "INSERT INTO stepwell_records VALUES (0, '', 0, 0, zeroblob(?))"
                connection.execute(filler, (size,))
            finally:
                connection.rollback()

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        query = _READ.format("ns, kind > 0,", "", _indexed(ns), "DESC" if newest_first else "")
        return [*starmap(Row, self._database.execute(query, (thread_id, ns, low, high, limit)))]

    def checkpoints(self, thread_id: str, ns: str, low: int, high: int, idle: bool) -> list[Body]:
        kinds = "AND kind" if idle else "AND (kind = 1 OR kind AND key & 0xFFFFFFFF = ?4)"
        query = _READ.format("", kinds, _indexed(ns), "DESC")
        return self._database.execute(query, (thread_id, ns, low, high, _PAGE_ROWS))

    def thread(self, thread_id: str) -> ThreadRow | None:
        found = self._database.execute(_THREAD, (thread_id,))
        return _thread(found[0]) if found else None

    def threads(self, query: Query) -> list[ThreadRow]:
        return list(map(_thread, search(self._database, query, _COLUMNS)))

    def namespaces(self, thread_id: str) -> list[str]:
        query = f"""SELECT DISTINCT ns FROM stepwell_threads JOIN stepwell_records ON {_OWN_KEYS}
            WHERE thread_id = ?"""
        return [row[0] for row in self._database.execute(query, (thread_id,))]

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        with self._database.transaction() as cursor:
            found = cursor.execute(
                f"""UPDATE stepwell_threads SET epoch = ?, sealed = ?, rewritten_at_seq = {_SEQ},
                metadata = '{{}}' WHERE {_HELD} RETURNING number << 32""",
                (new_epoch(), sealed, claim.thread_id, claim.owner),
            ).fetchall()
            if not found:
                return False
            replaced = cursor.execute(
                "DELETE FROM stepwell_records WHERE key BETWEEN ?1 AND ?1 + 0xFFFFFFFF", found[0]
            ).rowcount
            _append(cursor, Append(claim.thread_id, claim.owner, list(rows)))
            cursor.execute("DELETE FROM stepwell_labels WHERE number = ? >> 32", found[0])
            _merge(cursor, claim.thread_id, metadata)
        if replaced and not self._is_in_bulk:
            self._database.shrink()
        return True

    def delete(self, claim: Claim) -> bool:
        with self._database.transaction() as cursor:
            held = claim.thread_id, claim.owner
            if not cursor.execute(f"DELETE FROM stepwell_threads WHERE {_HELD}", held).rowcount:
                return False
        if not self._is_in_bulk:
            self._database.shrink()
        return True

    def put_shape(self, key: str, body: bytes) -> None:
        # The log is synced in order, so this is on disk before any record that names it.
        put = "REPLACE INTO stepwell_shapes VALUES (?, ?)"
        self._unsynced(lambda cursor: cursor.execute(put, (key, body)))

    def shape(self, key: str) -> bytes | None:
        found = self._database.execute("SELECT body FROM stepwell_shapes WHERE key = ?", (key,))
        return found[0][0] if found else None

    def close(self) -> None:
        self._database.close()


def _indexed(ns: str) -> str:
    """SQLite uses a partial index only if the query repeats the index's condition."""
    return "AND ns != ''" if ns else ""


def _thread(found: Sequence[Any]) -> ThreadRow:
    thread = ThreadRow(*found)
    thread.lapsed = bool(thread.owner) and found[6] < time.time()
    thread.metadata = decode(found[8])
    return thread


def _claim(cursor: Executor, claim: Claim) -> ThreadRow:
    cursor.execute(_CLAIM, (claim.thread_id, claim.owner, claim.replaces, time.time()))
    return _thread(cursor.execute(_THREAD, (claim.thread_id,)).fetchone())


def _append(cursor: Executor, append: Append) -> bool:
    held = append.thread_id, append.owner
    for row in append.rows:
        values = (row.seq, row.ns, row.is_checkpoint + row.is_idle, row.checksum)
        if len(row.body) >= _LARGE_BYTES:
            if not _stream_in(cursor, held, values, row.body):
                return False
        elif not cursor.execute(_INSERT, (*values, row.body, *held)).rowcount:
            return False
    return append.release is None or _release(cursor, held, append.release)


def _stream_in(
    cursor: Executor, held: tuple[str, str], values: tuple[Any, ...], body: bytes
) -> bool:
    """Binding a large body would copy it twice. This must be called in a transaction."""
    found = cursor.execute(f"SELECT number << 32 FROM stepwell_threads WHERE {_HELD}", held)
    for (start,) in found.fetchall():
        key, room = (
            start + values[0],
            "INSERT INTO stepwell_records VALUES (?, ?, ?, ?, zeroblob(?))",
        )
        cursor.execute(room, (key, *values[1:], len(body)))
        with found.connection.blobopen("stepwell_records", "body", key) as blob:
            blob.write(body)
        return True
    return False


def _release(cursor: Executor, held: tuple[str, str], release: Release) -> bool:
    if release.status is None:
        cursor = cursor.execute(_LET_GO, (release.sealed, *held))
    else:
        values = (release.sealed, release.status, release.graph, release.due, time.time(), *held)
        cursor = cursor.execute(_RELEASE, values)
    if not cursor.rowcount:
        return False
    if release.metadata and release.status is not None:
        _merge(cursor, held[0], release.metadata)
    if not release.sealed:
        cursor.execute(_DROP_IF_EMPTY, held[:1])
    return True


def _merge(cursor: Executor, thread_id: str, metadata: Mapping[str, Any]) -> None:
    find = "SELECT number, updated_at, metadata FROM stepwell_threads WHERE thread_id = ?"
    number, updated_at, before = cursor.execute(find, (thread_id,)).fetchone()
    after = encode(decode(before) | metadata).decode()
    if after != before:
        cursor.execute("UPDATE stepwell_threads SET metadata = ? WHERE number = ?", (after, number))
        cursor.executemany(
            "REPLACE INTO stepwell_labels VALUES (?, ?, ?, ?)",
            [(number, name, label(name, value), updated_at) for name, value in metadata.items()],
        )
