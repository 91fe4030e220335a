"""A saver on a SQLite file, which several processes on one machine can share."""

from __future__ import annotations

from typing import Any, Self

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.rows import Keys
from stepwell.checkpoint.sqlite.backend import SqliteBackend
from stepwell.connections.sqlite import SqliteDatabase
from stepwell.errors import StorageError


class SqliteSaver(BaseCheckpointSaver):
    """Takes a path, or a `sqlite3` or `aiosqlite` connection that tells which file is meant."""

    def __init__(self, conn: Any, *, encryption_key: Keys = None) -> None:
        database = self.database = (
            conn if isinstance(conn, SqliteDatabase) else SqliteDatabase(conn)
        )
        self.conn = conn if hasattr(conn, "execute") else database.connection
        try:
            super().__init__(SqliteBackend(database), encryption_key)
        except BaseException:
            database.close()
            raise

    @classmethod
    def from_conn_string(cls, conn_string: Any, *, encryption_key: Keys = None) -> Self:
        """Open a file, or ":memory:". Use the result as it is, or in `with` or `async with`."""
        return cls(conn_string, encryption_key=encryption_key)

    def vacuum(self) -> None:
        """Rebuild the file, so that no byte of anything deleted stays in it or in its log.

        Writers wait meanwhile. `erase_field` and `reencrypt` end with this.
        """
        if not self.database.vacuum():
            raise StorageError(
                f"Another connection is reading {self.database.path}, so the bytes of what was "
                "removed are still on disk. Call vacuum() when that reader has finished."
            )

    def _erased(self) -> None:
        self.vacuum()
