"""A cache on Redis or Valkey, which machines can share."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from stepwell.cache.base import BaseCache, FullKey, Namespace
from stepwell.cache.encoding import FORMAT, checked, namespace_text
from stepwell.connections.redis import RedisDatabase
from stepwell.extras import needs_extra

with needs_extra("redis"):
    from redis import RedisError

logger = logging.getLogger(__name__)

# A run can do without its cache, so it does not wait out an outage.
_PATIENCE_SECONDS = 0.2


class RedisCache(BaseCache[bytes]):
    """Holds values under keys that begin with `prefix`. `redis` is a client or a URL.

    While the server fails, reads miss and writes are dropped, each with a logged warning.
    `clear` raises instead, since its caller relies on the entries being gone.
    """

    def __init__(self, redis: Any, *, prefix: str = "stepwell:cache:") -> None:
        self.prefix = prefix
        self._database = RedisDatabase(redis)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        names = [self._name(*key) for key in keys]
        if len(names) == 1:
            values = [self._try([("GET", *names)], keys=names)]
        else:
            values = self._try([("MGET", *names)], keys=names) if names else []
        found = zip(keys, values or (), strict=False)
        return {key: value for key, value in found if value is not None}

    def set(self, pairs: Mapping[FullKey, tuple[bytes, float | None]]) -> None:
        commands: list[tuple[Any, ...]] = []
        for key, (value, ttl) in pairs.items():
            if ttl is not None and ttl <= 0:
                commands.append(("DEL", self._name(*key)))
            else:
                expiry = () if ttl is None else ("PX", math.ceil(ttl * 1000))
                commands.append(("SET", self._name(*key), checked(value), *expiry))
        self._try(commands)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        starts = [f"{self.prefix}{FORMAT}:["]
        if namespaces is not None:
            starts = [self._name(tuple(namespace), "") for namespace in namespaces]
        for start in starts:
            self._database.run(partial(_delete_starting_with, start))

    def close(self) -> None:
        self._database.close()

    def _name(self, namespace: Namespace, key: str) -> str:
        # With the format in the name, releases that differ never read each other's entries.
        return f"{self.prefix}{FORMAT}:{namespace_text(namespace)}{key}"

    def _try(self, commands: Sequence[tuple[Any, ...]], **options: Any) -> Any:
        def work(client: Any) -> Any:
            # For one command, a pipeline only adds work.
            if len(commands) == 1:
                return client.execute_command(*commands[0], **options)
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()

        try:
            return self._database.run(work, _PATIENCE_SECONDS)
        except RedisError as error:
            logger.warning("Going on without the Redis cache: %s", error)
            return None


def _delete_starting_with(start: str, client: Any) -> None:
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", start) + "*"
    cursor = None
    while cursor != 0:
        cursor, names = client.scan(cursor or 0, match=pattern, count=1000)
        if names:
            client.unlink(*names)
