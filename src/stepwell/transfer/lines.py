"""The lines of an export file.

A file is a `Start`; for each thread a `Thread`, its records and a `ThreadEnd`; and an `End`. The
counts in the ends show a line that is lost, and each line's checksum shows one that has changed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias
from zlib import crc32

import msgspec
from msgspec import Struct

from stepwell.errors import FormatVersionError
from stepwell.journal.records import MAX_RECORD_BYTES
from stepwell.transfer.arrival import Summary

FORMAT = 1
_MARK = "stepwell-export"
_MAX_LINE_BYTES = 2 * MAX_RECORD_BYTES
_MAX_FIRST_LINE_BYTES = 10_000


class Start(Struct, tag=_MARK):
    format: int


class Thread(Summary, tag="thread"):
    pass


class Item(Struct, tag="record"):
    thread_id: str
    seq: int
    ns: str
    record: Any


class ThreadEnd(Struct, tag="thread-end", omit_defaults=True):
    thread_id: str
    records: int
    shapes: list[dict[str, Any]] = []
    """Those of the graphs that ran it, unless an earlier thread of the file has brought them."""


class End(Struct, tag="end"):
    threads: int


class Damage(Struct):
    """Stands for a line that cannot be read."""

    reason: str


Line: TypeAlias = Start | Thread | Item | ThreadEnd | End


def encode(line: Line) -> bytes:
    body = msgspec.json.encode(line)
    return b'%b,"crc":%d}\n' % (body[:-1], crc32(body))


def read(file: BinaryIO) -> Iterator[tuple[int, Line | Damage]]:
    """Each line after the first, with its number. Raises if the file is not an export."""
    number, is_started = 0, False
    while text := file.readline(_MAX_LINE_BYTES if is_started else _MAX_FIRST_LINE_BYTES):
        number += 1
        if not (text := text.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        line = _decode(text)
        if is_started:
            yield number, line
        elif isinstance(line, Damage) and _MARK.encode() in text:
            raise ValueError(f"Line {number} {line.reason}. Use the file as it was exported.")
        elif not isinstance(line, Start):
            raise ValueError(
                f"Line {number} is not the first line of a Stepwell export. Give a file as "
                "`stepwell export` wrote it: JSON Lines in UTF-8, not compressed."
            )
        is_started = True
    if not is_started:
        raise ValueError("The file is empty. Give a file that `stepwell export` wrote.")


def _decode(text: bytes) -> Line | Damage:
    """The checksum is of the data, so it survives a tool that changes spaces or escapes."""
    try:
        data = msgspec.json.decode(text, type=dict[str, Any])
        checksum = data.pop("crc", None)
        if data.get("type") == _MARK:
            _check_format(msgspec.convert(data, Start).format)
        if checksum != crc32(msgspec.json.encode(data)):
            return Damage("has been changed, in a value or in the order of its keys")
        line: Line = msgspec.convert(data, Line)
    except (ValueError, RecursionError) as error:
        return Damage(f"is damaged or cut off ({error})")
    return line


def _check_format(version: int) -> None:
    if version > FORMAT:
        raise FormatVersionError(
            f"This export is in format {version}, and this Stepwell reads formats up to {FORMAT}. "
            "Upgrade Stepwell."
        )
