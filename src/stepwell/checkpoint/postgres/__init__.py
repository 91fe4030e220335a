"""A saver on PostgreSQL, which machines can share."""

from __future__ import annotations

from typing import Any, Self

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.postgres.backend import PostgresBackend
from stepwell.checkpoint.rows import Keys
from stepwell.connections.postgres import PostgresDatabase


class PostgresSaver(BaseCheckpointSaver):
    """`conn` is a URL, a psycopg connection or a psycopg pool, sync or async.

    LangGraph's `pipe` and `pipeline` are accepted but not needed: a step is one round trip anyway.
    """

    def __init__(self, conn: Any, pipe: object = None, *, encryption_key: Keys = None) -> None:
        self.conn = conn
        super().__init__(PostgresBackend(PostgresDatabase(conn)), encryption_key)

    @classmethod
    def from_conn_string(
        cls, conn_string: str, *, pipeline: bool = False, encryption_key: Keys = None
    ) -> Self:
        """Use the result as it is, or in `with` or `async with`."""
        return cls(conn_string, encryption_key=encryption_key)
