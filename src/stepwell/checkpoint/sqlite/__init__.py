"""A saver on a SQLite file, which several processes on one machine can share."""

from __future__ import annotations

from typing import Any, Self

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.sqlite.backend import SqliteBackend
from stepwell.connections.sqlite import SqliteDatabase


class SqliteSaver(BaseCheckpointSaver):
    """Takes a path, or a `sqlite3` or `aiosqlite` connection that tells which file is meant."""

    def __init__(self, conn: Any) -> None:
        database = SqliteDatabase(conn)
        self.conn = conn if hasattr(conn, "execute") else database.connection
        try:
            super().__init__(SqliteBackend(database))
        except BaseException:
            database.close()
            raise

    @classmethod
    def from_conn_string(cls, conn_string: Any) -> Self:
        """Open a file, or ":memory:". Use the result as it is, or in `with` or `async with`."""
        return cls(conn_string)
