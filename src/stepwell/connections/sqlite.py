"""One thread-safe, autocommitting connection to a SQLite database."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from stepwell.connections.closing import Closing
from stepwell.connections.formats import check_format
from stepwell.connections.retry import PATIENCE_SECONDS, retrying

Parameters = Sequence[Any] | Mapping[str, Any]

# Writers wait while we wait for readers, so we do not wait for long.
_READER_SECONDS = 2


class SqliteDatabase(Closing):
    """A database named by a path, a `file:` URI, a `sqlite3` or an `aiosqlite` connection.

    A connection only tells which file is meant. We open our own to it, in WAL mode with every
    commit synced, so the caller's transaction and settings are never touched. An in-memory
    database has no file: its `sqlite3` connection is used as given if other threads may use it,
    and otherwise a fresh in-memory database stands in for it.

    Hold `lock` to use `connection` directly. `path` is empty for a database in memory.
    """

    def __init__(self, source: Any) -> None:
        self.lock = threading.RLock()
        target = _target(source)
        self._borrowed = not target and isinstance(source, sqlite3.Connection) and _shared(source)
        self.connection: sqlite3.Connection = source if self._borrowed else _open(target)
        self.path = _file_of(self.connection)

    def execute(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Run one statement and return its rows. Outside `transaction` it commits at once."""
        with self.lock:
            if not self._borrowed:
                return self.connection.execute(sql, parameters).fetchall()
            with self.transaction() as cursor:
                return cursor.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Cursor]:
        """Hold the write lock, and commit all of the block's statements or none."""
        with self.lock:
            cursor = _cursor(self.connection)
            # A savepoint leaves the fate of an enclosing transaction to its owner.
            nested = self.connection.in_transaction
            cursor.execute("SAVEPOINT stepwell" if nested else "BEGIN IMMEDIATE")
            try:
                yield cursor
                cursor.execute("RELEASE stepwell" if nested else "COMMIT")
            except BaseException:
                # Some errors, a full disk among them, have already rolled everything back.
                if self.connection.in_transaction:
                    cursor.execute("ROLLBACK TO stepwell" if nested else "ROLLBACK")
                    if nested:
                        cursor.execute("RELEASE stepwell")
                raise

    def create_tables(self, name: str, version: int, statements: Sequence[str]) -> None:
        """Run `statements` once for the file, noting their format in the table `<name>_format`."""
        table = f"{name}_format"
        exists = "SELECT 1 FROM sqlite_master WHERE name = ?"
        # Asking first spares the write lock, which another connection may hold for long.
        if not self.execute(exists, (table,)):
            with self.transaction() as cursor:
                if not cursor.execute(exists, (table,)).fetchall():
                    for statement in statements:
                        cursor.execute(statement)
                    cursor.execute(f"CREATE TABLE {table} AS SELECT {version} AS version")
        check_format(name, self.execute(f"SELECT version FROM {table}")[0][0], version)

    def shrink(self) -> None:
        """Give free pages back and empty the log, as far as that needs no waiting for readers."""
        if self.path:
            with self.lock:
                # Unlike `execute`, this steps the statement to its end, a page at each step.
                self.connection.executescript("PRAGMA incremental_vacuum")
                self._empty_log(0)

    def vacuum(self) -> bool:
        """Rebuild the file. False if a reader keeps its old content alive.

        Deleted rows are zeroed, but a page that a row has once been moved from may keep a copy.
        """
        if not self.path:
            return True
        with self.lock:
            self.execute("VACUUM")
            return self._empty_log(_READER_SECONDS)

    def _empty_log(self, seconds: float) -> bool:
        self.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")

    def close(self) -> None:
        if not self._borrowed:
            with self.lock:
                self.connection.close()


def _target(source: Any) -> str:
    """What to pass to `sqlite3.connect` to reach the same database; empty if there is nothing."""
    if isinstance(source, str | os.PathLike):
        return os.path.expanduser(os.fsdecode(source))
    if isinstance(source, sqlite3.Connection):
        return _file_of(source)
    if hasattr(source, "_connector"):
        # aiosqlite answers only through its event loop, which a constructor cannot wait for, and
        # may not be started yet. Its recipe for connecting works from anywhere.
        twin = source._connector()
        try:
            return _file_of(twin)
        finally:
            twin.close()
    raise TypeError(
        "Expected the path of a SQLite file, a sqlite3 connection or an aiosqlite connection, "
        f"but got {type(source).__name__}."
    )


def _cursor(connection: sqlite3.Connection) -> sqlite3.Cursor:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor


def _file_of(connection: sqlite3.Connection) -> str:
    return os.fsdecode(_cursor(connection).execute("PRAGMA database_list").fetchall()[0][2])


def _shared(connection: sqlite3.Connection) -> bool:
    """Whether it was opened with `check_same_thread=False`, which only trying can tell."""
    allowed = threading.Event()

    def attempt() -> None:
        try:
            connection.cursor()
        except sqlite3.ProgrammingError:
            return
        allowed.set()

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return allowed.is_set()


def _open(target: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(
            target or ":memory:",
            timeout=PATIENCE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=target.startswith("file:"),
        )
        # This holds for a new file only, and lets it shrink when rows are deleted.
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
        # Changing the journal mode ignores the busy timeout when processes race to do it.
        retrying(lambda: connection.execute("PRAGMA journal_mode=WAL").fetchall(), _is_busy)
    except sqlite3.DatabaseError as error:
        raise type(error)(
            f"Cannot use {target!r} as a SQLite database: {error}. Check that its folder exists "
            "and is writable, and that no other connection holds a transaction open on it."
        ) from error
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")
    return connection


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
