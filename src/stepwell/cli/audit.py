"""`stepwell audit`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.options import DEFAULT_DB, Db, Json, Thread
from stepwell.cli.output import as_json, emit, line, moment, table
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.checkpoint.audit import AuditEntry
    from stepwell.checkpoint.shown import Shown

# Where the comma is the decimal mark, a spreadsheet starts a cell after a semicolon too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@＝＋－＠])')


def command(
    thread: Thread,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Tell who did what, when and why, in every step of a thread and its subgraphs."""
    from stepwell.checkpoint.audit import audit
    from stepwell.checkpoint.shown import Shown
    from stepwell.cli.reading import find_thread

    if as_csv and as_json:
        raise typer.BadParameter("give --csv or --json, not both.")
    with read_store(db) as saver:
        find_thread(saver, thread)
        show = Shown.of(saver, thread)
        entries = [_plain(entry, show) for entry in audit(saver, thread)]
    if as_json:
        emit(entries)
    elif as_csv:
        _write_csv(entries)
    else:
        rows = (row for entry in entries for row in _rows(entry))
        table(["TIME", "STEP", "ACTOR", "RAN", "WHAT"], rows, "It has no step yet.")


def _plain(entry: AuditEntry, show: Shown) -> dict[str, Any]:
    from stepwell.journal.codec import freeze

    def shown(value: Any) -> Any:
        return show(freeze(value))

    return vars(entry) | {
        "changes": [
            one._asdict() | {"path": shown(one.path), "value": shown(one.value)}
            for one in entry.changes
        ],
        "why": shown(entry.why),
        "answers": [
            one._asdict() | {"question": shown(one.question), "answer": shown(one.answer)}
            for one in entry.answers
        ],
        "errors": [show.error(text) for text in entry.errors],
    }


def _rows(entry: dict[str, Any]) -> Iterator[list[str]]:
    from stepwell.cli.card import names
    from stepwell.cli.reading import path_of

    ran = names(entry["nodes"]) if entry["source"] == "loop" else f"({entry['source']})"
    ran = f"{path_of(entry['namespace'])}/{ran}" if entry["namespace"] else ran
    start = [moment(entry["at"]), str(entry["step"]), entry["actor"] or "", ran]
    for what in list(_told(entry)) or [""]:
        yield [*start, what]
        start = [""] * len(start)


def _told(entry: dict[str, Any]) -> Iterator[str]:
    from stepwell.cli.reading import spelled

    for one in entry["answers"]:
        said = f"{one['actor'] or 'someone'} answered {as_json(one['answer'])}"
        yield f"{'nobody answered in time' if one['timed_out'] else said}: {line(one['question'])}"
    yield from (f"error: {text}" for text in entry["errors"])
    for one in entry["changes"]:
        value = "" if one["action"] == "del" else f": {as_json(one['value'])}"
        yield f"{one['action']} {spelled([one['field'], *one['path']])}{value}"
    yield from (f"why: {line(one['reason'])}" for one in entry["why"])


def _write_csv(entries: list[dict[str, Any]]) -> None:
    """Excel takes a file for UTF-8 only if it begins with a byte order mark."""
    import codecs
    import csv

    writer = csv.writer(codecs.getwriter("utf-8-sig")(sys.stdout.buffer))
    writer.writerows([list(entry) for entry in entries[:1]])
    for entry in entries:
        names = {key: ", ".join(entry[key]) for key in ("nodes", "next")}
        writer.writerow(map(_cell, (entry | names | {"at": entry["at"].isoformat()}).values()))
    sys.stdout.buffer.flush()


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else _FORMULA.sub(r"\1'", line(value or ""))
