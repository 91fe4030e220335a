"""The long-term store. A caller's items lie under a first label that is the caller's name."""

from collections.abc import Awaitable
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Response
from pydantic import Field

from stepwell.server.bodies import Body, Limit, Metadata, Offset, Text
from stepwell.server.errors import RefusedError
from stepwell.server.routes.common import Call, Caller, Json, new_router, nothing
from stepwell.server.wire import plain

T = TypeVar("T")
router = new_router("store")

Labels = Annotated[list[Text], Field(max_length=100)]


class ItemName(Body):
    namespace: Labels
    key: Text


class ItemBody(ItemName):
    value: Metadata
    index: Literal[False] | list[Text] | None = None
    ttl: Annotated[float, Field(gt=0, le=10**8)] | None = None


class ItemSearch(Body):
    namespace_prefix: Labels | None = None
    filter: Metadata | None = None
    query: Text | None = None
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool | None = None


class NamespaceSearch(Body):
    prefix: Labels | None = None
    suffix: Labels | None = None
    max_depth: Annotated[int, Field(ge=1, le=100)] | None = None
    limit: Limit = 100
    offset: Offset = 0


def _root(call: Caller) -> tuple[str, ...]:
    """A label has no dot, and in a search a star would match everyone."""
    label = call.who.name.replace("%", "%25").replace(".", "%2E").replace("*", "%2A")
    return () if call.who.sees_all else (label,)


async def _checked(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except (ValueError, TypeError, NotImplementedError) as error:
        raise RefusedError(422, str(error)) from None


def _shown(call: Caller, item: Any) -> Any:
    return plain({**item.dict(), "namespace": item.namespace[len(_root(call)) :]})


@router.put("/store/items", status_code=204)
async def put_item(call: Call, body: ItemBody) -> Response:
    ttl: Any = {} if body.ttl is None else {"ttl": body.ttl}
    namespace = (*_root(call), *body.namespace)
    await _checked(call.service.store.aput(namespace, body.key, body.value, body.index, **ttl))
    return nothing()


@router.get("/store/items")
async def get_item(
    call: Call, key: Text, namespace: Text = "", refresh_ttl: bool | None = None
) -> Response:
    labels = (*_root(call), *(namespace.split(".") if namespace else ()))
    item = await _checked(call.service.store.aget(labels, key, refresh_ttl=refresh_ttl))
    return Json(b"null" if item is None else _shown(call, item))


@router.delete("/store/items", status_code=204)
async def delete_item(call: Call, body: ItemName) -> Response:
    await _checked(call.service.store.adelete((*_root(call), *body.namespace), body.key))
    return nothing()


@router.post("/store/items/search")
async def search_items(call: Call, body: ItemSearch) -> Response:
    options = body.given()
    prefix = (*_root(call), *options.pop("namespace_prefix", ()))
    if body.query and not getattr(call.service.store, "index_config", None):
        raise RefusedError(422, "query: compile the graph with a store that has an index.")
    items = await _checked(call.service.store.asearch(prefix, **options))
    return Json({"items": [_shown(call, item) for item in items]})


@router.post("/store/namespaces")
async def list_namespaces(call: Call, body: NamespaceSearch) -> Response:
    root = _root(call)
    listing = call.service.store.alist_namespaces(
        prefix=(*root, *(body.prefix or ())) or None,
        suffix=tuple(body.suffix or ()) or None,
        max_depth=body.max_depth and body.max_depth + len(root),
        limit=body.limit,
        offset=body.offset,
    )
    return Json({"namespaces": [found[len(root) :] for found in await _checked(listing)]})
