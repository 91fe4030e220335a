"""Opening a store that exists, without writing to it or beside it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.rows import Keys
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.connections.formats import check_format
from stepwell.connections.retry import PATIENCE_SECONDS
from stepwell.connections.sqlite import Parameters, SqliteDatabase


def open_read_only(url: str, keys: Keys) -> BaseCheckpointSaver:
    scheme, separator, rest = url.partition("://")
    kind = scheme.lower().partition("+")[0] if separator else "sqlite"
    if kind == "sqlite":
        return SqliteSaver(_File(rest.removeprefix("/") if separator else url), encryption_key=keys)
    saver = open_saver(url, create=False, encryption_key=keys)
    if kind == "memory" or (not kind.startswith("postgres") and _is_empty_redis(kind, rest)):
        saver.close()
        raise FileNotFoundError(f"There is no Stepwell store at that {scheme}:// address.")
    return saver


def _is_empty_redis(kind: str, rest: str) -> bool:
    """A saver's first use would mark it as a store."""
    from stepwell.connections.redis import RedisDatabase

    with RedisDatabase(f"{kind.replace('valkey', 'redis')}://{rest}") as server:
        return not server.run(lambda client: client.exists("stepwell:journal:format"))


class _File(SqliteDatabase):
    """Even a read-only connection makes a log and its index beside a file that has none.

    A file with no log has no writer, so it is read as immutable for as long as it stays the same.
    """

    def __init__(self, path: str) -> None:
        self.path, self.lock = os.path.realpath(os.path.expanduser(path)), threading.RLock()
        self._borrowed = False
        if not os.path.isfile(self.path):
            raise FileNotFoundError(f"There is no SQLite file at {self.path}.")
        self._open(self._version())

    def _version(self) -> tuple[int, ...]:
        """While there is a log, SQLite itself sees what is written."""
        found = os.stat(self.path)
        has_log = os.path.exists(f"{self.path}-wal")
        return (found.st_ino,) if has_log else (found.st_ino, found.st_mtime_ns, found.st_size)

    def _open(self, version: tuple[int, ...]) -> None:
        uri = f"{Path(self.path).as_uri()}?mode=ro&immutable={int(len(version) > 1)}"
        self.connection = sqlite3.connect(
            uri, timeout=PATIENCE_SECONDS, uri=True, check_same_thread=False
        )
        self._opened_at = version

    def execute(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        with self.lock:
            while True:
                try:
                    rows = self.connection.execute(sql, parameters).fetchall()
                    if self._version() == self._opened_at:
                        return rows
                except sqlite3.DatabaseError:
                    if self._version() == self._opened_at:
                        raise
                self.connection.close()
                self._open(self._version())

    def create_tables(self, name: str, version: int, statements: Sequence[str]) -> None:
        try:
            [(found,)] = self.execute(f"SELECT version FROM {name}_format")
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{self.path} holds no Stepwell store: {error}.") from None
        check_format(name, found, version)
