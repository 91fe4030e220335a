"""Running commands on Redis or Valkey from any thread, through lost connections."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from stepwell.connections.closing import Closing
from stepwell.connections.retry import PATIENCE_SECONDS, retrying
from stepwell.extras import needs_extra

with needs_extra("redis"):
    import redis
    import redis.asyncio

T = TypeVar("T")

_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 10, "socket_timeout": 30}
# Where the server is and how to log in. The other settings hold objects tied to their pool.
_CARRIED_OVER = {"host", "port", "db", "username", "password", "credential_provider", "client_name"}


class RedisDatabase(Closing):
    """A server named by a URL or a redis-py client, sync or async.

    `client` is a sync client that replies in bytes: the caller's own if it is one, and otherwise
    ours, with the same address, login and TLS settings.
    """

    def __init__(self, source: Any, options: Mapping[str, Any] | None = None) -> None:
        self.client: redis.Redis = _client(source, options or {})
        self._borrowed = self.client is source
        self._reached = False

    def run(self, work: Callable[[redis.Redis], T], patience: float = PATIENCE_SECONDS) -> T:
        """Call `work`, and again if the connection is lost, perhaps after the server obeyed."""
        try:
            result = retrying(lambda: work(self.client), self._may_pass, patience)
        except (redis.ConnectionError, redis.TimeoutError):
            # One call has waited out the outage. Those queued behind it need not do so again.
            self._reached = False
            raise
        self._reached = True
        return result

    def _may_pass(self, error: Exception) -> bool:
        if isinstance(error, redis.BusyLoadingError):
            return True
        # A server that we never reached is more likely a wrong URL than an outage.
        if not self._reached or isinstance(error, redis.AuthenticationError):
            return False
        return isinstance(error, redis.ConnectionError | redis.TimeoutError)

    def close(self) -> None:
        if not self._borrowed:
            self.client.close()


def _client(source: Any, options: Mapping[str, Any]) -> redis.Redis:
    if isinstance(source, str):
        source = redis.Redis.from_url(source, **{**_TIMEOUTS, **options})
    if not isinstance(source, redis.Redis | redis.asyncio.Redis):
        raise TypeError(
            "Expected a Redis URL, a redis.Redis or a redis.asyncio.Redis, "
            f"but got {type(source).__name__}."
        )
    pool = source.connection_pool
    given = pool.connection_kwargs
    if isinstance(source, redis.Redis) and not given.get("decode_responses"):
        return source
    if hasattr(pool, "sentinel_manager"):
        raise TypeError("With Sentinel, pass a sync client made with decode_responses=False.")
    accepted = inspect.signature(redis.Redis.__init__).parameters
    settings = {
        name: value
        for name, value in given.items()
        if name in _CARRIED_OVER or (name.startswith("ssl_") and name in accepted)
    }
    tls = issubclass(pool.connection_class, redis.SSLConnection | redis.asyncio.SSLConnection)
    return redis.Redis(**settings, **_TIMEOUTS, ssl=tls, unix_socket_path=given.get("path"))
