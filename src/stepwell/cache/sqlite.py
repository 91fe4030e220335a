"""A cache in a SQLite file, which processes can share."""

import os
import time
from collections.abc import Mapping, Sequence

from stepwell.cache.base import BaseCache, FullKey, Namespace
from stepwell.cache.encoding import FORMAT, checked, namespace_text
from stepwell.connections.sqlite import SqliteDatabase

_TABLES = (
    """CREATE TABLE stepwell_cache (
        namespace TEXT NOT NULL, key TEXT NOT NULL, expires_at REAL, value BLOB NOT NULL,
        PRIMARY KEY (namespace, key))""",
    "CREATE INDEX stepwell_cache_expiry ON stepwell_cache (expires_at) WHERE expires_at NOT NULL",
)
_GET = """SELECT value FROM stepwell_cache
    WHERE namespace = ? AND key = ? AND (expires_at IS NULL OR expires_at > ?)"""


class SqliteCache(BaseCache[bytes]):
    """Holds values in the file at `path`. Each write also deletes the entries that expired."""

    def __init__(self, *, path: str | os.PathLike[str]) -> None:
        self._database = SqliteDatabase(path)
        self._database.create_tables("stepwell_cache", FORMAT, _TABLES)
        # A power cut can then cost the latest entries, which are only computed again.
        self._database.execute("PRAGMA synchronous=NORMAL")

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        now = time.time()
        return {
            (namespace, key): value
            for namespace, key in keys
            for (value,) in self._database.execute(_GET, (namespace_text(namespace), key, now))
        }

    def set(self, pairs: Mapping[FullKey, tuple[bytes, float | None]]) -> None:
        now = time.time()
        rows = [
            (namespace_text(namespace), key, None if ttl is None else now + ttl, checked(value))
            for (namespace, key), (value, ttl) in pairs.items()
        ]
        with self._database.transaction() as cursor:
            cursor.executemany("INSERT OR REPLACE INTO stepwell_cache VALUES (?, ?, ?, ?)", rows)
            cursor.execute("DELETE FROM stepwell_cache WHERE expires_at <= ?", (now,))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._database.transaction() as cursor:
            if namespaces is None:
                cursor.execute("DELETE FROM stepwell_cache")
            else:
                rows = [(namespace_text(tuple(namespace)),) for namespace in namespaces]
                cursor.executemany("DELETE FROM stepwell_cache WHERE namespace = ?", rows)

    def close(self) -> None:
        self._database.close()
