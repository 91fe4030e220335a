"""The storage primitives that a saver is built on. A back end knows nothing of what it stores.

Methods block, and may be called from any thread. Those that take a sequence serve many threads in
one transaction. A back end that retries after a lost reply must make the retry harmless.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct
from msgspec.json import encode

from stepwell.journal.bare import is_text

LEASE_SECONDS = 10.0
MAX_LABEL = 1000
_PAGE_ROWS = 1024

Position: TypeAlias = tuple[float, str]
"""A place in a list of threads: the time that the list is sorted by, if any, and a thread id."""
Body: TypeAlias = tuple[int, int, bytes]
"""A row's seq, checksum and body."""


class Row(Struct, gc=False):
    seq: int
    ns: str
    is_checkpoint: bool
    checksum: int
    body: bytes
    is_idle: bool = False
    """It is a checkpoint that changes nothing. This is a hint, and is not read back."""


class ThreadRow(Struct, gc=False):
    thread_id: str
    epoch: str
    """Set when the thread is made, and changed whenever its records are rewritten."""
    seq: int = 0
    """The highest that a record of it has had."""
    sealed: int = 0
    """The last top-level record at the last release. It shows when the newest ones are lost."""
    status: str = ""
    """As its last run left it, or "crashed" if that run's claim was taken over."""
    owner: str = ""
    lapsed: bool = False
    """The owner's lease has run out, by the store's clock."""
    graph: str = ""
    metadata: dict[str, Any] = {}
    due: float | None = None
    """The earliest deadline among its open questions. Times are in seconds since 1970."""
    created_at: float = 0.0
    updated_at: float = 0.0
    """When it was made, or last released with a status."""


class Claim(Struct, gc=False):
    thread_id: str
    owner: str
    replaces: str = ""
    """An owner that is known to be dead."""


class Release(Struct, gc=False):
    status: str | None
    """None leaves the status, the graph, the metadata and the deadline as they are."""
    sealed: int
    graph: str
    metadata: dict[str, Any] = {}
    """Merged into the thread's. What cannot be searched for is left to the checkpoints."""
    due: float | None = None

    def __post_init__(self) -> None:
        if self.metadata:
            self.metadata = {k: v for k, v in self.metadata.items() if is_label(k, v)}


class Append(Struct, gc=False):
    thread_id: str
    owner: str
    rows: list[Row]
    release: Release | None = None


class Query(Struct, kw_only=True):
    """Which threads to list. Every condition that is set must hold."""

    limit: int
    after: Position | None = None
    held: bool | None = None
    """Whether it has an owner, alive or not."""
    status: str | None = None
    graph: str | None = None
    metadata: dict[str, Any] = {}
    prefix: str | None = None
    updated_before: float | None = None
    updated_since: float | None = None
    due_before: float | None = None

    @property
    def order(self) -> Literal["due", "thread_id", "updated_at"]:
        """That of the index which serves it. Only `updated_at` descends; ids break ties."""
        if self.due_before is not None:
            return "due"
        return "updated_at" if self.prefix is None else "thread_id"

    def position(self, thread: ThreadRow) -> Position:
        order = self.order
        return 0.0 if order == "thread_id" else getattr(thread, order), thread.thread_id

    def matches(self, thread: ThreadRow) -> bool:
        if self.due_before is not None and (thread.due is None or thread.due > self.due_before):
            return False
        if self.after is not None:
            here = self.position(thread)
            if not (here < self.after if self.order == "updated_at" else here > self.after):
                return False
        found = thread.metadata
        return (
            self.held in (None, bool(thread.owner))
            and self.status in (None, thread.status)
            and self.graph in (None, thread.graph)
            and thread.thread_id.startswith(self.prefix or "")
            and (self.updated_before is None or thread.updated_at < self.updated_before)
            and (self.updated_since is None or thread.updated_at >= self.updated_since)
            and all(
                k in found and label(k, found[k]) == label(k, v) for k, v in self.metadata.items()
            )
        )


def is_label(name: object, value: object) -> bool:
    """Say whether every back end can index this entry of a thread's metadata."""
    texts = [name, value] if type(value) is str else [name]
    if not all(
        type(t) is str and len(t) <= MAX_LABEL and "\0" not in t and is_text(t) for t in texts
    ):
        return False
    if type(value) is int or type(value) is float:
        return abs(value) < 2**63
    return value is None or type(value) in (str, bool)


def label(name: str, value: object) -> str:
    """An entry of metadata as an index holds it. As in JSON, 1.0 is 1 and `True` is not."""
    is_whole = type(value) is float and value.is_integer()
    return encode((name, int(value) if is_whole else value)).decode()  # type: ignore[call-overload]


def new_epoch() -> str:
    return os.urandom(12).hex()


class Backend(Protocol):
    blocking: bool
    """False if calls never wait, so that an event loop can make them itself."""

    def setup(self) -> None:
        """Make or check the store now. Otherwise the first call does."""

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        """Take each thread that is free, lapsed or held by `replaces`; return it as it now is.

        A thread that does not exist is made, with the owner as its epoch.
        """

    def renew(self, claims: Sequence[Claim]) -> None:
        """Extend the lease of each claim that still holds."""

    def append(self, appends: Sequence[Append]) -> list[bool]:
        """Durably store each append whole, or refuse it whole if its owner has lost the thread.

        Releasing a thread that has neither a record nor a status deletes it.
        """

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        """Up to `limit` rows of a namespace with `low <= seq <= high`."""

    def checkpoints(self, thread_id: str, ns: str, low: int, high: int, idle: bool) -> list[Body]:
        """The newest checkpoints in that range, as many as the back end reads best at once.

        Opening a long thread is mostly this, so no more is fetched than folding needs. Without
        `idle`, the idle ones below `high` may be left out.
        """
        while rows := self.read(thread_id, ns, low, high, _PAGE_ROWS, True):
            if found := [(row.seq, row.checksum, row.body) for row in rows if row.is_checkpoint]:
                return found
            high = rows[-1].seq - 1
        return []

    def thread(self, thread_id: str) -> ThreadRow | None: ...

    def threads(self, query: Query) -> list[ThreadRow]: ...

    def namespaces(self, thread_id: str) -> list[str]: ...

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        """Replace all of a thread's rows at once and give it a new epoch, if the claim holds.

        The rows ascend, perhaps with gaps. The thread's seq never goes back. `metadata` replaces
        the thread's.
        """

    def delete(self, claim: Claim) -> bool:
        """Delete a thread and all its records, if the claim holds."""

    def put_shape(self, key: str, body: bytes) -> None:
        """Store a graph's shape, in place of any under that key."""

    def shape(self, key: str) -> bytes | None: ...

    def close(self) -> None: ...
