"""Runs on a schedule."""

import time
import uuid
from typing import Any, Literal

from fastapi import Response

from stepwell.server import admission, crons
from stepwell.server.bodies import Body, CronBody, CronChange, Id, Metadata, Page, RunSettings
from stepwell.server.database import Sql
from stepwell.server.documents import Document
from stepwell.server.routes.common import Call, Caller, Json, PathId, new_router, nothing
from stepwell.server.wire import contains, moment, selected

router = new_router("crons")

Sortable = Literal[
    "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
]
Column = Literal[
    Sortable,
    "schedule",
    "timezone",
    "user_id",
    "payload",
    "metadata",
    "on_run_completed",
    "enabled",
]


class CronFilter(Body):
    assistant_id: Id | None = None
    thread_id: Id | None = None
    enabled: bool | None = None
    metadata: Metadata | None = None


class CronSearch(CronFilter, Page):
    sort_by: Sortable | None = None
    select: list[Column] | None = None


def _changed(call: Caller, cron: dict[str, Any], body: CronChange) -> dict[str, Any]:
    given = body.model_dump(mode="json", exclude_unset=True, exclude={"assistant_id"})
    metadata = cron["metadata"] | (given.pop("metadata", None) or {})
    payload = {name: given.pop(name) for name in RunSettings.model_fields if name in given}
    given = {
        name: value for name, value in given.items() if value is not None or name == "end_time"
    }
    cron = cron | given | {"payload": cron["payload"] | payload, "metadata": metadata}
    admission.check_completion(cron["thread_id"], cron["on_run_completed"])
    crons.check(cron["schedule"], cron["timezone"])
    admission.check_settings(call.service.view(cron["graph_id"]).graph, body)
    return cron | {"updated_at": moment(time.time())}


def _shown(call: Caller, cron: dict[str, Any]) -> dict[str, Any]:
    table = crons.timetable(cron)
    due = crons.next_time(table) if table else None
    shown = {name: value for name, value in cron.items() if name != "sees_all"}
    if "input" in cron["payload"]:
        view = call.service.views.get(cron["graph_id"])
        shown["payload"] = cron["payload"] | {
            "input": view and view.input(cron["payload"]["input"])
        }
    return shown | {"next_run_date": due and moment(due)}


async def _create(call: Caller, thread_id: str | None, body: CronBody) -> Response:
    service, cron_id = call.service, str(uuid.uuid4())
    assistant = await service.assistant(body.assistant_id, call.who)
    blank = {
        **selected(assistant, ["assistant_id", "graph_id"]),
        "cron_id": cron_id,
        "thread_id": thread_id,
        "user_id": call.who.name or None,
        "sees_all": call.who.sees_all,
        "timezone": "UTC",
        "end_time": None,
        "enabled": True,
        "on_run_completed": None if thread_id else "delete",
        "payload": {},
        "metadata": {},
        "created_at": moment(time.time()),
    }
    cron = _changed(call, blank, body)
    # Scheduled first: a timetable without its cron does nothing, and the reverse would mislead.
    await service.dispatcher.schedule(cron_id, crons.timetable(cron))
    document = Document(call.who.name, cron)
    await call.database.transact(
        lambda sql: service.crons.add(sql, cron_id, document, thread_id or "")
    )
    return Json(_shown(call, cron))


@router.post("/runs/crons")
async def create_cron(call: Call, body: CronBody) -> Response:
    return await _create(call, None, body)


@router.post("/threads/{thread_id}/runs/crons")
async def create_thread_cron(call: Call, thread_id: PathId, body: CronBody) -> Response:
    await call.service.thread(thread_id, call.who)
    return await _create(call, thread_id, body)


async def _matching(call: Caller, wanted: CronFilter) -> list[dict[str, Any]]:
    default = call.service.default_assistant(wanted.assistant_id or "")
    assistant_id = default["assistant_id"] if default else wanted.assistant_id
    return [
        _shown(call, cron)
        for cron in await call.database.read(lambda sql: call.service.crons.seen_by(sql, call.who))
        if assistant_id in (None, cron["assistant_id"])
        and wanted.thread_id in (None, cron["thread_id"])
        and wanted.enabled in (None, cron["enabled"])
        and contains(cron["metadata"], wanted.metadata or {})
    ]


@router.post("/runs/crons/search")
async def search_crons(call: Call, body: CronSearch) -> Response:
    page = body.of(await _matching(call, body), body.sort_by)
    return Json([selected(cron, body.select) for cron in page])


@router.post("/runs/crons/count")
async def count_crons(call: Call, body: CronFilter) -> Response:
    return Json(len(await _matching(call, body)))


@router.patch("/runs/crons/{cron_id}")
async def update_cron(call: Call, cron_id: PathId, body: CronChange) -> Response:
    def update(sql: Sql) -> dict[str, Any]:
        cron = _changed(call, call.service.crons.lock(sql, cron_id, call.who).body, body)
        call.service.crons.replace(sql, cron_id, cron)
        return cron

    cron = await call.database.transact(update)
    await call.service.dispatcher.schedule(cron_id, crons.timetable(cron))
    return Json(_shown(call, cron))


@router.delete("/runs/crons/{cron_id}", status_code=204)
async def delete_cron(call: Call, cron_id: PathId) -> Response:
    await call.database.read(lambda sql: call.service.crons.get(sql, cron_id, call.who))
    await call.service.dispatcher.schedule(cron_id, None)
    await call.database.transact(lambda sql: call.service.crons.delete(sql, cron_id))
    return nothing()
