"""Making, finding, copying and deleting threads."""

import json
import time
import uuid
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field

from stepwell.server import admission, following, tables
from stepwell.server.bodies import Body, CommandBody, Id, Limit, Metadata, Offset, Page
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError, not_found
from stepwell.server.orders import Order, add_timer, as_command
from stepwell.server.routes import states
from stepwell.server.routes.common import Call, Caller, Json, PathId, new_router, nothing
from stepwell.server.tables import THREAD, Run, Thread
from stepwell.server.wire import moment, selected
from stepwell.types import StateUpdate

router = new_router("threads")

_STATUS = f"""CASE WHEN EXISTS (SELECT 1 FROM stepwell_api_runs WHERE thread_id = t.thread_id
    AND {tables.ACTIVE} AND start_at <= ?) THEN 'busy' ELSE status END"""
_SHOWN = f"""(SELECT {THREAD.replace("status", f"{_STATUS} AS status")}
    FROM stepwell_api_threads AS t WHERE is_temporary = 0) AS shown"""
Ids = Annotated[list[Id], Field(max_length=1000)]


class Update(Body):
    values: Any = None
    command: CommandBody | None = None
    as_node: str | None = None

    def as_state_update(self) -> StateUpdate:
        command = self.command and as_command(self.command.model_dump(exclude_unset=True))
        return StateUpdate(command or self.values, self.as_node)


class Superstep(Body):
    updates: list[Update]


class ThreadChange(Body):
    metadata: Metadata | None = None


class ThreadBody(ThreadChange):
    thread_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] | None = None
    supersteps: list[Superstep] | None = None


class ThreadFilter(ThreadChange):
    ids: Ids | None = None
    status: Literal["idle", "busy", "interrupted", "error"] | None = None


Column = Literal[
    "thread_id", "created_at", "updated_at", "metadata", "status", "values", "interrupts"
]


class ThreadSearch(ThreadFilter, Page):
    sort_by: Literal["thread_id", "status", "created_at", "updated_at"] | None = None
    select: list[Column] | None = None


class PruneBody(Body):
    thread_ids: Ids
    strategy: Literal["delete", "keep_latest"] = "delete"


def _where(call: Caller, wanted: ThreadFilter) -> tuple[str, list[Any]]:
    metadata = dict(wanted.metadata or {})
    graph_id = metadata.pop("graph_id") if isinstance(metadata.get("graph_id"), str) else None
    conditions = {
        "owner = ?": None if call.who.sees_all else call.who.name,
        "status = ?": wanted.status,
        "graph_id = ?": graph_id,
        call.database.has_metadata: json.dumps(metadata) if metadata else None,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    parts, values = ["1 = 1", *given], [time.time(), *given.values()]
    if wanted.ids is not None:
        parts.append(f"thread_id IN ({', '.join('?' * len(wanted.ids)) or 'NULL'})")
    return f"{_SHOWN} WHERE {' AND '.join(parts)}", values + (wanted.ids or [])


def _shown(call: Caller, thread: Thread, columns: list[Any] | None) -> dict[str, Any]:
    graph = {"graph_id": thread.graph_id} if thread.graph_id else {}
    document = {
        "thread_id": thread.thread_id,
        "created_at": moment(thread.created_at),
        "updated_at": moment(thread.updated_at),
        "metadata": json.loads(thread.metadata) | graph,
        "status": thread.status,
        "values": None,
        "interrupts": {},
    }
    view = call.service.views.get(thread.graph_id)
    if view is not None and (not columns or {"values", "interrupts"} & set(columns)):
        state, show = view.read(thread.thread_id)
        document["values"] = show(state.values) if state.created_at else None
        document["interrupts"] = {t.id: show(t.interrupts) for t in state.tasks if t.interrupts}
    return selected(document, columns)


async def _search(call: Caller, wanted: ThreadSearch) -> list[dict[str, Any]]:
    source, values = _where(call, wanted)
    order = f"{wanted.sort_by or 'created_at'} {wanted.sort_order or 'desc'}, thread_id"
    query = f"SELECT {THREAD} FROM {source} ORDER BY {order} LIMIT ? OFFSET ?"
    rows = await call.database.rows(query, *values, wanted.limit, wanted.offset)
    return await call.service.saver.off_loop(
        lambda: [_shown(call, Thread(*row), wanted.select) for row in rows]
    )


@router.get("/threads/{thread_id}")
async def get_thread(call: Call, thread_id: PathId) -> Response:
    if not (found := await _search(call, ThreadSearch(ids=[thread_id]))):
        raise not_found("thread", thread_id)
    return Json(found[0])


@router.post("/threads")
async def create_thread(call: Call, body: ThreadBody) -> Response:
    metadata = body.metadata or {}
    thread_id, graph_id = (
        body.thread_id or str(uuid.uuid4()),
        str(metadata.pop("graph_id", None) or ""),
    )
    if graph_id:
        call.service.view(graph_id)
    thread = Thread(thread_id, call.who.name, graph_id, json.dumps(metadata))

    def create(sql: Sql) -> bool:
        is_new = tables.insert(sql, thread)
        if is_new and body.thread_id:
            admission.check_adoption(call.service, call.who, thread_id)
        return is_new

    if not await call.database.transact(create):
        if body.if_exists != "do_nothing":
            raise RefusedError(409, f"Thread {thread_id!r} already exists.")
    elif body.supersteps:
        steps = [[one.as_state_update() for one in step.updates] for step in body.supersteps]
        try:
            await states.edit(call, thread, {}, steps)
        except RefusedError:
            await call.database.transact(lambda sql: tables.delete_threads(sql, thread_id))
            raise
    return await get_thread(call, thread_id)


@router.post("/threads/search")
async def search_threads(call: Call, body: ThreadSearch) -> Response:
    return Json(await _search(call, body))


@router.post("/threads/count")
async def count_threads(call: Call, body: ThreadFilter) -> Response:
    source, values = _where(call, body)
    return Json((await call.database.rows(f"SELECT count(*) FROM {source}", *values))[0][0])


@router.get("/questions")
async def open_questions(
    call: Call, graph_id: Id | None = None, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Questions on all threads, longest waiting first. `limit` and `offset` count threads."""
    wanted = ThreadSearch(
        status="interrupted",
        metadata={"graph_id": graph_id} if graph_id else None,
        sort_by="updated_at",
        sort_order="asc",
        limit=limit,
        offset=offset,
    )
    return Json(
        [
            {**question, **selected(thread, ["thread_id", "metadata", "updated_at"])}
            for thread in await _search(call, wanted)
            for questions in thread["interrupts"].values()
            for question in questions
        ]
    )


@router.patch("/threads/{thread_id}")
async def update_thread(call: Call, thread_id: PathId, body: ThreadChange) -> Response:
    known, metadata = await call.service.thread(thread_id, call.who), body.metadata or {}
    graph_id = str(metadata.pop("graph_id", None) or known.graph_id)
    if graph_id != known.graph_id:
        if known.graph_id:
            # Another graph would not know which of the thread's fields are secret.
            raise RefusedError(409, f"This thread belongs to the graph {known.graph_id!r}.")
        call.service.view(graph_id)

    def merge(sql: Sql) -> None:
        if (thread := tables.lock(sql, thread_id)) is not None:
            merged = json.dumps(json.loads(thread.metadata) | metadata)
            tables.update(sql, thread, metadata=merged, graph_id=thread.graph_id or graph_id)

    await call.database.transact(merge)
    return await get_thread(call, thread_id)


@router.post("/threads/{thread_id}/copy")
async def copy_thread(call: Call, thread_id: PathId) -> Response:
    source = await call.service.thread(thread_id, call.who)
    twin = Thread(str(uuid.uuid4()), call.who.name, source.graph_id, source.metadata, source.status)

    def deadline(sql: Sql) -> Run | None:
        waiting = tables.runs(sql, "thread_id = ? AND status = 'scheduled'", thread_id)
        return tables.run(sql, waiting[0].run_id, with_request=True) if waiting else None

    def record(sql: Sql) -> Run | None:
        tables.insert(sql, twin)
        if like is None or like.request is None:
            return None
        like.thread_id, like.owner = twin.thread_id, twin.owner
        return add_timer(call.database, sql, like, Order.of(call.database, like), like.start_at)

    # Read first, since the deadline may pass while the thread is being copied.
    like = await call.database.read(deadline)
    await call.service.saver.acopy_thread(thread_id, twin.thread_id)
    if (timer := await call.database.transact(record)) is not None:
        await call.service.send(timer)
    return await get_thread(call, twin.thread_id)


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(call: Call, thread_id: PathId) -> Response:
    """Its unfinished runs are cancelled, and its crons are deleted with it."""
    service = call.service
    await service.thread(thread_id, call.who)
    for cron in await call.database.read(lambda sql: service.crons.under(sql, thread_id)):
        await service.dispatcher.schedule(cron["cron_id"], None)
    await call.database.transact(lambda sql: service.crons.delete_under(sql, thread_id))
    active = await call.database.read(lambda sql: tables.active(sql, thread_id))
    for run in await admission.cancel(service, active, "interrupt"):
        await following.end_of(service, run)
    await service.saver.adelete_thread(thread_id)

    def delete(sql: Sql) -> None:
        tables.lock(sql, thread_id)
        if tables.active(sql, thread_id) or service.saver.thread(thread_id):
            raise RefusedError(409, "A run was started while the thread was being deleted.")
        tables.delete_threads(sql, thread_id)

    await call.database.transact(delete)
    return nothing()


@router.post("/threads/prune")
async def prune_threads(call: Call, body: PruneBody) -> Response:
    threads = [await call.service.thread(one, call.who) for one in dict.fromkeys(body.thread_ids)]
    for thread in threads:
        if body.strategy == "delete":
            await delete_thread(call, thread.thread_id)
        else:
            await call.database.read(partial(states.check_idle, thread.thread_id))
            await call.service.saver.aprune([thread.thread_id])
    return Json({"pruned_count": len(threads)})
