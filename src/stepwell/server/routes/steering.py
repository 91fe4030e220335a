"""What the inspector's page does to threads. Each action is an ordinary run or edit."""

import asyncio
import json
import re
import uuid
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, Json

from stepwell.engine.plan import Plan, Shape
from stepwell.engine.questions import is_question_id
from stepwell.graph.typed import typed
from stepwell.server import admission, following, page, tables
from stepwell.server.bodies import Body, Id, Object, RunBody, Text
from stepwell.server.errors import RefusedError
from stepwell.server.looking import THREAD_ID, Look, Looker
from stepwell.server.routes import assistants, states
from stepwell.server.routes.common import Call, Caller
from stepwell.server.routes.inspector import reply
from stepwell.types import Overwrite, StateUpdate

router = APIRouter(prefix=page.API, include_in_schema=False)

_VERDICT_SECONDS = 1
"""So long an answer's run is waited for, to tell its sender if the node has refused it."""
_FOR_PROGRAMMERS = re.compile(r" \[type=.*\]$|\n +For further information visit .*", re.MULTILINE)
"""The parts of pydantic's errors that would not help whoever answered."""


class OnThread(Body):
    thread: Annotated[str, Field(**THREAD_ID)]
    context: Json[Object] | None = None


class Start(OnThread):
    """Values come as the text of their JSON, since a browser would round a large number."""

    thread: Id | None = None  # type: ignore[assignment]
    graph: Id
    input: Json[Any]


class Continuation(OnThread):
    input: Json[Any] | None = None
    checkpoint: Id | None = None


class Answer(OnThread):
    question: Id
    value: Json[Any]


class Edit(OnThread):
    field: Text
    value: Json[Any]
    replaces: bool
    checkpoint: Id | None = None
    as_node: Text | None = None


@router.get("/graph")
async def graph_forms(call: Call, name: Id) -> Response:
    graph = call.service.view(name).graph
    fields = {name: one.reducer is not None for name, one in graph.plan.fields.items()}
    secrets = sorted(graph.plan.secrets)
    return reply(assistants.schemas(name, graph) | {"reduces": fields, "secrets": secrets})


async def _adopted(call: Caller, look: Looker, thread_id: str) -> tables.Thread:
    """A thread that a program made becomes the server's when it is first acted on."""
    if (graph_id := await look.graph_of(thread_id)) is None:
        raise RefusedError(409, "This server does not serve the graph of this thread.")
    thread = tables.Thread(thread_id, call.who.name, graph_id)
    await call.database.transact(lambda sql: tables.insert(sql, thread))
    return thread


async def _run(
    call: Caller, thread: str, graph: str, body: OnThread, cancels: bool = False, **given: Any
) -> tables.Run:
    streams = {"stream_mode": ["messages-tuple", "updates"], "stream_subgraphs": True}
    asked = RunBody(assistant_id=graph, context=body.context, **streams, **given)  # type: ignore[arg-type]
    request = await admission.prepare(
        call.service, call.who, thread, asked, is_typed=True, cancels=cancels
    )
    return (await admission.admit(call.service, [request]))[0]


def _fitting(plan: Plan, shape: Shape, values: Any, replaces: bool = False) -> Any:
    try:
        return typed(plan, shape, values, replaces=replaces)
    except ValueError as error:
        raise RefusedError(422, str(error)) from None


@router.post("/start")
async def start(call: Call, body: Start) -> Response:
    plan = call.service.view(body.graph).graph.plan
    _fitting(plan, plan.input, body.input)
    thread = tables.Thread(body.thread or str(uuid.uuid4()), call.who.name, body.graph)
    is_used = await call.service.saver.athread(thread.thread_id) is not None
    if is_used or not await call.database.transact(lambda sql: tables.insert(sql, thread)):
        raise RefusedError(409, f"Thread {thread.thread_id!r} already exists.")
    await _run(call, thread.thread_id, body.graph, body, input=body.input)
    return reply({"thread": thread.thread_id})


@router.post("/continue")
async def go_on(call: Call, look: Look, body: Continuation) -> Response:
    """With new input, from where the thread stopped, or again from a checkpoint."""
    graph = (await _adopted(call, look, body.thread)).graph_id
    plan = call.service.view(graph).graph.plan
    _fitting(plan, plan.input, body.input)
    given: Object = {"input": body.input, "checkpoint_id": body.checkpoint}
    await _run(call, body.thread, graph, body, multitask_strategy="reject", **given)
    return reply({})


@router.post("/answer")
async def answer(call: Call, look: Look, body: Answer) -> Response:
    graph = (await _adopted(call, look, body.thread)).graph_id
    if not is_question_id(body.question):
        raise RefusedError(422, "That is not the id of a question.")
    run = await _run(
        call, body.thread, graph, body, command={"resume": {body.question: body.value}}
    )
    with suppress(TimeoutError):
        end = await asyncio.wait_for(following.end_of(call.service, run), _VERDICT_SECONDS)
        asked = await look.thread(body.thread, lambda one: one.question(body.question))
        if end.name == "error" and asked["isOpen"]:
            raise RefusedError(422, _FOR_PROGRAMMERS.sub("", json.loads(end.data)["message"]))
    return reply({})


@router.post("/edit")
async def edit(call: Call, look: Look, body: Edit) -> Response:
    """An edit of an earlier checkpoint begins a branch."""
    thread = await _adopted(call, look, body.thread)
    plan = call.service.view(thread.graph_id).graph.plan
    value = _fitting(plan, plan.state, {body.field: body.value}, body.replaces)[body.field]
    field = plan.fields.get(body.field)
    if body.replaces and field is not None and field.reducer is not None:
        value = Overwrite(value)
    update = value if plan.state.is_root else {body.field: value}
    at = {"checkpoint_id": body.checkpoint} if body.checkpoint else {}
    await states.edit(call, thread, at, [[StateUpdate(update, body.as_node)]])
    return reply({})


@router.post("/stop")
async def stop(call: Call, look: Look, body: OnThread) -> Response:
    """Cancel the thread's runs. It can be resumed."""
    await look.known(body.thread)
    active = await call.database.read(lambda sql: tables.active(sql, body.thread))
    for run in await admission.cancel(call.service, active, "interrupt"):
        await following.end_of(call.service, run)
    return reply({})


@router.post("/cancel")
async def cancel(call: Call, look: Look, body: OnThread) -> Response:
    """End the thread: close its questions, and undo its work."""
    graph = (await _adopted(call, look, body.thread)).graph_id
    await _run(call, body.thread, graph, body, cancels=True, multitask_strategy="interrupt")
    return reply({})
