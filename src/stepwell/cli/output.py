"""Writing to a terminal or to a script. Stored text is shown, and never obeyed."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

import typer

T = TypeVar("T")

_BAR_SECONDS, _LOG_SECONDS = 0.3, 5.0
_UNSAFE = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
"""Beside ASCII's: more controls, marks that reorder or break a line, and what UTF-8 cannot hold."""
_IN_TEXT = re.compile(f"[\0-\x08\x0b-\x1f{_UNSAFE}]")
_IN_LINE = re.compile(f"[\0-\x1f{_UNSAFE}]")
_IN_JSON = re.compile(f"[{_UNSAFE}]")
_WIDEST_COLUMN, _NARROWEST_LAST = 48, 24
_COLOURS = {
    "completed": "green",
    "running": "cyan",
    "waiting": "yellow",
    **dict.fromkeys(["failed", "crashed", "timed out", "over budget", "undo failed"], "red"),
}


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def safe(text: str) -> str:
    """Text with its line breaks and tabs, and every other control spelled out."""
    return _IN_TEXT.sub(_escaped, text)


def line(value: object) -> str:
    """A value on one line. Text cannot break it, and so cannot pose as a line of ours."""
    return _IN_LINE.sub(_escaped, value if isinstance(value, str) else as_json(value))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def say(text: str = "", colour: str | None = None, bold: bool = False) -> None:
    text = safe(text)
    is_styled = (colour or bold) and sys.stdout.isatty()
    print(typer.style(text, colour, bold=bold or None) if is_styled else text)


def note(text: str) -> None:
    """What is not the command's result goes to standard error."""
    sys.stdout.flush()
    print(safe(text), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(when: datetime | int | None) -> str:
    """In local time. A number is in microseconds since 1970, as records have it."""
    when = datetime.fromtimestamp(when // 1_000_000) if isinstance(when, int) else when
    return "" if when is None else when.astimezone().isoformat(" ", "seconds")[:19]


def colour_of(status: str) -> str | None:
    return _COLOURS.get(status)


_encode = json.JSONEncoder(ensure_ascii=False, default=datetime.isoformat).encode


def as_json(value: object) -> str:
    return _IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(value))


def emit(result: dict[str, Any] | Iterable[dict[str, Any]]) -> None:
    """One JSON document, in UTF-8 whatever the locale. A list has an item on each line."""
    sys.stdout.flush()
    write = sys.stdout.buffer.write
    if isinstance(result, dict):
        write(f"{as_json(result)}\n".encode())
    else:
        before = "["
        for item in result:
            write(f"{before}\n{as_json(item)}".encode())
            before = ","
        write(b"[]\n" if before == "[" else b"\n]\n")
    sys.stdout.buffer.flush()


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Aligned columns, without those that are empty. Rich's tables take a millisecond a row.

    Only the last column is ever cut, and only to fit a terminal, so ids can be copied.
    """
    from rich.cells import cell_len, set_cell_size

    cells = [[line(cell) for cell in row] for row in rows]
    if not cells:
        note(empty)
        return
    *used, last = [n for n in range(len(header)) if any(row[n] for row in cells)]
    cells.insert(0, list(header))
    sizes = {n: [len(r[n]) if r[n].isascii() else cell_len(r[n]) for r in cells] for n in used}
    widths = {n: min(max(sizes[n]), _WIDEST_COLUMN) + 2 for n in used}
    is_terminal = sys.stdout.isatty()
    room = max(shutil.get_terminal_size().columns - sum(widths.values()), _NARROWEST_LAST)
    for number, row in enumerate(cells):
        if is_terminal and cell_len(row[last]) > room:
            row[last] = set_cell_size(row[last], room - 1) + "…"
        if is_terminal and "STATUS" in header and number:
            status = header.index("STATUS")
            row[status] = typer.style(row[status], colour_of(row[status]))
        text = "".join(row[n] + " " * max(widths[n] - sizes[n][number], 2) for n in used)
        text = (text + row[last]).rstrip()
        print(typer.style(text, bold=True) if is_terminal and not number else text)


def first(items: Iterable[T], limit: int) -> Iterator[T]:
    """At most `limit` items, or all if that is 0. It says so if there are more."""
    for count, item in enumerate(items):
        if count == limit != 0:
            note(f"Only the first {limit:,} are listed. For all, pass --limit 0.")
            return
        yield item


def with_progress(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """A log gets a line every few seconds. A terminal gets a bar, unless the work is soon done."""
    shown, is_terminal, remaining = time.monotonic(), sys.stderr.isatty(), iter(items)
    for count, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() - shown < (_BAR_SECONDS if is_terminal else _LOG_SECONDS):
            continue
        if is_terminal:
            yield from _under_a_bar(remaining, what, count, total)
            return
        shown = time.monotonic()
        print(f"{what}: {count}{f' of {total}' if total else ''}", file=sys.stderr)


def _under_a_bar(items: Iterator[T], what: str, done: int, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)
