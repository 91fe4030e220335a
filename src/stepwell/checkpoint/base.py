"""What every saver does, on top of its back end's primitives."""

from __future__ import annotations

import builtins
import heapq
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from stepwell import effects
from stepwell.checkpoint import address, listing, retention
from stepwell.checkpoint.address import Address, Config, as_config, checked_thread_id
from stepwell.checkpoint.backend import Append, Backend, Release, ThreadRow
from stepwell.checkpoint.heads import Heads, Recent
from stepwell.checkpoint.listing import Age, Moment, ThreadInfo
from stepwell.checkpoint.rows import Keys, RowCodec
from stepwell.checkpoint.session import Desk, Session
from stepwell.checkpoint.shapes import GraphShape, Shapes, with_edits
from stepwell.checkpoint.source import ThreadSource
from stepwell.connections.closing import Closing, Done
from stepwell.constants import INTERRUPT
from stepwell.effects import Io
from stepwell.errors import ConcurrencyError, CorruptRecordError
from stepwell.journal.codec import thaw
from stepwell.journal.reader import LAST, Head, Reader, Stored
from stepwell.journal.records import BOOKS, EDITS, Asked, Checkpoint, Finished, Record, task_id
from stepwell.journal.writes import spelled_out, unpack
from stepwell.types import Interrupt

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

T = TypeVar("T")
_COPY_PAGE = 256


class CheckpointTuple(NamedTuple):
    config: RunnableConfig
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    parent_config: RunnableConfig | None = None
    pending_writes: list[tuple[str, str, Any]] | None = None


class BaseCheckpointSaver(Closing):
    """Keeps threads. Every saver serves both sync and async calls."""

    def __init__(self, backend: Backend, encryption_key: Keys = None) -> None:
        self.codec = RowCodec(encryption_key)
        self.backend = self.codec.guard(backend)
        self.desk = Desk(self.backend, self.codec)
        self.heads = Heads()
        self.shapes = Shapes(self.backend, self.codec)

    def __class_getitem__(cls, _: Any) -> Any:
        return cls

    def setup(self) -> Done[None]:
        """Make or check the tables now, rather than at first use. Awaiting this is optional."""
        self.backend.setup()
        return Done(None)

    def close(self) -> None:
        self.backend.close()

    def io(self, function: Callable[[], Any]) -> Io:
        return Io(function, self.backend.blocking)

    def _source(self, thread_id: str) -> ThreadSource:
        return ThreadSource(self.backend, self.codec, thread_id)

    def reader(self, thread_id: str, ns: str = "") -> Reader:
        self.desk.collect(thread_id)
        return Reader(self._source(thread_id), ns)

    def namespaces(self, thread_id: str) -> builtins.list[str]:
        self.desk.collect(thread_id)
        return self.backend.namespaces(thread_id)

    def load(self, at: Address, thread: ThreadRow | None = None) -> Head | None:
        """The checkpoint that `at` names, or else the latest of its namespace."""
        if at.checkpoint_id is not None:
            return self.reader(at.thread_id, at.ns).at(at.checkpoint_id)
        thread = None if at.ns else thread or self.backend.thread(at.thread_id)
        recent = None if thread is None else self.heads.get(thread)
        if thread is not None and recent is not None and recent.seq == thread.seq:
            return recent.head
        head = self.reader(at.thread_id, at.ns).head(known=recent.head if recent else None)
        _check_whole(thread, head)
        is_live = recent is not None and recent.tracker is not None
        if thread and head and not thread.owner and head.end == thread.sealed and not is_live:
            # Whoever reads a thread is likely to read it again, or to resume it.
            self.heads.put(at.thread_id, Recent(thread.epoch, thread.seq, head))
        return head

    def history(
        self,
        at: Address,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[Head]:
        """Newest first. Each head is good until the next one is taken."""
        if at.checkpoint_id is not None:
            one = self.load(at)
            if one is not None and address.matches(one.checkpoint, filter or {}):
                yield one
            return
        stop = (as_config(before).get("configurable") or {}).get("checkpoint_id")

        def wanted(checkpoint: Checkpoint) -> bool:
            return checkpoint.id != stop and (not filter or address.matches(checkpoint, filter))

        thread = None if at.ns or filter or stop else self.backend.thread(at.thread_id)
        heads = self.reader(at.thread_id, at.ns).history(stop, wanted)
        first = next(heads, None)
        _check_whole(thread, first)
        if first is not None and limit != 0:
            yield first
            yield from islice(heads, None if limit is None else max(limit - 1, 0))

    def get(self, config: Config) -> dict[str, Any] | None:
        found = self.get_tuple(config)
        return None if found is None else found.checkpoint

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        at = Address.of(config)
        head = self.load(at)
        return None if head is None else _as_tuple(at, head)

    def list(
        self,
        config: Config | None,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first within a thread. With no config, those of every thread."""
        given = as_config(config).get("configurable") or {}

        def of_namespace(at: Address) -> Iterator[CheckpointTuple]:
            return (_as_tuple(at, head) for head in self.history(at, filter, before))

        def of_thread(at: Address) -> Iterator[CheckpointTuple]:
            is_named = given.get("checkpoint_ns") is not None
            spaces = [at.ns] if is_named else self.namespaces(at.thread_id)
            found = [of_namespace(at._replace(ns=ns)) for ns in spaces]
            return heapq.merge(*found, key=lambda t: t.checkpoint["id"], reverse=True)

        every = (Address(thread.thread_id) for thread in listing.every(self.backend))
        threads = [Address.of(config)] if "thread_id" in given else every
        yield from islice((found for at in threads for found in of_thread(at)), limit)

    def thread(self, thread_id: object) -> ThreadInfo | None:
        """A thread's status, graph, metadata and times, or None if there is no such thread."""
        found = self.backend.thread(checked_thread_id(thread_id))
        return None if found is None else listing.describe(self.desk, found)

    def graph_shape(self, thread_id: object) -> GraphShape | None:
        """The nodes and edges of the graph that last ran a thread, with the thread's own edits.

        None if no run has stored any. Runs on an `InMemorySaver` do not.
        """
        thread_id = checked_thread_id(thread_id)
        head = self.load(Address(thread_id))
        if head is None or (shape := self.shapes.get(self.shape_key(thread_id, head.end))) is None:
            return None
        return with_edits(shape, head.tree.get(EDITS, ()))

    def shape_key(self, thread_id: str, seq: int) -> str:
        """That of the run which wrote the top-level record `seq`."""
        while page := self._source(thread_id).page("", 0, seq, _COPY_PAGE, True):
            for stored in page:
                if key := getattr(stored.record, "shape", ""):
                    return key
            seq = page[-1].seq - 1
        return ""

    def threads(
        self,
        *,
        status: str | None = None,
        graph: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        prefix: str | None = None,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        due_before: Moment | None = None,
        limit: int = 100,
        after: ThreadInfo | str | None = None,
    ) -> builtins.list[ThreadInfo]:
        """A page of threads. For the next, pass its last item or that item's `cursor` as `after`.

        The most recently updated come first. With `due_before` the earliest deadline does, and
        otherwise with `prefix` the lowest id: `prefix=""` so walks all threads, missing none that
        runs meanwhile. An age is a `timedelta`, a number of seconds or a `datetime`.
        """
        query = listing.query(
            graph, metadata, prefix, older_than, newer_than, due_before, limit, after
        )
        return listing.page(self.desk, query, status)

    def delete_thread(self, thread_id: object) -> None:
        """Delete a thread with all its history. A thread that is running is refused."""
        thread_id = checked_thread_id(thread_id)
        with self.holding(thread_id) as session:
            self._ended(session, self.backend.delete(session.claim))

    def _ended(self, session: Session, was_held: bool) -> None:
        """Note that a write has ended the session's claim."""
        _check_held(session, was_held)
        session.thread.owner = ""
        self.desk.forget(session)
        self.heads.put(session.thread_id, None)

    def copy_thread(self, source_thread_id: object, target_thread_id: object) -> None:
        """Copy a thread with all its history and open questions to an id that is not in use."""
        source = checked_thread_id(source_thread_id)
        self.desk.collect(source)
        thread = self.backend.thread(source)
        if thread is None:
            return
        with self.holding(checked_thread_id(target_thread_id)) as session:
            if session.seq:
                raise ValueError(
                    f"Thread {session.thread_id!r} already exists. Delete it first, or copy to "
                    "another id."
                )
            found = [(ns, one.seq, one.record) for ns, one in self.records(source, thread.seq)]
            if getattr(self.backend.thread(source), "epoch", None) != thread.epoch:
                raise ConcurrencyError(
                    f"Thread {source!r} was rewritten while it was being copied."
                )
            if max((seq for ns, seq, _ in found if not ns), default=0) < thread.sealed:
                _check_whole(thread, None)
            self.rewrite(session, found)
            status = "crashed" if thread.owner else thread.status
            release = Release(status, session.sealed, thread.graph, thread.metadata, thread.due)
            last = Append(session.thread_id, session.claim.owner, [], release)
            self._ended(session, self.backend.append([last])[0])

    def prune(
        self,
        thread_ids: Iterable[object],
        *,
        keep_last: int | None = None,
        older_than: Age | None = None,
        strategy: Literal["keep_latest", "delete"] = "keep_latest",
    ) -> None:
        """Drop old checkpoints: all but the latest, or those that neither condition keeps."""
        has_condition = keep_last is not None or older_than is not None
        if strategy != "keep_latest" and (strategy != "delete" or has_condition):
            raise ValueError(
                'strategy is "keep_latest", or "delete" without keep_last and older_than; '
                f"got {strategy!r}."
            )
        for thread_id in _checked_ids(thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                retention.prune(self, thread_id, keep_last if has_condition else 1, older_than)

    def erase_field(self, thread_id: object, field: str) -> None:
        """Remove one field from the whole history of a thread."""
        retention.erase_field(self, thread_id, field)
        self._erased()

    def reencrypt(self, thread_ids: Iterable[object] | None = None) -> builtins.list[str]:
        """Store threads, by default all, under the first key. Return the ids of those left out.

        A thread is left out if it is running. Call this again with those ids.
        """
        every = (thread.thread_id for thread in listing.every(self.backend))
        busy = []
        for thread_id in every if thread_ids is None else _checked_ids(thread_ids):
            try:
                with self.holding(thread_id) as session:
                    self.load(Address(thread_id), session.thread)
                    found = [(ns, one.seq, one.record) for ns, one in self.records(thread_id)]
                    keys = {getattr(record, "shape", "") for _, _, record in found}
                    for keyed in self.shapes.each(keys - self.shapes.stored):
                        self.shapes.put(keyed)
                    self.rewrite(session, found)
            except ConcurrencyError:
                busy.append(thread_id)
        self._erased()
        return busy

    def _erased(self) -> None:
        """Remove the last traces of replaced records, where a client can do so."""

    def records(self, thread_id: str, upto: int = LAST) -> Iterator[tuple[str, Stored]]:
        """Every record of a thread with its namespace, oldest first."""

        def of_namespace(ns: str) -> Iterator[tuple[str, Stored]]:
            low = 0
            while page := self._source(thread_id).page(ns, low, upto, _COPY_PAGE, False):
                yield from ((ns, stored) for stored in page)
                low = page[-1].seq + 1

        spaces = map(of_namespace, self.namespaces(thread_id))
        return heapq.merge(*spaces, key=lambda found: found[1].seq)

    def rewrite(self, session: Session, records: Iterable[tuple[str, int, Record]]) -> None:
        """Replace all the records of a held thread with these (namespace, seq, record), at once.

        They may be read lazily from the thread itself. `session.thread.metadata` is stored too.
        """
        thread_id = session.thread_id
        for effect in session.flush():
            effect.run()
        rows = [self.codec.row(thread_id, ns, seq, record) for ns, seq, record in records]
        rows.sort(key=lambda row: row.seq)
        sealed = max((row.seq for row in rows if not row.ns), default=0)
        self.heads.put(thread_id, None)
        # If the write fails we cannot know which rows are stored, and this is true of both.
        session.sealed = session.thread.sealed = min(sealed, session.thread.sealed)
        metadata = session.thread.metadata
        _check_held(session, self.backend.rewrite(session.claim, rows, sealed, metadata))
        session.thread = self.backend.thread(thread_id) or session.thread
        session.seq, session.sealed = session.thread.seq, sealed

    @contextmanager
    def holding(self, thread_id: str) -> Iterator[Session]:
        """Claim a thread for the length of a `with` block. What it adds is stored all or none."""
        session = Session(self.desk, thread_id)
        try:
            effects.run(session.open())
            yield session
        except BaseException:
            session.discard()
            raise
        finally:
            effects.run(session.close())

    async def aget(self, config: Config) -> dict[str, Any] | None:
        return await self.off_loop(partial(self.get, config))

    async def aget_tuple(self, config: Config) -> CheckpointTuple | None:
        return await self.off_loop(partial(self.get_tuple, config))

    def alist(self, config: Config | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        return self.each_off_loop(self.list(config, **options))

    async def athread(self, thread_id: object) -> ThreadInfo | None:
        return await self.off_loop(partial(self.thread, thread_id))

    async def agraph_shape(self, thread_id: object) -> GraphShape | None:
        return await self.off_loop(partial(self.graph_shape, thread_id))

    async def athreads(self, **conditions: Any) -> builtins.list[ThreadInfo]:
        return await self.off_loop(partial(self.threads, **conditions))

    async def adelete_thread(self, thread_id: object) -> None:
        await self.off_loop(partial(self.delete_thread, thread_id))

    async def acopy_thread(self, source_thread_id: object, target_thread_id: object) -> None:
        await self.off_loop(partial(self.copy_thread, source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Iterable[object], **options: Any) -> None:
        await self.off_loop(partial(self.prune, thread_ids, **options))

    async def aerase_field(self, thread_id: object, field: str) -> None:
        await self.off_loop(partial(self.erase_field, thread_id, field))

    async def areencrypt(self, thread_ids: Iterable[object] | None = None) -> builtins.list[str]:
        return await self.off_loop(partial(self.reencrypt, thread_ids))

    async def off_loop(self, function: Callable[[], T]) -> T:
        result: T = await self.io(function).arun()
        return result

    async def each_off_loop(self, items: Iterator[T]) -> AsyncIterator[T]:
        """Batches start small, so the first item comes soon, and grow, so the rest come cheaply."""
        size = 1
        batch: builtins.list[T]
        while batch := await self.off_loop(partial(builtins.list, islice(items, size))):
            for item in batch:
                yield item
            size = min(size * 2, 16)


def _checked_ids(given: Iterable[object]) -> list[str]:
    return [checked_thread_id(one) for one in ([given] if isinstance(given, str) else given)]


def _check_held(session: Session, was_held: bool) -> None:
    if not was_held:
        raise ConcurrencyError(f"Another run has taken over thread {session.thread_id!r}.")


def _check_whole(thread: ThreadRow | None, head: Head | None) -> None:
    if thread is not None and (head.end if head else 0) < thread.sealed:
        raise CorruptRecordError(
            f"Record {thread.sealed}, the newest of thread {thread.thread_id!r}, is missing. "
            "Restore the store from a backup, or delete the thread."
        )


def _as_tuple(at: Address, head: Head) -> CheckpointTuple:
    record = head.checkpoint
    results = [note.result for note in head.notes if isinstance(note, Finished)]
    results += head.results
    writes = [
        (task_id(record.id, result.task), write.field, thaw(unpack(write, head.tree)))
        for result in sorted(results, key=lambda result: result.task)
        for write in map(spelled_out, result.writes)
    ]
    asked = {note.task: note.questions for note in head.notes if isinstance(note, Asked)}
    for index, questions in asked.items():
        shown = [Interrupt(thaw(question.value), question.id) for question in questions]
        writes.append((task_id(record.id, index), INTERRUPT, shown))
    changed = {name for c in record.changes for name in (c[1] if c[0] == "copy" else c[1][:1])}
    checkpoint = {
        "v": record.v,
        "id": record.id,
        "ts": address.timestamp(record.at),
        "channel_values": {
            name: thaw(tree) for name, tree in head.tree.items() if name not in BOOKS
        },
        "channel_versions": {},
        "versions_seen": {},
        "updated_channels": sorted(changed - BOOKS),
    }
    config = at.config(record.id, {})
    parent = at.config(record.parent, {}) if record.parent else None
    return CheckpointTuple(config, checkpoint, address.metadata(record), parent, writes)
