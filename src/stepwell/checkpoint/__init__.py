"""Savers: where a thread's journal is kept, and who may write to it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver
    from stepwell.checkpoint.rows import Keys


def open_saver(
    url: str | os.PathLike[str], *, create: bool = True, encryption_key: Keys = None
) -> BaseCheckpointSaver:
    """Open `postgresql://...`, `redis://...`, `sqlite:///path`, a bare path, or `memory://`.

    Without `create`, a SQLite file that does not exist is an error.
    """
    url = os.fspath(url)
    scheme, separator, rest = url.partition("://")
    # SQLAlchemy's spelling names a driver after a plus.
    scheme = scheme.lower().partition("+")[0] if separator else ""
    if scheme in ("postgres", "postgresql"):
        from stepwell.checkpoint.postgres import PostgresSaver

        return PostgresSaver(f"{scheme}://{rest}", encryption_key=encryption_key)
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        from stepwell.checkpoint.redis import RedisSaver

        scheme = scheme.replace("valkey", "redis")
        return RedisSaver(f"{scheme}://{rest}", encryption_key=encryption_key)
    if scheme == "memory":
        from stepwell.checkpoint.memory import InMemorySaver

        return InMemorySaver(encryption_key=encryption_key)
    path = rest.removeprefix("/") if separator else url
    if not path or (separator and scheme != "sqlite"):
        # The rest of the URL may hold a password.
        raise ValueError(
            f"Cannot open a store at {scheme + separator!r}. Give postgresql://host/database, "
            "redis://host, sqlite:///relative.db, sqlite:////absolute.db, a path, or memory://."
        )
    if not create and not os.path.isfile(os.path.expanduser(path)):
        raise FileNotFoundError(f"There is no SQLite file at {os.path.abspath(path)}.")
    from stepwell.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(path, encryption_key=encryption_key)
