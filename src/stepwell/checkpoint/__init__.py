"""Savers: where a thread's journal is kept, and who may write to it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver
    from stepwell.checkpoint.rows import Keys

_MARK = "stepwell_journal_format"


def open_saver(
    url: str | os.PathLike[str], *, create: bool = True, encryption_key: Keys = None
) -> BaseCheckpointSaver:
    """Open `postgresql://...`, `redis://...`, `sqlite:///path`, a bare path, or `memory://`.

    Without `create`, a SQL database that does not exist, or holds no threads' tables, is an error.
    """
    url = os.fspath(url)
    scheme, separator, rest = url.partition("://")
    # SQLAlchemy's spelling names a driver after a plus.
    scheme = scheme.lower().partition("+")[0] if separator else ""
    if scheme in ("postgres", "postgresql"):
        from stepwell.checkpoint.postgres import PostgresSaver
        from stepwell.connections.postgres import PostgresDatabase

        if not create:
            with PostgresDatabase(f"{scheme}://{rest}") as database:
                if not database.execute(f"SELECT to_regclass('{_MARK}')")[0][0]:
                    raise FileNotFoundError("That PostgreSQL database holds no Stepwell store.")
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
    if not create:
        _check_file(os.path.abspath(os.path.expanduser(path)))
    from stepwell.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(path, encryption_key=encryption_key)


def _check_file(path: str) -> None:
    """A saver would add its tables to another program's database."""
    import sqlite3
    from contextlib import closing

    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no SQLite file at {path}.")
    try:
        with closing(sqlite3.connect(path)) as connection:
            found = connection.execute("SELECT name FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError as error:
        raise type(error)(f"Cannot use {path!r} as a SQLite database: {error}.") from error
    if (_MARK,) not in found:
        raise FileNotFoundError(f"{path} holds no Stepwell store.")
