"""The SQLite saver under the name that async programs import."""

from stepwell.checkpoint.sqlite import SqliteSaver


class AsyncSqliteSaver(SqliteSaver):
    """The same as `SqliteSaver`, which serves both sync and async calls."""
