"""A store in a SQLite file, which processes can share."""

import os
from typing import Any, Self

from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.core import AsyncUpkeep, Store
from stepwell.store.sql import Deserializer
from stepwell.store.sqlite.backend import SqliteBackend

__all__ = ["AsyncSqliteStore", "SqliteStore"]


class SqliteStore(Store):
    """`conn` is a path, a `sqlite3` connection or an `aiosqlite` connection."""

    def __init__(
        self,
        conn: Any,
        *,
        deserializer: Deserializer | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        super().__init__(SqliteBackend(conn, deserializer), index, ttl)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> Self:
        """Open the store at a path or ":memory:". Use `with` or `async with`, or neither."""
        return cls(conn_string, index=index, ttl=ttl)


class AsyncSqliteStore(AsyncUpkeep, SqliteStore):
    """A `SqliteStore` whose `setup` and TTL methods are awaited."""
