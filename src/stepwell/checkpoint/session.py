"""One writer's hold on one thread: its claim, and the records on their way to the store."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from stepwell.checkpoint import owners
from stepwell.checkpoint.backend import LEASE_SECONDS, Append, Claim, Release, Row, ThreadRow
from stepwell.checkpoint.batcher import Batcher, Turn
from stepwell.effects import Effect, Machine, Sleep
from stepwell.errors import ConcurrencyError, StorageError
from stepwell.journal.records import Checkpoint, Record, checkpoint_id

if TYPE_CHECKING:
    from stepwell.checkpoint.backend import Backend
    from stepwell.checkpoint.rows import RowCodec

_BACKLOG_ROWS, _BACKLOG_BYTES = 64, 16_000_000
_POLL_SECONDS = 0.001, 0.05
_CLOSING_SECONDS = 5.0


class Session:
    def __init__(self, desk: Desk, thread_id: str, graph: str = "") -> None:
        self.desk, self.thread_id, self.graph = desk, thread_id, graph
        self.claim = Claim(thread_id, owners.new_owner())
        self.thread = ThreadRow(thread_id, "")
        self.seq = self.sealed = 0
        self.error: BaseException | None = None
        """After a failed write nothing more is written, so the journal has no gap."""
        self.is_closing = False
        """Its run has been dropped, and will release the thread in a moment."""
        self.is_tentative = True
        """What is queued may yet be discarded."""
        self.busy: set[str] = set()
        """The namespaces of the subgraphs that are running."""
        self._rows: list[Row] = []
        self._late = 0
        self._release: Release | None = None
        self.is_open = False
        self._lock = threading.Lock()

    @property
    def holds_claim(self) -> bool:
        return self.thread.owner == self.claim.owner

    def open(self, wait: bool = False) -> Machine[None]:
        """Claim the thread. Call `close` afterwards even if this raises."""
        desk, pause, began = self.desk, _POLL_SECONDS[0], time.monotonic()
        line = desk.join_line(self) if wait else None
        try:
            while (line and line[0] is not self) or not (yield from self._try_claim()):
                holder = desk.sessions.get(self.thread.owner)
                ends_soon = holder is not None and holder.is_closing
                if not wait and not (ends_soon and time.monotonic() - began < _CLOSING_SECONDS):
                    raise ConcurrencyError(
                        f"Thread {self.thread_id!r} is busy with another run. Try again when that "
                        'run has ended, or pass on_busy="wait" to queue behind it.'
                    )
                yield Sleep(pause)
                pause = min(pause * 1.5, _POLL_SECONDS[1])
        finally:
            if line is not None:
                desk.leave_line(self)
        self.seq, self.sealed, self.is_open = self.thread.seq, self.thread.sealed, True

    def _try_claim(self) -> Machine[bool]:
        while True:
            yield Turn(self.desk.claims, self)
            if self.error is not None:
                raise self.error
            owner = self.thread.owner
            if self.holds_claim or owner == self.claim.replaces or not self.desk.is_gone(owner):
                return self.holds_claim
            self.claim.replaces = owner

    def add(self, ns: str, record: Record, nonce: str = "", notes: Sequence[Record] = ()) -> Row:
        """Number and queue a record, and the notes that must be stored with it."""
        # Parallel tasks that slept on this lock would be woken in turns for ever after.
        while self._lock.locked():
            time.sleep(0)
        with self._lock:
            if not self.is_open or self.error is not None:
                return self._add_late(ns, record, nonce)
            seq = self.seq + 1
            if type(record) is Checkpoint:
                record.id = checkpoint_id(seq, nonce)
                if not record.base:
                    record.base = seq
            row = self.desk.codec.row(self.thread_id, ns, seq, record)
            if notes:
                rows = [row, *self._numbered(ns, notes, seq + 1)]
                self._rows += rows
                seq = rows[-1].seq
            else:
                self._rows.append(row)
            self.seq = seq
            if not ns:
                self.sealed = seq
            return row

    def _add_late(self, ns: str, record: Record, nonce: str) -> Row:
        """A subgraph that a node left running goes on, unstored: no task could resume it.

        One with `checkpointer=True`, whose namespace has no task's id, would lose its memory.
        """
        if self.error is not None or ":" not in ns:
            raise self.error or ConcurrencyError(f"The run on {self.thread_id!r} has ended.")
        self._late += 1
        if type(record) is Checkpoint:
            record.id = checkpoint_id(self.seq + self._late, nonce)
        return Row(self.seq + self._late, ns, False, 0, b"")

    def _numbered(self, ns: str, notes: Sequence[Record], first: int) -> list[Row]:
        row = self.desk.codec.row
        return [row(self.thread_id, ns, seq, note) for seq, note in enumerate(notes, first)]

    def flush(self, wait: bool = True) -> Sequence[Effect]:
        """Store what is queued. Without `wait` that is only begun, unless too much is behind."""
        if not self.is_open and self.error is None:
            return ()
        if wait or _is_backlog(self._rows) or self.error is not None:
            return (_Flush(self),)
        self.desk.commits.start(Turn(self.desk.commits, self))
        return ()

    def close(
        self,
        status: str | None = None,
        metadata: dict[str, Any] | None = None,
        due: float | None = None,
    ) -> Machine[None]:
        """Store what is queued and release the claim, in one write."""
        if not self.holds_claim:
            return
        earlier = self.error
        with self._lock:
            self.is_open = False
            release = self._release = Release(status, self.sealed, self.graph, metadata or {}, due)
        try:
            yield Turn(self.desk.commits, self)
            if earlier is None and self.error is not None:
                # The release was lost with the rows. Without them it may go through.
                self._release = release
                yield Turn(self.desk.commits, self)
                raise self.error
        finally:
            self.thread.owner = ""
            self.desk.forget(self)

    def discard(self) -> None:
        """Forget what is queued, when nothing has been stored since the claim."""
        self.take()
        self.seq, self.sealed = self.thread.seq, self.thread.sealed

    def take(self) -> Append | None:
        with self._lock:
            rows, self._rows = self._rows, []
            release, self._release = self._release, None
        if self.error is not None:
            rows, release = (
                [],
                release and replace(release, status="failed", sealed=self.thread.sealed),
            )
        return Append(self.thread_id, self.claim.owner, rows, release) if rows or release else None


class _Flush(Struct, Effect):
    session: Session

    def run(self) -> None:
        session = self.session
        session.desk.commits.do(session)
        if session.error is not None:
            raise session.error

    async def arun(self) -> None:
        session = self.session
        await Turn(session.desk.commits, session).arun()
        if session.error is not None:
            raise session.error


class Desk:
    """What the sessions of one saver share: batches, the line for a busy thread, lease renewal."""

    def __init__(self, backend: Backend, codec: RowCodec) -> None:
        self.backend, self.codec = backend, codec
        self.claims = Batcher(self._claim, backend.blocking)
        self.commits = Batcher(self._commit, backend.blocking)
        self.sessions: dict[str, Session] = {}
        self._lines: dict[str, deque[Session]] = {}
        self._lock = threading.Lock()
        self._renewer: threading.Thread | None = None
        self._unreleased: set[str] = set()

    def collect(self, thread_id: str) -> None:
        """Store what the thread's run has queued, for a reader.

        A store that ends with the process gains nothing from a write after every step, so runs
        leave their records in the queue until they end or somebody looks.
        """
        is_queued = self.sessions and not self.backend.blocking
        thread = self.backend.thread(thread_id) if is_queued else None
        session = None if thread is None else self.sessions.get(thread.owner)
        if session is not None and not session.is_tentative:
            self.commits.do(session)

    def is_gone(self, owner: str) -> bool:
        return owner in self._unreleased or (bool(owner) and owners.is_dead(owner))

    def forget(self, session: Session) -> None:
        self.sessions.pop(session.claim.owner, None)
        self._unreleased.discard(session.claim.replaces)
        if session.error is not None:
            self._unreleased.add(session.claim.owner)

    def join_line(self, session: Session) -> deque[Session]:
        with self._lock:
            line = self._lines.setdefault(session.thread_id, deque())
            line.append(session)
            return line

    def leave_line(self, session: Session) -> None:
        with self._lock:
            self._lines[session.thread_id].remove(session)
            if not self._lines[session.thread_id]:
                del self._lines[session.thread_id]

    def _claim(self, sessions: list[Session]) -> None:
        try:
            threads = self.backend.claim([session.claim for session in sessions])
        except BaseException as error:
            for session in sessions:
                self._unreleased.add(session.claim.owner)
                _fail(session, error)
            return
        for session, thread in zip(sessions, threads, strict=True):
            session.thread = thread
            if session.holds_claim:
                self.sessions[thread.owner] = session
        if self.backend.blocking:
            self._keep_renewing()

    def _commit(self, sessions: list[Session]) -> None:
        batch: dict[Session, Append] = {}
        for session in sessions:
            if session not in batch and (append := session.take()) is not None:
                batch[session] = append
        if batch:
            self._append(batch)

    def _append(self, batch: dict[Session, Append]) -> None:
        try:
            accepted = self.backend.append([*batch.values()])
        except BaseException as error:
            # One thread's trouble, such as a value too large for the disk, is not the others'.
            for session, append in batch.items():
                if len(batch) > 1 and isinstance(error, Exception):
                    self._append({session: append})
                else:
                    _fail(session, error)
            return
        if not all(accepted):
            for session, is_stored in zip(batch, accepted, strict=True):
                if not is_stored and session.error is None:
                    session.error = ConcurrencyError(
                        f"This run stalled and another has taken over thread {session.thread_id!r}"
                        ", so its last step was not stored."
                    )

    def _keep_renewing(self) -> None:
        with self._lock:
            if self._renewer is None or not self._renewer.is_alive():
                self._renewer = threading.Thread(target=self._renew, daemon=True)
                self._renewer.start()

    def _renew(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 4)
            with self._lock:
                claims = [session.claim for session in list(self.sessions.values())]
                if not claims:
                    self._renewer = None
                    return
            try:
                self.backend.renew(claims)
            except Exception:
                import logging

                logging.getLogger("stepwell").warning("Could not renew claims", exc_info=True)


def _is_backlog(rows: list[Row]) -> bool:
    return len(rows) >= _BACKLOG_ROWS or sum([len(row.body) for row in rows]) >= _BACKLOG_BYTES


def _fail(session: Session, error: BaseException) -> None:
    if session.error is not None:
        return
    session.error = error
    if isinstance(error, Exception) and not isinstance(error, StorageError):
        session.error = StorageError(
            f"Could not write to thread {session.thread_id!r}: {error}. Its last good checkpoint "
            "stands; when the store works again, resume it with invoke(None, config)."
        )
        session.error.__cause__ = error
