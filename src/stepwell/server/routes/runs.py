"""Starting, following and cancelling runs."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal, get_args
from urllib.parse import quote

from fastapi import Body as InBody
from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from stepwell.server import admission, following, tables
from stepwell.server.bodies import BatchedRun, Body, Id, Limit, Mode, Offset, RunBody
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError, not_found
from stepwell.server.routes.common import Call, Caller, Json, PathId, new_router, nothing
from stepwell.server.streams import END
from stepwell.server.tables import Run
from stepwell.server.wire import selected

router = new_router("runs")

Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=512)]
Action = Literal["interrupt", "rollback"]
Status = Literal["pending", "running", "success", "error", "interrupted", "timeout"]
Column = Literal[
    "run_id",
    "thread_id",
    "assistant_id",
    "created_at",
    "updated_at",
    "status",
    "metadata",
    "multitask_strategy",
]


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


_EVENT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("event", "data", "id")},
}
_STREAMING: dict[str, Any] = {
    "response_class": EventStream,
    "status_code": 200,
    "responses": {200: {"content": {EventStream.media_type: {"schema": _EVENT}}}},
}


class CancelBody(Body):
    thread_id: Id | None = None
    run_ids: Annotated[list[Id], Field(max_length=1000)] | None = None
    status: Literal["pending", "running", "all"] | None = None


def _headers(run: Run, rejoin: str = "") -> dict[str, str]:
    path = f"/threads/{quote(run.thread_id, safe='')}/runs/{run.run_id}"
    return {"Content-Location": path} | ({"Location": f"{path}/{rejoin}"} if rejoin else {})


async def _start(
    call: Caller, thread: str | None, body: RunBody, key: str | None, how: str
) -> Response:
    run = await admission.accept(call.service, call.who, thread, body, key=key, waits=how == "wait")
    cancels = body.on_disconnect == "cancel"
    if how == "wait":
        return await _wait(call, run, cancels)
    if how == "stream":
        return _stream(call, run, 0, [], cancels)
    return Json(run.shown(), headers=_headers(run))


async def _wait(call: Caller, run: Run, cancels: bool) -> Response:
    async def cancel_if_left() -> None:
        await call.request.receive()
        call.service.spawn(admission.cancel(call.service, [run], "interrupt"))

    watcher = asyncio.create_task(cancel_if_left()) if cancels else None
    try:
        return Json(await following.result_of(call.service, run), headers=_headers(run, "join"))
    except RefusedError as refusal:
        if refusal.status != 503:
            raise
        raise RefusedError(
            503, f"{refusal} It is at {_headers(run)['Content-Location']}."
        ) from None
    finally:
        if watcher is not None:
            watcher.cancel()


def _stream(call: Caller, run: Run, last_id: int, modes: list[str], cancels: bool) -> Response:
    service = call.service

    async def frames() -> AsyncIterator[bytes]:
        try:
            async with aclosing(following.frames(service, run, last_id, modes)) as source:
                async for frame in source:
                    yield frame
        except (asyncio.CancelledError, GeneratorExit):
            if cancels:
                service.spawn(admission.cancel(service, [run], "interrupt"))
            raise

    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(frames(), headers=_headers(run, "stream") | unbuffered)


@router.post("/runs/wait")
async def wait_without_thread(call: Call, body: RunBody, key: Key = None) -> Response:
    return await _start(call, None, body, key, "wait")


@router.post("/runs/stream", **_STREAMING)
async def stream_without_thread(call: Call, body: RunBody, key: Key = None) -> Response:
    return await _start(call, None, body, key, "stream")


@router.post("/runs")
async def create_without_thread(call: Call, body: RunBody, key: Key = None) -> Response:
    return await _start(call, None, body, key, "create")


@router.post("/threads/{thread_id}/runs/wait")
async def wait_run(call: Call, thread_id: PathId, body: RunBody, key: Key = None) -> Response:
    return await _start(call, thread_id, body, key, "wait")


@router.post("/threads/{thread_id}/runs/stream", **_STREAMING)
async def stream_run(call: Call, thread_id: PathId, body: RunBody, key: Key = None) -> Response:
    return await _start(call, thread_id, body, key, "stream")


@router.post("/threads/{thread_id}/runs")
async def create_run(call: Call, thread_id: PathId, body: RunBody, key: Key = None) -> Response:
    return await _start(call, thread_id, body, key, "create")


@router.post("/runs/batch")
async def create_batch(
    call: Call, body: Annotated[list[BatchedRun], InBody(max_length=1000)]
) -> Response:
    """All of the runs are accepted, or none."""
    ready = [await admission.prepare(call.service, call.who, one.thread_id, one) for one in body]
    return Json([run.shown() for run in await admission.admit(call.service, ready)])


def _own(call: Caller, sql: Sql, thread_id: str, run_id: str) -> Run:
    run = tables.run(sql, run_id)
    is_there = run is not None and run.thread_id == thread_id and run.status != "scheduled"
    if run is None or not is_there or not call.who.sees(run.owner):
        raise not_found("run", run_id)
    return run


async def _find(call: Caller, thread_id: str, run_id: str) -> Run:
    found: Run = await call.database.read(lambda sql: _own(call, sql, thread_id, run_id))
    return found


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    call: Call,
    thread_id: PathId,
    limit: Limit = 10,
    offset: Offset = 0,
    status: Status | None = None,
    select: Annotated[list[str] | None, Query()] = None,
) -> Response:
    await call.service.thread(thread_id, call.who)
    columns = _choices("select", select, Column)
    wanted = f"thread_id = ? AND status {'=' if status else '!='} ?"
    page = f"{wanted} ORDER BY created_at DESC LIMIT ? OFFSET ?"
    values = thread_id, status or "scheduled", limit, offset
    found = await call.database.read(lambda sql: tables.runs(sql, page, *values))
    return Json([selected(run.shown(), columns) for run in found])


def _choices(name: str, given: list[str] | None, allowed: Any) -> list[str]:
    """Python's client repeats a parameter, and JavaScript's may send a JSON array."""
    found = [one for one in given or () if one]
    try:
        found = json.loads(found[0]) if len(found) == 1 and found[0][0] == "[" else found
        if all(one in get_args(allowed) for one in found):
            return found
    except (ValueError, RecursionError):
        pass
    raise RefusedError(422, f"query.{name}: choose from {', '.join(get_args(allowed))}")


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(call: Call, thread_id: PathId, run_id: PathId) -> Response:
    return Json((await _find(call, thread_id, run_id)).shown())


@router.delete("/threads/{thread_id}/runs/{run_id}", status_code=204)
async def delete_run(call: Call, thread_id: PathId, run_id: PathId) -> Response:
    if not (await _find(call, thread_id, run_id)).is_over:
        raise RefusedError(409, "This run has not ended. Cancel it first.")
    await call.database.transact(lambda sql: tables.delete_run(sql, run_id))
    return nothing()


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(
    call: Call, thread_id: PathId, run_id: PathId, cancel_on_disconnect: bool = False
) -> Response:
    return await _wait(call, await _find(call, thread_id, run_id), cancel_on_disconnect)


@router.get("/threads/{thread_id}/runs/{run_id}/stream", **_STREAMING)
async def join_stream(
    call: Call,
    thread_id: PathId,
    run_id: PathId,
    cancel_on_disconnect: bool = False,
    stream_mode: Annotated[list[str] | None, Query()] = None,
    last_event_id: Annotated[int, Header(ge=-1, lt=END)] = 0,
) -> Response:
    """Without Last-Event-ID, the stream starts at the run's first event."""
    modes = _choices("stream_mode", stream_mode, Mode)
    run = await _find(call, thread_id, run_id)
    return _stream(call, run, last_event_id, modes, cancel_on_disconnect)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(
    call: Call, thread_id: PathId, run_id: PathId, wait: bool = False, action: Action = "interrupt"
) -> Response:
    run = await _find(call, thread_id, run_id)
    if not await admission.cancel(call.service, [run], action):
        raise RefusedError(409, "This run has already ended.")
    if wait:
        await following.end_of(call.service, run)
    return nothing()


@router.post("/runs/cancel", status_code=204)
async def cancel_runs(call: Call, body: CancelBody, action: Action = "interrupt") -> Response:
    if body.status is None and body.run_ids is None:
        raise RefusedError(422, "Say which runs to cancel: give status, or thread_id and run_ids.")
    chosen = [
        run
        for run in await call.database.read(lambda sql: tables.runs(sql, tables.ACTIVE))
        if call.who.sees(run.owner)
        and body.thread_id in (None, run.thread_id)
        and body.status in (None, "all", run.status)
        and (body.run_ids is None or run.run_id in body.run_ids)
    ]
    await admission.cancel(call.service, chosen, action)
    return nothing()
