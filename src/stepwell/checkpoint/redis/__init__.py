"""A saver on plain Redis or Valkey, which machines can share."""

from __future__ import annotations

from typing import Any, Self, TypedDict

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.redis.backend import RedisBackend
from stepwell.checkpoint.rows import Keys
from stepwell.connections.closing import Done
from stepwell.connections.redis import RedisDatabase

__all__ = ["AsyncRedisSaver", "RedisSaver", "TTLConfig"]


class TTLConfig(TypedDict, total=False):
    default_ttl: float | None
    """Minutes from a thread's last use until the whole of it is deleted."""
    refresh_on_read: bool


class RedisSaver(BaseCheckpointSaver):
    """Takes a URL or a redis-py client, sync or async. Its keys begin with `prefix`."""

    def __init__(
        self,
        redis_url: Any = None,
        *,
        redis_client: Any = None,
        connection_args: dict[str, Any] | None = None,
        ttl: TTLConfig | None = None,
        prefix: str = "stepwell:journal:",
        encryption_key: Keys = None,
    ) -> None:
        ttl = ttl or {}
        minutes = ttl.get("default_ttl")
        if ttl.keys() - TTLConfig.__annotations__ or not (minutes is None or minutes > 0):
            raise ValueError(
                f'ttl takes "default_ttl", in minutes above 0, and "refresh_on_read"; got {ttl}.'
            )
        source = redis_url if redis_client is None else redis_client
        database = RedisDatabase(source, connection_args)
        backend = RedisBackend(
            database, prefix, minutes and minutes * 60, ttl.get("refresh_on_read", False)
        )
        super().__init__(backend, encryption_key)

    @classmethod
    def from_conn_string(cls, redis_url: str | None = None, **options: Any) -> Self:
        """Use the result as it is, or in `with` or `async with`."""
        return cls(redis_url, **options)

    def asetup(self) -> Done[None]:
        return self.setup()


class AsyncRedisSaver(RedisSaver):
    """The same as `RedisSaver`, which serves both sync and async calls."""
