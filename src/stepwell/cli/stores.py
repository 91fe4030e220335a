"""Opening the store that a command is given."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from stepwell.checkpoint import open_saver

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver
    from stepwell.checkpoint.rows import Keys

KEY_VARIABLE = "STEPWELL_ENCRYPTION_KEY"


def open_store(url: str, *, create: bool = False) -> BaseCheckpointSaver:
    with _naming_the_fix():
        return open_saver(url, create=create, encryption_key=_keys())


def read_store(url: str) -> BaseCheckpointSaver:
    """Nothing is written to it or beside it, so it may be a backup on a read-only disk."""
    from stepwell.inspector.stores import open_read_only

    with _naming_the_fix():
        return open_read_only(url, _keys())


def in_bulk(saver: BaseCheckpointSaver) -> AbstractContextManager[None]:
    """For work on many threads that can be repeated after a stop. SQLite then syncs only once."""
    return getattr(saver.backend, "in_bulk", nullcontext)()


def _keys() -> Keys:
    """They come from the environment, as a command line shows in `ps` and in shell history."""
    given = os.environ.get(KEY_VARIABLE, "").replace(",", " ").split()
    return [None if key == "none" else key for key in given] or None


@contextmanager
def _naming_the_fix() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Name the store with --db, or in STEPWELL_DB.") from None
