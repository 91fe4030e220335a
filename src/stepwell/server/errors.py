"""What a client is told when something goes wrong."""

import logging
import os
import re
import sqlite3

from stepwell.errors import StorageError

log = logging.getLogger("stepwell.server")

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s@]{1,500}@")
_SHORTEST_SECRET = 8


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


def scrubbed(text: str) -> str:
    """The errors of a node's libraries may quote the credentials that they were given."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return _URL_PASSWORD.sub(r"\1***@", text).encode(errors="replace").decode()


def describe(error: BaseException) -> dict[str, str]:
    return {"error": type(error).__name__, "message": scrubbed(str(error))}
