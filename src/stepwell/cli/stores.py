"""Opening the store that a command is given."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from stepwell.checkpoint import open_saver
from stepwell.cli.exits import plain_errors as plain_errors

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

KEY_VARIABLE = "STEPWELL_ENCRYPTION_KEY"


def open_store(url: str, *, create: bool = False) -> BaseCheckpointSaver:
    """Keys come from the environment, as a command line shows in `ps` and in shell history."""
    given = [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",")]
    keys = [None if key == "none" else key for key in given if key]
    try:
        return open_saver(url, create=create, encryption_key=keys or None)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Name the store with --db, or in STEPWELL_DB.") from None
