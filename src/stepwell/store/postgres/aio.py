"""The other place from which programs import the async store."""

from stepwell.store.postgres import AsyncPostgresStore

__all__ = ["AsyncPostgresStore"]
