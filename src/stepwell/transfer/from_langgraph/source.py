"""LangGraph's savers, on connections that cannot write, and with no decoding of their own."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stepwell.connections.closing import Closing
from stepwell.errors import StorageError
from stepwell.extras import needs_extra
from stepwell.transfer.arrival import Unmovable

_PAGE_BYTES = 32_000_000
_FIRST_PAGE, _LARGEST_PAGE = 8, 2048
LAYOUT = 4


class Blob(NamedTuple):
    """A value as LangGraph stored it."""

    kind: str
    data: Any

    def msgpack(self) -> Any:
        if self.kind != "msgpack":
            raise Unmovable(
                f"it holds data of the type {self.kind!r}. Only LangGraph's default serializer is "
                "read, without pickle or encryption"
            )
        return self.data


class Saved(msgspec.Struct):
    """A checkpoint. Each value is a `Blob`, or JSON data that needed none."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: dict[str, Any]
    versions_seen: dict[str, dict[str, Any]]
    ns: str = ""
    parent: str = ""
    metadata: dict[str, Any] = {}
    writes: list[tuple[str, str, Blob]] = []
    """Each is a task's id, a channel and a value."""


class _Packed(Saved):
    channel_values: dict[str, msgspec.Raw]


class _Undecoded:
    """LangGraph's own serializer would import and call what the database names."""

    size = 0

    def loads_typed(self, data: tuple[str, bytes]) -> Blob:
        self.size += len(data[1] or b"")
        return Blob(*data)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        raise TypeError("The source is only read.")


class Source(Closing):
    """Takes `postgresql://...`, `sqlite:///path` or a path."""

    def __init__(self, url: str) -> None:
        scheme, rest = _split(url)
        self._serde, self._path = _Undecoded(), ""
        self._is_postgres = scheme in ("postgres", "postgresql")
        if self._is_postgres:
            self._open_postgres(f"{scheme}://{rest}")
        elif scheme == "sqlite":
            self._path = rest
            self._open_sqlite(Path(rest))
        else:
            raise ValueError(
                f"Cannot read LangGraph's threads from {scheme}://. Give "
                "postgresql://host/database, or the path of a SQLite file."
            )
        try:
            with self.snapshot():
                self._saver.get_tuple({"configurable": {"thread_id": "", "checkpoint_ns": ""}})
        except StorageError as error:
            self.close()
            raise StorageError(
                f"{error}. Check that this is the database of a LangGraph saver."
            ) from None

    def _open_postgres(self, url: str) -> None:
        with needs_extra("langgraph"):
            import psycopg
            from langgraph.checkpoint.postgres import PostgresSaver
        self._error: type[Exception] = psycopg.Error
        try:
            self._connection: Any = psycopg.connect(url, prepare_threshold=None)
        except psycopg.Error as error:
            raise StorageError(f"Cannot reach the source: {error}") from None
        self._connection.read_only = True
        self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        self._saver: Any = PostgresSaver(self._connection, serde=self._serde)

    def _open_sqlite(self, path: Path) -> None:
        with needs_extra("langgraph"):
            from langgraph.checkpoint.sqlite import SqliteSaver
        if not path.is_file():
            raise FileNotFoundError(f"There is no SQLite file at {path.absolute()}.")
        self._error = sqlite3.Error
        self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        self._connection.set_authorizer(_leave_journal_mode)
        self._saver = SqliteSaver(self._connection, serde=self._serde)

    def is_file(self, url: str) -> bool:
        path = Path(_split(url)[1])
        return bool(self._path) and path.exists() and path.samefile(self._path)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """All reads in the block see one state of the database, though LangGraph writes to it."""
        try:
            if not self._is_postgres:
                self._connection.execute("BEGIN")
            try:
                yield
            finally:
                self._connection.rollback()
        except self._error as error:
            raise StorageError(f"Cannot read the source: {str(error).splitlines()[0]}") from None

    def thread_of_each_checkpoint(self) -> Iterator[str]:
        """The read API has no list of threads, only one of checkpoints."""
        with self.snapshot():
            for found in self._list(None):
                yield found.config["configurable"]["thread_id"]

    def checkpoints(self, thread_id: str) -> Iterator[Saved]:
        return map(_saved, self._list({"configurable": {"thread_id": thread_id}}))

    def checkpoint(self, thread_id: str, ns: str, checkpoint_id: str) -> Saved:
        at = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
        return _saved(self._saver.get_tuple({"configurable": at}))

    def _list(self, config: Any) -> Iterator[Any]:
        """The SQLite saver streams. That for PostgreSQL loads all that it is asked for."""
        if not self._is_postgres:
            yield from self._saver.list(config)
            return
        before, limit = None, _FIRST_PAGE
        while True:
            self._serde.size = 0
            page = list(self._saver.list(config, before=before, limit=limit))
            size = self._serde.size
            if len(page) < limit:
                yield from page
                return
            # Copies of a thread share checkpoint ids, so the last id may go on in the next page.
            last = page[-1].checkpoint["id"]
            whole = list(takewhile(lambda found: found.checkpoint["id"] != last, page))  # noqa: B023
            yield from whole
            if whole:
                before = whole[-1].config
                limit = max(2, min(limit * 4, _LARGEST_PAGE, limit * _PAGE_BYTES // (size + 1)))
            else:
                limit *= 2


def _split(url: str) -> tuple[str, str]:
    """The scheme, and the rest of the URL or a file's path."""
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower().partition("+")[0] if separator else "sqlite"
    if scheme == "sqlite":
        rest = os.path.expanduser(rest.removeprefix("/") if separator else url)
    return scheme, rest


def _leave_journal_mode(action: int, name: str | None, *_: Any) -> int:
    """On first use LangGraph's saver switches the file to WAL, which a reader cannot do."""
    is_switch = action == sqlite3.SQLITE_PRAGMA and name == "journal_mode"
    return sqlite3.SQLITE_IGNORE if is_switch else sqlite3.SQLITE_OK


def _saved(found: Any) -> Saved:
    try:
        if isinstance(found.checkpoint, Blob):
            saved: Saved = msgspec.msgpack.decode(found.checkpoint.msgpack(), type=_Packed)
            saved.channel_values = {k: Blob("msgpack", v) for k, v in saved.channel_values.items()}
        else:
            saved = msgspec.convert(found.checkpoint, Saved)
    except ValueError as error:
        raise Unmovable(f"one of its checkpoints is damaged: {error}") from None
    if saved.v != LAYOUT:
        raise Unmovable(
            f"its checkpoint {saved.id} is in LangGraph's format {saved.v}, and only format "
            f"{LAYOUT}, which LangGraph 1 writes, is read"
        )
    saved.ns = found.config["configurable"]["checkpoint_ns"]
    saved.parent = (
        found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else ""
    )
    saved.metadata, saved.writes = found.metadata, found.pending_writes or []
    return saved
