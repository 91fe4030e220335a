"""A store on PostgreSQL, which machines can share."""

from typing import Any, Self, TypedDict

from stepwell.connections.postgres import PostgresDatabase
from stepwell.store.base import TTLConfig
from stepwell.store.core import AsyncUpkeep, Store
from stepwell.store.postgres.backend import PostgresBackend
from stepwell.store.postgres.similarity import PostgresIndexConfig
from stepwell.store.sql import Deserializer

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresIndexConfig", "PostgresStore"]


class PoolConfig(TypedDict, total=False):
    """Connections open as needed, up to `max_size`. `kwargs` go to `psycopg.connect`."""

    min_size: int
    max_size: int | None
    kwargs: dict[str, Any]


class PostgresStore(Store):
    """`conn` is a URL, a psycopg connection or a psycopg pool, sync or async.

    LangGraph's `pipe` and `pipeline` are accepted but not needed: a batch travels at once anyway.
    """

    def __init__(
        self,
        conn: Any,
        *,
        pipe: object = None,
        deserializer: Deserializer | None = None,
        index: PostgresIndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        database = conn if isinstance(conn, PostgresDatabase) else PostgresDatabase(conn)
        super().__init__(PostgresBackend(database, deserializer, index), index, ttl)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: PostgresIndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> Self:
        """Open the store at a URL. Use `with` or `async with`, or neither."""
        pool = pool_config or {}
        size = pool.get("max_size") or max(pool.get("min_size", 0), 10)
        database = PostgresDatabase(conn_string, max_size=size, options=pool.get("kwargs"))
        return cls(database, index=index, ttl=ttl)


class AsyncPostgresStore(AsyncUpkeep, PostgresStore):
    """A `PostgresStore` whose `setup` and TTL methods are awaited."""
