"""Assistants: a graph with a config and a context, in versions."""

import time
import uuid
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field

from stepwell.graph.compiled import AnyGraph
from stepwell.graph.described import json_schema
from stepwell.server.bodies import Body, Config, Id, Limit, Metadata, Object, Offset, Page, Text
from stepwell.server.database import Sql
from stepwell.server.documents import Document
from stepwell.server.errors import RefusedError, not_found
from stepwell.server.routes.common import Call, Caller, Json, PathId, new_router, nothing
from stepwell.server.wire import contains, moment, plain, selected

router = new_router("assistants")

Sortable = Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"]
Column = Literal[Sortable, "description", "config", "context", "metadata", "version"]


class AssistantFilter(Body):
    graph_id: Id | None = None
    name: Text | None = None
    metadata: Metadata | None = None


class AssistantSearch(AssistantFilter, Page):
    sort_by: Sortable | None = None
    select: list[Column] | None = None


class AssistantChange(AssistantFilter):
    config: Config | None = None
    context: Object | None = None
    description: Text | None = None

    def applied_to(self, assistant: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in self.given().items() if name in assistant}
        given |= {"config": self.config.given()} if self.config else {}
        metadata = assistant["metadata"] | (self.metadata or {})
        return assistant | given | {"metadata": metadata, "updated_at": moment(time.time())}


class AssistantBody(AssistantChange):
    graph_id: Id
    assistant_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] | None = None


class VersionSearch(Body):
    metadata: Metadata | None = None
    limit: Limit = 10
    offset: Offset = 0


class VersionChoice(Body):
    version: Annotated[int, Field(ge=1)]


async def _matching(call: Caller, wanted: AssistantFilter) -> list[dict[str, Any]]:
    own = await call.database.read(lambda sql: call.service.assistants.seen_by(sql, call.who))
    return [
        one
        for one in (*call.service.defaults.values(), *own)
        if wanted.graph_id in (None, one["graph_id"])
        and (wanted.name or "").casefold() in one["name"].casefold()
        and contains(one["metadata"], wanted.metadata or {})
    ]


@router.post("/assistants/search")
async def search_assistants(call: Call, body: AssistantSearch) -> Response:
    found, end = await _matching(call, body), body.offset + body.limit
    page = [selected(one, body.select) for one in body.of(found, body.sort_by)]
    return Json(page, headers={"X-Pagination-Next": str(end)} if end < len(found) else None)


@router.post("/assistants/count")
async def count_assistants(call: Call, body: AssistantFilter) -> Response:
    return Json(len(await _matching(call, body)))


def _add_version(call: Caller, sql: Sql, document: Document) -> None:
    key = document.body["assistant_id"]
    call.service.versions.add(sql, f"{key}/{document.body['version']}", document, key)


@router.post("/assistants")
async def create_assistant(call: Call, body: AssistantBody) -> Response:
    service, key = call.service, body.assistant_id or str(uuid.uuid4())
    service.view(body.graph_id)
    fresh = {
        "assistant_id": key,
        "name": "Untitled",
        "metadata": {},
        "created_at": moment(time.time()),
    }
    assistant = body.applied_to((service.default_assistant(body.graph_id) or {}) | fresh)

    def create(sql: Sql) -> bool:
        document = Document(call.who.name, assistant)
        if is_new := not service.default_assistant(key) and service.assistants.add(
            sql, key, document
        ):
            _add_version(call, sql, document)
        return is_new

    if not await call.database.transact(create) and body.if_exists != "do_nothing":
        raise RefusedError(409, f"Assistant {key!r} already exists.")
    return await get_assistant(call, key)


@router.get("/assistants/{assistant_id}")
async def get_assistant(call: Call, assistant_id: PathId) -> Response:
    return Json(await call.service.assistant(assistant_id, call.who))


def _changeable(call: Caller, sql: Sql, key: str) -> Document:
    if call.service.default_assistant(key):
        raise RefusedError(409, "A graph's own assistant is fixed. Create another on that graph.")
    return call.service.assistants.lock(sql, key, call.who)


@router.patch("/assistants/{assistant_id}")
async def update_assistant(call: Call, assistant_id: PathId, body: AssistantChange) -> Response:
    def update(sql: Sql) -> dict[str, Any]:
        owner, old = _changeable(call, sql, assistant_id)
        latest = max(one["version"] for one in call.service.versions.under(sql, assistant_id))
        new = body.applied_to(old) | {"version": latest + 1}
        call.service.view(new["graph_id"])
        call.service.assistants.replace(sql, assistant_id, new)
        _add_version(call, sql, Document(owner, new))
        return new

    return Json(await call.database.transact(update))


@router.delete("/assistants/{assistant_id}", status_code=204)
async def delete_assistant(call: Call, assistant_id: PathId) -> Response:
    def delete(sql: Sql) -> None:
        _changeable(call, sql, assistant_id)
        call.service.assistants.delete(sql, assistant_id)
        call.service.versions.delete_under(sql, assistant_id)

    await call.database.transact(delete)
    return nothing()


@router.post("/assistants/{assistant_id}/versions")
async def list_versions(call: Call, assistant_id: PathId, body: VersionSearch) -> Response:
    current = await call.service.assistant(assistant_id, call.who)
    stored = await call.database.read(lambda sql: call.service.versions.under(sql, assistant_id))
    found = [one for one in stored or [current] if contains(one["metadata"], body.metadata or {})]
    return Json(Page(limit=body.limit, offset=body.offset).of(found, "version"))


@router.post("/assistants/{assistant_id}/latest")
async def choose_version(call: Call, assistant_id: PathId, body: VersionChoice) -> Response:
    def choose(sql: Sql) -> dict[str, Any]:
        _changeable(call, sql, assistant_id)
        chosen = call.service.versions.get(sql, f"{assistant_id}/{body.version}", call.who).body
        call.service.assistants.replace(sql, assistant_id, chosen)
        return chosen

    return Json(await call.database.transact(choose))


async def _graph(call: Caller, assistant_id: str) -> tuple[str, AnyGraph]:
    graph_id = (await call.service.assistant(assistant_id, call.who))["graph_id"]
    return graph_id, call.service.view(graph_id).graph


@router.get("/assistants/{assistant_id}/graph")
async def get_graph(
    call: Call,
    assistant_id: PathId,
    xray: Annotated[str, Query(pattern=r"^([Tt]rue|[Ff]alse|[0-9]{1,3})$")] = "false",
) -> Response:
    _, graph = await _graph(call, assistant_id)
    depth = int(xray) if xray.isdigit() else xray.lower() == "true"
    return Json(plain(graph.get_graph(xray=depth).to_json()))


def schemas(graph_id: str, graph: AnyGraph) -> dict[str, Any]:
    makers = {
        "input_schema": graph.get_input_jsonschema,
        "output_schema": graph.get_output_jsonschema,
        "state_schema": lambda: json_schema(graph.get_name("State"), graph.plan, graph.plan.state),
        "context_schema": graph.get_context_jsonschema,
    }
    found: dict[str, Any] = {"graph_id": graph_id}
    for name, make in makers.items():
        try:
            found[name] = plain(make())
        except (TypeError, RuntimeError):
            # The protocol's word for a type that JSON Schema cannot describe.
            found[name] = None
    return found | {"config_schema": found["context_schema"]}


@router.get("/assistants/{assistant_id}/schemas")
async def get_schemas(call: Call, assistant_id: PathId) -> Response:
    return Json(schemas(*await _graph(call, assistant_id)))


@router.get("/assistants/{assistant_id}/subgraphs")
async def get_subgraphs(call: Call, assistant_id: PathId, recurse: bool = False) -> Response:
    graph_id, graph = await _graph(call, assistant_id)
    return Json({ns: schemas(graph_id, one) for ns, one in graph.get_subgraphs(recurse=recurse)})


@router.get("/assistants/{assistant_id}/subgraphs/{namespace}")
async def get_subgraph(
    call: Call, assistant_id: PathId, namespace: PathId, recurse: bool = False
) -> Response:
    graph_id, graph = await _graph(call, assistant_id)
    found = {
        ns: schemas(graph_id, one)
        for ns, one in graph.get_subgraphs(recurse=True)
        if ns == namespace or (recurse and ns.startswith(f"{namespace}|"))
    }
    if not found:
        raise not_found("subgraph", namespace)
    return Json(found)
