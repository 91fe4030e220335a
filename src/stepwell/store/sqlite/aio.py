"""The other place from which programs import the async store."""

from stepwell.store.sqlite import AsyncSqliteStore

__all__ = ["AsyncSqliteStore"]
