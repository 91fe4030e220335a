"""What a client is told when something goes wrong."""

import logging
import sqlite3

from stepwell.checkpoint.shown import scrubbed
from stepwell.errors import StorageError

log = logging.getLogger("stepwell.server")


class RefusedError(Exception):
    """Ends a request with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found(kind: str, name: str) -> RefusedError:
    """Also the answer about what is someone else's."""
    return RefusedError(404, f"There is no {kind} {name!r}.")


def is_outage(error: BaseException) -> bool:
    is_driver = type(error).__module__.partition(".")[0] in ("psycopg", "psycopg_pool")
    return is_driver or isinstance(error, StorageError | sqlite3.Error)


def describe(error: BaseException) -> dict[str, str]:
    return {"error": type(error).__name__, "message": scrubbed(str(error))}
