"""Accepting and cancelling runs. Each decision is one transaction, before any reply."""

from __future__ import annotations

import hashlib
import json
import time
import uuid
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from stepwell.checkpoint.address import Address
from stepwell.engine import questions, stored
from stepwell.engine.settings import merge_configs
from stepwell.errors import UnknownInterruptError
from stepwell.graph.compiled import AnyGraph
from stepwell.graph.threads import saver_of
from stepwell.server import tables
from stepwell.server.auth import Identity
from stepwell.server.bodies import RunBody, RunSettings
from stepwell.server.database import Sql
from stepwell.server.errors import RefusedError, not_found
from stepwell.server.orders import Order
from stepwell.server.streams import END, Event
from stepwell.server.tables import Run, Thread

if TYPE_CHECKING:
    from stepwell.server.service import Service

_IDS = uuid.UUID("5d1f0c0e-6a0b-4f0e-9a57-73746570776c")


def derived_id(*parts: str | None) -> str:
    return str(uuid.uuid5(_IDS, json.dumps(parts)))


class Request:
    """A run that has been checked, and is ready to be stored."""

    def __init__(self, who: Identity, body: RunBody, run: Run, thread: Thread | None) -> None:
        self.who, self.body, self.run = who, body, run
        self.new_thread = thread
        """What to make if the thread does not exist."""
        self.stale: RefusedError | None = None
        self.cancelled: list[Run] = []


async def accept(
    service: Service,
    who: Identity,
    thread_id: str | None,
    body: RunBody,
    *,
    key: str | None = None,
    waits: bool = False,
) -> Run:
    """With a `key` that has been used before, this returns the run that it started."""
    (run,) = await admit(service, [await prepare(service, who, thread_id, body, key, waits)])
    return run


async def admit(service: Service, requests: list[Request]) -> list[Run]:
    """Store all of the runs or none, and dispatch them."""
    runs = await service.database.transact(
        lambda sql: [_store(service, sql, request) for request in requests]
    )
    for request, run in zip(requests, runs, strict=True):
        await _stop(service, request.cancelled)
        if not run.is_over:
            await service.send(run)
    return runs


async def prepare(
    service: Service,
    who: Identity,
    thread_id: str | None,
    body: RunBody,
    key: str | None = None,
    waits: bool = False,
    **special: bool,
) -> Request:
    """`special` sets those fields of the order that the protocol has no word for."""
    check_completion(thread_id, body.on_completion)
    assistant = await service.assistant(body.assistant_id, who)
    graph_id = assistant["graph_id"]
    graph = service.view(graph_id).graph
    run_id = str(uuid.uuid4()) if key is None else derived_id(who.name, thread_id, key)
    thread = None
    if thread_id is None or body.if_not_exists == "create":
        is_temporary = thread_id is None and body.on_completion != "keep"
        thread_id = thread_id or derived_id(run_id)
        thread = Thread(thread_id, who.name, graph_id, is_temporary=int(is_temporary))
    order = replace(_order(graph, assistant, body, thread_id, who.name, waits), **special)
    names = assistant["assistant_id"], graph_id, json.dumps(body.metadata or {})
    run = Run(run_id, thread_id, who.name, *names, body.multitask_strategy or "enqueue", None)
    run.start_at += body.after_seconds or 0
    if key is not None:
        text = json.dumps(body.model_dump(), sort_keys=True)
        run.fingerprint = hashlib.sha256(text.encode()).hexdigest()
    request = Request(who, body, run, thread)
    if order.checkpoint or "resume" in (order.command or ()):
        await service.saver.off_loop(partial(_bind, graph, request, order))
    run.request = order.sealed(service.database, run_id)
    return request


def check_completion(thread_id: str | None, on_completion: str | None) -> None:
    if thread_id is not None and on_completion == "delete":
        raise RefusedError(422, "Only a run without a thread can delete its thread when it ends.")


def check_settings(graph: AnyGraph, body: RunSettings) -> None:
    for stops in (body.interrupt_before, body.interrupt_after):
        if unknown := [name for name in stops or () if stops != "*" and name not in graph.nodes]:
            raise RefusedError(422, f"The graph has no node {unknown[0]!r} to interrupt at.")


def _order(
    graph: AnyGraph, assistant: dict[str, Any], body: RunBody, thread: str, actor: str, waits: bool
) -> Order:
    check_settings(graph, body)
    if body.command is not None and body.input is not None:
        raise RefusedError(422, "Give a run either input or a command, not both.")
    config = merge_configs(assistant["config"], body.config.given() if body.config else None)
    checkpoint = body.place()
    for named in (checkpoint, config.get("configurable", {})):
        if named.get("thread_id", thread) != thread:
            raise RefusedError(422, "The thread is named by the path. The body names another.")
    checkpoint.pop("thread_id", None)
    context = {**assistant["context"], **(body.context or {})}
    options = {
        "context": context if context or body.context is not None else None,
        "interrupt_before": body.interrupt_before,
        "interrupt_after": body.interrupt_after,
        "durability": body.durability or ("exit" if body.checkpoint_during is False else None),
    }
    modes = body.stream_mode or "values"
    return Order(
        input=body.input,
        command=body.command.model_dump(exclude_unset=True) if body.command else None,
        checkpoint=checkpoint,
        config=config,
        options={name: value for name, value in options.items() if value is not None},
        modes=[]
        if waits and not body.stream_mode
        else [modes]
        if isinstance(modes, str)
        else [*modes],
        subgraphs=bool(body.stream_subgraphs),
        actor=actor,
    )


def _bind(graph: AnyGraph, request: Request, order: Order) -> None:
    """Tie an answer to the question that is open now, so that it cannot reach a later one."""
    thread_id = request.run.thread_id
    state = graph.get_state(thread_id)
    head = state.config["configurable"].get("checkpoint_id")
    asked = order.checkpoint.get("checkpoint_id", head)
    if asked != head:
        at = {"configurable": {"thread_id": thread_id, **order.checkpoint}}
        try:
            is_there = graph.get_state(at).created_at is not None
        except ValueError:
            is_there = False
        request.stale = None if is_there else not_found("checkpoint", str(asked))
        return
    if order.command is None or "resume" not in order.command:
        return
    answer, open_ids = order.command["resume"], [question.id for question in state.interrupts]
    try:
        if isinstance(answer, dict) and (found := saver_of(graph).load(Address(thread_id))):
            answer = questions.under_present_ids(answer, stored.books(found))
        answered = list(questions.match(answer, open_ids))
        questions.refuse_late(answered, questions.overdue(state.interrupts), open_ids)
    except UnknownInterruptError as error:
        request.stale = RefusedError(409, str(error))
        return
    if open_ids:
        request.run.answers = " ".join(answered)
        order.command["resume"] = answer if questions.named_ids(answer) else {open_ids[0]: answer}
    elif answer is not None and graph.get_status(thread_id) != "waiting":
        request.stale = RefusedError(409, "This thread has no open question to answer.")


def check_adoption(service: Service, who: Identity, thread_id: str) -> None:
    """The journal may hold threads that a program or an import made. They are no caller's own."""
    if not who.sees_all and service.saver.backend.thread(thread_id) is not None:
        raise RefusedError(409, f"Thread {thread_id!r} already exists.")


def _store(service: Service, sql: Sql, request: Request) -> Run:
    run, limits = request.run, service.limits
    thread = request.new_thread
    is_new = thread is not None and tables.insert(sql, thread)
    thread = thread if is_new else tables.lock(sql, run.thread_id)
    if thread is None or not request.who.sees(thread.owner):
        raise not_found("thread", run.thread_id)
    if thread.is_temporary and thread.thread_id != derived_id(run.run_id):
        raise not_found("thread", run.thread_id)
    if is_new and not thread.is_temporary:
        check_adoption(service, request.who, run.thread_id)
    if not is_new and (earlier := tables.run(sql, run.run_id)) is not None:
        if earlier.fingerprint != run.fingerprint:
            raise RefusedError(409, "This Idempotency-Key was used for a different request.")
        return earlier
    if request.stale is not None:
        raise request.stale
    others = [] if is_new else tables.active(sql, run.thread_id)
    if others and run.strategy == "reject":
        raise RefusedError(409, f"Thread {run.thread_id!r} is busy with run {others[0].run_id}.")
    if run.strategy in ("interrupt", "rollback"):
        request.cancelled = [_mark(sql, other, run.strategy) for other in others]
    elif any(set(run.answers.split()) & set(other.answers.split()) for other in others):
        raise RefusedError(409, "That question has been answered already.")
    elif len(others) >= limits.queued_per_thread:
        raise RefusedError(
            429, f"This thread has {len(others)} unfinished runs, which is the limit."
        )
    if tables.count_active(sql) >= limits.queued:
        raise RefusedError(429, f"{limits.queued} runs are unfinished, which is the limit.")
    if thread.graph_id != run.graph_id:
        earlier_view = service.views.get(thread.graph_id)
        if earlier_view and earlier_view.secrets - service.view(run.graph_id).secrets:
            raise RefusedError(409, f"Only {thread.graph_id!r} knows this thread's secret fields.")
        tables.update(sql, thread, graph_id=run.graph_id)
    # The clocks of two replicas may differ, and the order of a thread's runs must not.
    due = [other.start_at for other in others if other.start_at <= other.created_at + 0.5]
    run.start_at = max([run.start_at, *(moment + 1e-6 for moment in due)])
    run.owner = thread.owner
    tables.insert(sql, run)
    return run


def _mark(sql: Sql, run: Run, action: str) -> Run:
    """A run that has not begun ends here. Any other is ended by whoever executes it."""
    unbegun = "UPDATE stepwell_api_runs SET status = 'interrupted', request = NULL, updated_at = ?"
    if sql(f"{unbegun} WHERE run_id = ? AND attempt = 0 RETURNING 1", time.time(), run.run_id):
        run.status, run.cancel, run.start_at = "interrupted", action, 0.0
        if action == "rollback":
            tables.delete_run(sql, run.run_id)
    else:
        run.attempt = max(run.attempt, 1)
        tables.update(
            sql, run, cancel=action if run.cancel != "rollback" else run.cancel, is_sent=0
        )
    return run


async def _stop(service: Service, runs: list[Run]) -> None:
    for run in runs:
        if run.is_over:
            await service.streams.publish(run.run_id, Event(END, "interrupted", b""))
        await service.send(run)


async def cancel(service: Service, runs: list[Run], action: str) -> list[Run]:
    """Returns those of `runs` that were still unfinished."""

    def mark(sql: Sql) -> list[Run]:
        wanted, marked = {run.run_id for run in runs}, []
        for thread_id in sorted({run.thread_id for run in runs}):
            tables.lock(sql, thread_id)
            found = tables.active(sql, thread_id)
            marked += [_mark(sql, run, action) for run in found if run.run_id in wanted]
        return marked

    marked = await service.database.transact(mark)
    await _stop(service, marked)
    return marked
