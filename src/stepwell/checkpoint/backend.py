"""The storage primitives that a saver is built on. A back end knows nothing of what it stores.

Methods block, and may be called from any thread. Those that take a sequence serve many threads in
one transaction. A back end that retries after a lost reply must make the retry harmless.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

LEASE_SECONDS = 10.0


class Row(Struct, gc=False):
    seq: int
    ns: str
    is_checkpoint: bool
    checksum: int
    body: bytes


class ThreadRow(Struct, gc=False):
    thread_id: str
    epoch: str
    """Set when the thread is made, and changed whenever its records are rewritten."""
    seq: int = 0
    """Its last record."""
    sealed: int = 0
    """The last top-level record at the last release. It shows when the newest ones are lost."""
    status: str = ""
    """As its last run left it, or "crashed" if that run's claim was taken over."""
    owner: str = ""
    lapsed: bool = False
    """The owner's lease has run out, by the store's clock."""


class Claim(Struct, gc=False):
    thread_id: str
    owner: str
    replaces: str = ""
    """An owner that is known to be dead."""


class Release(Struct, gc=False):
    status: str | None
    """None leaves the status and the graph as they are."""
    sealed: int
    graph: str


class Append(Struct, gc=False):
    thread_id: str
    owner: str
    rows: list[Row]
    release: Release | None = None


class Backend(Protocol):
    blocking: bool
    """False if calls never wait, so that an event loop can make them itself."""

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

    def thread(self, thread_id: str) -> ThreadRow | None: ...

    def thread_ids(self) -> list[str]: ...

    def namespaces(self, thread_id: str) -> list[str]: ...

    def delete(self, claim: Claim) -> bool:
        """Delete a thread and all its records, if the claim holds."""

    def close(self) -> None: ...
