"""How a command ends: its exit status, and what it says of an error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer

from stepwell.cli.output import note

DONE, NO, ERROR, WAITING, CONFLICT = range(5)
"""NO is for a command that ran and found a failure or a difference."""

_DRIVERS = ("sqlite3", "psycopg", "psycopg_pool", "redis")


@contextmanager
def plain_errors() -> Iterator[None]:
    """What a user can mend ends in one line. Anything else keeps its traceback."""
    try:
        yield
    except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
        raise
    except Exception as error:
        _fail(error)


def _fail(error: Exception) -> NoReturn:
    import traceback

    from stepwell.checkpoint.rows import EncryptionKeyError
    from stepwell.checkpoint.shown import scrubbed
    from stepwell.cli.stores import KEY_VARIABLE
    from stepwell.errors import ConcurrencyError, StorageError, UnknownInterruptError

    is_conflict = isinstance(error, ConcurrencyError | UnknownInterruptError)
    package = type(error).__module__.partition(".")[0]
    is_plain = isinstance(error, OSError | ValueError | ImportError | StorageError)
    if is_plain or package in (*_DRIVERS, "stepwell"):
        is_key = isinstance(error, EncryptionKeyError)
        hint = f" On the command line, keys go in {KEY_VARIABLE}." if is_key else ""
        note(scrubbed(f"Error: {error}{hint}"))
    else:
        note(scrubbed("".join(traceback.format_exception(error))))
    raise typer.Exit(CONFLICT if is_conflict else ERROR) from None


def traced(error: BaseException) -> str:
    """The error, after the lines of the user's program that led to it."""
    import sysconfig
    import traceback

    own = (
        "<frozen ",
        str(Path(__file__).parents[1]),
        *map(sysconfig.get_path, ["stdlib", "purelib"]),
    )
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(own)]
    return "".join(traceback.format_list(theirs) + traceback.format_exception_only(error)).rstrip()


def confirm(consequence: str, is_sure: bool) -> None:
    """Go on only after a yes, typed at a terminal or given as --yes."""
    if is_sure:
        return
    if not sys.stdin.isatty():
        raise ValueError(f"{consequence} There is no terminal to ask at, so confirm with --yes.")
    note(consequence)
    if not typer.confirm("Go on?", err=True):
        note("Nothing was changed.")
        raise typer.Exit(NO)
