"""What a caller of the inspector may see: every thread of the store, or only its own."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from msgspec.structs import replace

from stepwell.checkpoint import listing
from stepwell.checkpoint import sql as journal_sql
from stepwell.checkpoint.backend import Query as Wanted
from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.rows import EncryptionKeyError
from stepwell.errors import CorruptRecordError, FormatVersionError
from stepwell.graph.shape import keyed_shape
from stepwell.inspector.inbox import Inbox, Lister
from stepwell.inspector.threads import NotFoundError, Thread, Threads
from stepwell.server import tables
from stepwell.server.auth import Identity
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError, not_found
from stepwell.server.service import Service

T = TypeVar("T")
THREAD_ID: dict[str, Any] = {"min_length": 1, "max_length": 512, "pattern": r"^[^\x00]+$"}
ThreadId = Annotated[str, Query(**THREAD_ID)]
"""In the query, since a program may give a thread an id with a slash."""


class Looker:
    def __init__(self, request: Request) -> None:
        state = request.app.state
        self.saver: BaseCheckpointSaver = state.saver
        self.service: Service | None = state.service
        self.who: Identity = request.scope["stepwell.identity"]
        self.inbox: Inbox = state.inbox
        self._threads: Threads = state.threads
        if self.service is None and not self.who.sees_all:
            raise RefusedError(403, "This shows a whole store, so it needs a key that sees all.")

    async def known(self, thread_id: str) -> tables.Thread | None:
        """The server's own row, which a thread that a program made does not have."""
        if self.service is None:
            return None
        row = await self.service.database.read(lambda sql: tables.thread(sql, thread_id))
        if not self.who.sees_all and (row is None or row.owner != self.who.name):
            raise not_found("thread", thread_id)
        return row

    async def thread(self, thread_id: str, read: Callable[[Thread], T]) -> T:
        if not self.who.sees_all:
            await self.known(thread_id)
        return await self.saver.off_loop(
            lambda: _refusing(lambda: read(self._threads.open(thread_id)))
        )

    async def threads(self, read: Callable[[Lister], T]) -> T:
        if self.service is None or self.who.sees_all:
            return await self.saver.off_loop(lambda: _refusing(lambda: read(self.saver.threads)))
        return await self.service.database.read(
            lambda sql: _refusing(lambda: read(partial(self._own, sql)))
        )

    def _own(self, sql: Sql, status: str | None = None, **wanted: Any) -> list[listing.ThreadInfo]:
        find = partial(self._find_own, sql)
        return listing.page(self.saver.desk, listing.query(**wanted), status, find)

    def _find_own(self, sql: Sql, wanted: Wanted) -> list[ThreadRow]:
        """Metadata may be encrypted, so it is matched here and not in SQL."""
        found: list[ThreadRow] = []
        own = """EXISTS (SELECT 1 FROM stepwell_api_threads AS a
            WHERE a.thread_id = t.thread_id AND a.owner = ? AND is_temporary = 0)"""
        page = wanted
        while len(found) < wanted.limit:
            tests, values = journal_sql.conditions(page, "?")
            select = f"""SELECT thread_id FROM stepwell_threads AS t
                WHERE {" AND ".join([*tests, own])}
                ORDER BY {journal_sql.ORDER[page.order]} LIMIT ?"""
            ids = sql(select, *values, self.who.name, page.limit)
            rows = [row for (one,) in ids if (row := self.saver.backend.thread(one))]
            found += filter(wanted.matches, rows)
            if len(ids) < page.limit or not rows:
                break
            page = replace(page, after=page.position(rows[-1]))
        return found[: wanted.limit]

    async def graph_of(self, thread_id: str) -> str | None:
        """The served graph that can run a thread. A program's thread is known by its shape."""
        if self.service is None:
            return None
        graphs, row = self.service.graphs, await self.known(thread_id)
        if row is not None and row.graph_id:
            return row.graph_id if row.graph_id in graphs and not row.is_temporary else None
        key, name = await self.thread(thread_id, lambda t: (t.shape_key(t.row.seq), t.row.graph))
        same = [one for one, graph in graphs.items() if keyed_shape(graph).key == key]
        # All graphs that have no name of their own share one.
        named = [one for one, graph in graphs.items() if graph.name == name != "LangGraph"]
        return found[0] if len(found := same or named) == 1 else None


def _refusing(read: Callable[[], T]) -> T:
    try:
        return read()
    except NotFoundError as error:
        raise RefusedError(404, str(error)) from None
    except (ValueError, CorruptRecordError, EncryptionKeyError, FormatVersionError) as error:
        raise RefusedError(422, str(error)) from None


async def _looker(request: Request) -> Looker:
    return Looker(request)


Look = Annotated[Looker, Depends(_looker)]
