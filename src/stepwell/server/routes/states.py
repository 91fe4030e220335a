"""Reading and editing the state of a thread."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import Response

from stepwell.errors import ConcurrencyError
from stepwell.journal.changes import diff
from stepwell.server import tables
from stepwell.server.bodies import AtCheckpoint, Body, Id, Limit, Metadata, Place
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError, describe, is_outage, not_found
from stepwell.server.routes.common import Call, Caller, Json, PathId, new_router
from stepwell.server.tables import Thread
from stepwell.server.views import View, place
from stepwell.types import StateSnapshot, StateUpdate

router = new_router("state")


class StateQuery(AtCheckpoint):
    subgraphs: bool | None = None


class StateEdit(AtCheckpoint):
    values: Any = None
    as_node: str | None = None


class Before(Body):
    configurable: Place


class HistoryQuery(AtCheckpoint):
    limit: Limit = 10
    before: Id | Place | Before | None = None
    metadata: Metadata | None = None


def _config(thread_id: str, at: dict[str, Any]) -> dict[str, Any]:
    if at.get("thread_id", thread_id) != thread_id:
        raise RefusedError(422, "The thread is named by the path. The checkpoint names another.")
    return {"configurable": {**at, "thread_id": thread_id}}


async def _reading(call: Caller, thread_id: str, read: Callable[[View], Any]) -> Response:
    thread = await call.service.thread(thread_id, call.who)
    if not thread.graph_id and await call.service.saver.athread(thread_id):
        raise RefusedError(409, "Say which graph this thread belongs to, in metadata.graph_id.")
    # A thread on which nothing has run is empty by any graph.
    view = call.service.view(thread.graph_id or next(iter(call.service.views)))
    try:
        return Json(await call.service.saver.off_loop(partial(read, view)))
    except ValueError as error:
        raise RefusedError(422, describe(error)["message"]) from None


def _snapshot(view: View, thread_id: str, at: dict[str, Any], subgraphs: bool) -> StateSnapshot:
    snapshot = view.graph.get_state(_config(thread_id, at), subgraphs=subgraphs)
    if snapshot.created_at is None and "checkpoint_id" in at:
        raise not_found("checkpoint", at["checkpoint_id"])
    return snapshot


def _mask(view: View, thread_id: str, *snapshots: StateSnapshot) -> Any:
    """A subgraph's state may quote a secret of the graph above it, and the other way round."""
    return view.mask(*snapshots, *([view.read(thread_id)[0]] if view.secrets else []))


@router.post("/threads/{thread_id}/state/checkpoint")
async def query_state(call: Call, thread_id: PathId, body: StateQuery) -> Response:
    def read(view: View) -> Any:
        snapshot = _snapshot(view, thread_id, body.place(), bool(body.subgraphs))
        return view.state(snapshot, _mask(view, thread_id, snapshot))

    return await _reading(call, thread_id, read)


@router.get("/threads/{thread_id}/state")
async def get_state(call: Call, thread_id: PathId, subgraphs: bool = False) -> Response:
    return await query_state(call, thread_id, StateQuery(subgraphs=subgraphs))


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def get_state_at(
    call: Call, thread_id: PathId, checkpoint_id: PathId, subgraphs: bool = False
) -> Response:
    query = StateQuery(checkpoint_id=checkpoint_id, subgraphs=subgraphs)
    return await query_state(call, thread_id, query)


@router.post("/threads/{thread_id}/history")
async def query_history(call: Call, thread_id: PathId, body: HistoryQuery) -> Response:
    given = body.before.configurable if isinstance(body.before, Before) else body.before
    stop = given.checkpoint_id if isinstance(given, Place) else given
    before = {"configurable": {"checkpoint_id": stop}} if stop else None

    def read(view: View) -> Any:
        config = _config(thread_id, body.place())
        history = view.graph.get_state_history
        found = list(history(config, filter=body.metadata, before=before, limit=body.limit))
        show = _mask(view, thread_id, *found)
        return [view.state(snapshot, show) for snapshot in found]

    return await _reading(call, thread_id, read)


@router.get("/threads/{thread_id}/history")
async def get_history(
    call: Call, thread_id: PathId, limit: Limit = 10, before: Id | None = None
) -> Response:
    return await query_history(call, thread_id, HistoryQuery(limit=limit, before=before))


@router.get("/threads/{thread_id}/audit")
async def get_audit_trail(call: Call, thread_id: PathId) -> Response:
    """Who did what, when and why, for every step."""
    return await _reading(call, thread_id, lambda view: view.audit(thread_id))


@router.get("/threads/{thread_id}/diff")
async def get_diff(
    call: Call, thread_id: PathId, before: Id | None = None, after: Id | None = None
) -> Response:
    """What changed between two checkpoints: by default, the latest and its parent."""

    def read(view: View) -> Any:
        new = _snapshot(view, thread_id, {"checkpoint_id": after} if after else {}, False)
        old_id = before or (new.parent_config and place(new.parent_config)["checkpoint_id"])
        old = [_snapshot(view, thread_id, {"checkpoint_id": old_id}, False)] if old_id else []
        show = _mask(view, thread_id, new, *old)
        changes = diff({"": show(old[0].values) if old else {}}, {"": show(new.values)})
        return {
            "before": old_id,
            "after": place(new.config)["checkpoint_id"],
            "changes": [
                {"action": verb, "path": path[1:], "args": rest} for verb, path, *rest in changes
            ],
        }

    return await _reading(call, thread_id, read)


def check_idle(thread_id: str, sql: Sql) -> None:
    if any(run.start_at <= time.time() for run in tables.active(sql, thread_id)):
        raise RefusedError(409, f"Thread {thread_id!r} is busy. Wait for its runs, or cancel them.")


async def edit(
    call: Caller, thread: Thread, at: dict[str, Any], steps: list[list[StateUpdate]]
) -> dict[str, Any]:
    if not thread.graph_id:
        raise RefusedError(409, "This thread has no graph yet. Give it metadata.graph_id.")
    graph, config = call.service.view(thread.graph_id).graph, _config(thread.thread_id, at)
    await call.database.read(partial(check_idle, thread.thread_id))
    try:
        written = await graph.abulk_update_state(config, steps, actor=call.who.name or None)
    except Exception as error:
        if is_outage(error) or isinstance(error, ConcurrencyError):
            raise
        # A reducer or a router may raise anything at the values that it is given.
        raise RefusedError(422, "{error}: {message}".format(**describe(error))) from None
    is_paused = bool((await graph.aget_state(thread.thread_id)).next)
    status = "interrupted" if is_paused else "idle"
    await call.database.transact(lambda sql: tables.update(sql, thread, status=status))
    return place(written)


@router.post("/threads/{thread_id}/state")
async def update_state(call: Call, thread_id: PathId, body: StateEdit) -> Response:
    thread = await call.service.thread(thread_id, call.who)
    at = await edit(call, thread, body.place(), [[StateUpdate(body.values, body.as_node)]])
    return Json({"checkpoint": at, "configurable": at, "checkpoint_id": at["checkpoint_id"]})
