"""Opening the store that a command is given."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.rows import EncryptionKeyError
from stepwell.errors import StorageError

KEY_VARIABLE = "STEPWELL_ENCRYPTION_KEY"


def open_store(url: str, *, create: bool) -> BaseCheckpointSaver:
    """Keys come from the environment, as a command line shows in `ps` and in shell history."""
    given = [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",")]
    keys = [None if key == "none" else key for key in given if key]
    return open_saver(url, create=create, encryption_key=keys or None)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Bad arguments and stores that fail end in one line and status 2, not in a traceback."""
    try:
        yield
    except Exception as error:
        is_driver = type(error).__module__.partition(".")[0] in ("psycopg", "psycopg_pool", "redis")
        kinds = OSError, ValueError, ImportError, StorageError, sqlite3.Error
        if not is_driver and not isinstance(error, kinds):
            raise
        is_key = isinstance(error, EncryptionKeyError)
        hint = f" On the command line, keys go in {KEY_VARIABLE}." if is_key else ""
        print(f"Error: {error}{hint}", file=sys.stderr)
        raise typer.Exit(2) from None
