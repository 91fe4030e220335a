"""The PostgreSQL saver under the name that async programs import."""

from stepwell.checkpoint.postgres import PostgresSaver


class AsyncPostgresSaver(PostgresSaver):
    """The same as `PostgresSaver`, which serves both sync and async calls."""
