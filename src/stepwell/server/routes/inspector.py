"""What the inspector's page reads. These routes are the page's own, and no part of the protocol."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from stepwell.inspector import inbox, nodes
from stepwell.inspector.outline import ITEMS, Value
from stepwell.inspector.threads import NotFoundError, Thread, summary
from stepwell.journal.records import MASK
from stepwell.server import page, tables
from stepwell.server.bodies import Limit, Offset, Text
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError
from stepwell.server.looking import Look, Looker, ThreadId
from stepwell.server.orders import Order
from stepwell.server.routes.common import Json
from stepwell.server.service import Service

router = APIRouter(prefix=page.API, include_in_schema=False)

Seq = Annotated[int, Query(ge=0, lt=2**32)]
_LONGEST_EDIT = 200_000


def reply(document: Any) -> Response:
    return Json(document, headers=page.HEADERS | {"Cache-Control": "no-store"})


async def _reading(look: Looker, thread: str, read: Callable[[Thread], Any]) -> Response:
    return await look.thread(thread, lambda one: reply(read(one)))


@router.get("/about")
async def about(look: Look) -> Response:
    graphs = None if look.service is None else list(look.service.graphs)
    return reply({"user": look.who.name, "graphs": graphs})


@router.get("/threads")
async def threads(
    look: Look, search: Text = "", status: Text = "", graph: Text = "", after: Text = ""
) -> Response:
    """`search` is the start of an id, or `name=value` for an entry of the metadata."""
    wanted = {"status": status or None, "graph": graph or None, "after": after or None}
    name, is_entry, value = (part.strip() for part in search.partition("="))
    searches: list[dict[str, Any]] = [{"prefix": search or None}]
    if is_entry:
        searches = [{"metadata": {name: one}} for one in _meanings(value)] + searches

    def read(find: inbox.Lister) -> Any:
        pages = (find(**wanted, **one, limit=ITEMS + 1) for one in searches)
        found = next(filter(None, pages), [])
        more = found[ITEMS - 1].cursor if len(found) > ITEMS else None
        return {"threads": list(map(summary, found[:ITEMS])), "next": more}

    return reply(await look.threads(read))


def _meanings(text: str) -> list[Any]:
    """`7` may be a number, or a text."""
    with suppress(ValueError, RecursionError):
        if type(value := json.loads(text)) not in (list, dict) and len(text) < 19:
            return [value, text]
    return [text]


@router.get("/inbox")
async def questions(look: Look, after: Text = "") -> Response:
    return reply(await look.threads(lambda find: look.inbox.page(find, after)))


@router.get("/nodes")
async def node_figures(look: Look, graph: Text = "", limit: Limit = 100) -> Response:
    def read(find: inbox.Lister) -> Any:
        return nodes.figures(look.saver, find(graph=graph or None, limit=limit))

    return reply(await look.threads(read))


@router.get("/timeline")
async def timeline(look: Look, thread: ThreadId, after: Seq = 0, epoch: Text = "") -> Response:
    """With the `seq` and `epoch` of an earlier reply, the steps that it had are left out."""
    known = await look.known(thread)
    # Asked first, so that a run which is seen to be over has all its steps in the reply.
    runs = await _runs(look.service, thread) if look.service and known else {}
    try:
        found = await look.thread(thread, lambda t: t.timeline(after * (epoch == t.row.epoch)))
    except RefusedError as refusal:
        if refusal.status != 404 or known is None:
            raise
        found = _unbegun(known)
    return reply(found | runs | {"served": await look.graph_of(thread)})


def _unbegun(thread: tables.Thread) -> dict[str, Any]:
    return {
        "id": thread.thread_id,
        "status": "new",
        "graph": thread.graph_id,
        "metadata": {},
        "created": thread.created_at,
        "updated": thread.updated_at,
        "epoch": "",
        **dict.fromkeys(("seq", "head"), 0),
        **dict.fromkeys(("steps", "unfinished", "questions"), ()),
    }


async def _runs(service: Service, thread: str) -> dict[str, Any]:
    def read(sql: Sql) -> dict[str, Any]:
        if due := [run for run in tables.active(sql, thread) if run.start_at <= time.time()]:
            return {"run": due[0].run_id}
        latest = "thread_id = ? AND status != 'scheduled' ORDER BY created_at DESC LIMIT 1"
        for run in tables.runs(sql, latest, thread):
            if run.error:
                error = json.loads(service.database.unseal(run.run_id, run.error))
                return {"error": "{error}: {message}".format(**error)}
        return {}

    return await service.database.read(read)


@router.get("/step")
async def step(look: Look, thread: ThreadId, at: Seq) -> Response:
    def read(one: Thread) -> Any:
        details = one.details(at)
        for answer in details["answers"]:
            answer |= {name: Value(answer[name]).whole() for name in ("question", "value")}
        return details

    return await _reading(look, thread, read)


@router.get("/shape")
async def shape(look: Look, thread: ThreadId, at: Seq) -> Response:
    return await _reading(look, thread, lambda one: one.shape(at))


def _part(value: Value, path: str, start: int) -> Any:
    try:
        return value.inside(json.loads(path)).outline(start)
    except (LookupError, TypeError, RecursionError):
        raise NotFoundError("The value has no such part.") from None


@router.get("/state")
async def state(
    look: Look, thread: ThreadId, at: Seq, path: Text = "[]", start: Offset = 0
) -> Response:
    return await _reading(look, thread, lambda one: _part(one.values(at), path, start))


@router.get("/field")
async def field(look: Look, thread: ThreadId, at: Seq, name: Text) -> Response:
    """A value as JSON to edit. There is none if it is long, or if saving it would store a mask."""

    def read(one: Thread) -> Any:
        values = one.values(at)
        value = values.inside([name]).plain() if name in values.data else None
        text = json.dumps(value, ensure_ascii=False, indent=2)
        is_masked = MASK in text and (one.trail.show.names or f'"{MASK}"' in text)
        return {"text": None if is_masked or len(text) > _LONGEST_EDIT else text}

    return await _reading(look, thread, read)


@router.get("/changes")
async def changes(
    look: Look, thread: ThreadId, before: Seq, after: Seq, start: Offset = 0
) -> Response:
    def read(one: Thread) -> Any:
        found = one.changes(before, after)
        shown = [
            {
                "path": path,
                "action": action,
                "old": Value(old).outline(),
                "new": Value(new).outline(),
            }
            for path, action, old, new in found[start : start + ITEMS]
        ]
        return {"total": len(found), "changes": shown}

    return await _reading(look, thread, read)


@router.get("/change")
async def change(
    look: Look,
    thread: ThreadId,
    before: Seq,
    after: Seq,
    index: Offset,
    side: Literal["old", "new"],
    path: Text,
    start: Offset = 0,
) -> Response:
    def read(one: Thread) -> Any:
        found = one.changes(before, after)[index : index + 1]
        value = found and (found[0].before if side == "old" else found[0].after)
        return _part(Value(value), path, start)

    return await _reading(look, thread, read)


@router.get("/messages")
async def messages(
    look: Look, thread: ThreadId, at: Seq, field: Text, start: Offset | None = None
) -> Response:
    return await _reading(look, thread, lambda one: one.messages(at, field, start))


@router.get("/question")
async def question(look: Look, thread: ThreadId, id: Text) -> Response:
    queued = look.service and await _queued_answer(look.service, thread, id)
    found = await look.thread(thread, lambda one: one.question(id))
    if queued and found["isOpen"]:
        found |= {"isOpen": False, "answered": queued}
    found["value"] = Value(found["value"]).whole()
    return reply(found | {"served": await look.graph_of(thread)})


async def _queued_answer(service: Service, thread: str, question: str) -> dict[str, Any] | None:
    """An answer that has been accepted is first, even if its run has yet to begin."""

    def read(sql: Sql) -> dict[str, Any] | None:
        for active in tables.active(sql, thread):
            run = question in active.answers.split() and tables.run(
                sql, active.run_id, with_request=True
            )
            if run and run.request:
                return {"actor": Order.of(service.database, run).actor, "at": run.created_at}
        return None

    return await service.database.read(read)
