"""The arguments and options that commands share, and reading their values."""

import json
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_DB = "stepwell.db"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_STORE = "A SQLite file, postgresql://... or redis://..."
_GRAPH = "FILE.py:name, module:name, or a name in ./langgraph.json."


def _thread_ids(context: typer.Context, incomplete: str) -> list[str]:
    from stepwell.cli.project import load_environment
    from stepwell.cli.stores import read_store

    # Completion has nowhere to show an error.
    with suppress(Exception):
        load_environment()
        db = context.params.get("db") or DEFAULT_DB
        with read_store(os.environ.get("STEPWELL_DB", db) if db == DEFAULT_DB else db) as saver:
            ids = [thread.thread_id for thread in saver.threads(prefix=incomplete)]
        # A shell takes these as they are, so none may hold its syntax.
        return [one for one in ids if re.fullmatch(r"\w[\w.@/+-]*", one)]
    return []


def _statuses() -> list[str]:
    from stepwell.checkpoint.listing import STATUSES

    return [status.replace(" ", "-") for status in STATUSES]


Db = Annotated[str, typer.Option("--db", envvar="STEPWELL_DB", metavar="DB", help=_STORE)]
WholeDb = Annotated[str | None, typer.Argument(metavar="[DB]", help="The same as --db.")]
Graph = Annotated[
    str | None, typer.Argument(metavar="[GRAPH]", help=f"{_GRAPH} By default its only one.")
]
GraphOption = Annotated[
    str | None,
    typer.Option("--graph", "-g", metavar="GRAPH", help=f"{_GRAPH} By default the thread's own."),
]
Thread = Annotated[
    str, typer.Argument(metavar="THREAD", help="A thread's id.", autocompletion=_thread_ids)
]
Threads = Annotated[
    list[str] | None,
    typer.Option(
        "--thread",
        "-t",
        metavar="ID",
        help="Only this one. Repeatable.",
        autocompletion=_thread_ids,
    ),
]
OfGraph = Annotated[
    str | None, typer.Option("--graph", "-g", metavar="NAME", help="Only of the graph so named.")
]
Status = Annotated[
    str | None,
    typer.Option(
        "--status",
        metavar="STATUS",
        help="Only those that are waiting, failed, completed, ...",
        autocompletion=_statuses,
    ),
]
At = Annotated[
    str | None,
    typer.Option(metavar="STEP", help="An id or a number from `history`. By default the last."),
]
Live = Annotated[
    list[str] | None,
    typer.Option("--live", metavar="NODE", help="Run this node as the graph has it. Repeatable."),
]
Limit = Annotated[
    int, typer.Option("--limit", "-n", min=0, metavar="N", help="List so many, or with 0 all.")
]
Actor = Annotated[
    str | None,
    typer.Option(
        envvar="STEPWELL_ACTOR", metavar="NAME", help="For the audit trail. By default your login."
    ),
]
Context = Annotated[str | None, typer.Option(metavar="JSON", help="The run's context.")]
Config = Annotated[
    str | None, typer.Option(metavar="JSON", help="The run's config, such as its metadata.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for a script.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def json_value(option: str, given: str, advice: str = "") -> Any:
    """JSON as typed, or from the file in @FILE, or from standard input for @-."""
    source: str | bytes = given
    if given.startswith("@"):
        source = sys.stdin.buffer.read() if given == "@-" else Path(given[1:]).read_bytes()
    return parsed(source, f"{option} {given}" if given.startswith("@") else option, advice)


def json_object(option: str, given: str | None) -> dict[str, Any]:
    value = {} if given is None else json_value(option, given)
    if not isinstance(value, dict):
        raise ValueError(f"""{option} takes a JSON object, such as '{{"name": "value"}}'.""")
    return value


def parsed(source: str | bytes, where: str, advice: str = "") -> Any:
    try:
        return json.loads(source, object_pairs_hook=_each_key_once)
    except UnicodeError:
        raise ValueError(f"{where} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not JSON: {error}. {advice}".rstrip()) from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return found


def age(option: str, given: str | None) -> datetime | None:
    """The moment that an age such as 90d stands for, or a date."""
    if given is None:
        return None
    with suppress(ValueError, OverflowError):
        if found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", given):
            return datetime.now(UTC) - timedelta(seconds=float(found[1]) * _UNITS[found[2]])
        return datetime.fromisoformat(given).astimezone()
    raise ValueError(
        f"{option} takes an age in s, m, h, d or w, such as 90d, or a date such as 2026-03-01; "
        f"not {given!r}."
    )


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    for one in given or ():
        if "=" not in one:
            raise ValueError(f"{option} takes NAME=..., not {one!r}.")
    return dict(one.split("=", 1) for one in given or ())


def new_file(path: Path) -> Path:
    if path.exists():
        raise FileExistsError(f"{path} exists already. Remove it, or give another name.")
    return path
