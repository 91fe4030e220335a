"""The interface of a store. A subclass needs only `batch` and `abatch`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from stepwell.store.embeddings import ensure_embeddings
from stepwell.store.ops import (
    GetOp,
    IndexConfig,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    NamespaceMatchType,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_labels,
    validate_op_namespace,
)
from stepwell.store.paths import get_text_at_path, tokenize_path

__all__ = [
    "NOT_PROVIDED", "BaseStore", "GetOp", "IndexConfig", "InvalidNamespaceError", "Item",
    "ListNamespacesOp", "MatchCondition", "NamespaceMatchType", "NamespacePath", "NotProvided",
    "Op", "PutOp", "Result", "SearchItem", "SearchOp", "TTLConfig", "ensure_embeddings",
    "get_text_at_path", "tokenize_path", "validate_op_namespace",
]  # fmt: skip


class NotProvided:
    """The default of `ttl`, where `None` already means "never expire"."""

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "NOT_PROVIDED"


NOT_PROVIDED = NotProvided()
# Makes an operation from all its fields, in half the time of a named tuple's constructor.
_make = tuple.__new__


class BaseStore(ABC):
    """Dicts by namespace and key, shared by all threads of all graphs that are given the store."""

    supports_ttl: bool = False
    ttl_config: TTLConfig | None = None

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Carry out `ops` and return the `Result` of each, in order."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        """`batch` for async code."""

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Return the item, or `None` if there is none."""
        item: Item | None = self._alone(_get_op(self, namespace, key, refresh_ttl))
        return item

    def search(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """Return the items under a prefix that match `filter`, the closest to `query` first."""
        op = _search_op(self, namespace_prefix, query, filter, limit, offset, refresh_ttl)
        items: list[SearchItem] = self._alone(op)
        return items

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Write an item. `index` names the fields to embed, and `ttl` is in minutes."""
        self._alone(_put_op(self, namespace, key, value, index, ttl))

    def delete(self, namespace: Namespace, key: str) -> None:
        """Delete the item, if there is one."""
        self._alone(_delete_op(namespace, key))

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        """Return the namespaces in use, sorted and cut to `max_depth`. "*" matches any label."""
        found: list[Namespace] = self._alone(_list_op(prefix, suffix, max_depth, limit, offset))
        return found

    async def aget(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        item: Item | None = await self._aalone(_get_op(self, namespace, key, refresh_ttl))
        return item

    async def asearch(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        op = _search_op(self, namespace_prefix, query, filter, limit, offset, refresh_ttl)
        items: list[SearchItem] = await self._aalone(op)
        return items

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        await self._aalone(_put_op(self, namespace, key, value, index, ttl))

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await self._aalone(_delete_op(namespace, key))

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        op = _list_op(prefix, suffix, max_depth, limit, offset)
        found: list[Namespace] = await self._aalone(op)
        return found

    def _alone(self, op: Op) -> Any:
        """Carry out one operation, whose labels have been checked."""
        return self.batch([op])[0]

    async def _aalone(self, op: Op) -> Any:
        return (await self.abatch([op]))[0]


def refreshes(store: BaseStore, asked: bool | None) -> bool:
    if asked is not None:
        return asked
    return not store.ttl_config or store.ttl_config.get("refresh_on_read", True)


def _get_op(store: BaseStore, namespace: Namespace, key: str, refresh: bool | None) -> GetOp:
    validate_labels(namespace)
    return _make(GetOp, (namespace, str(key), refreshes(store, refresh)))


def _search_op(
    store: BaseStore,
    prefix: Namespace,
    query: str | None,
    filter: dict[str, Any] | None,
    limit: int,
    offset: int,
    refresh: bool | None,
) -> SearchOp:
    validate_labels(prefix)
    return _make(SearchOp, (prefix, filter, limit, offset, query, refreshes(store, refresh)))


def _put_op(
    store: BaseStore,
    namespace: Namespace,
    key: str,
    value: Mapping[str, Any],
    index: Literal[False] | list[str] | None,
    ttl: float | NotProvided | None,
) -> PutOp:
    return _make(PutOp, (namespace, str(key), value, index, check_put(store, namespace, ttl)))


def check_put(
    store: BaseStore, namespace: Namespace, ttl: float | NotProvided | None
) -> float | None:
    """Refuse what `put` does not take, and return the minutes that the item is to last."""
    if not namespace:
        raise InvalidNamespaceError("Namespace cannot be empty.")
    validate_labels(namespace)
    if namespace[0] == "langgraph":
        raise InvalidNamespaceError(f'The root label "langgraph" is reserved. Got: {namespace}')
    if isinstance(ttl, NotProvided):
        return store.ttl_config.get("default_ttl") if store.ttl_config else None
    if ttl is not None and not store.supports_ttl:
        raise NotImplementedError(
            f"TTL is not supported by this {type(store).__name__}. Leave out `ttl`, or use a "
            "store that supports it: SqliteStore, PostgresStore or InMemoryStore(ttl={})."
        )
    return ttl


def _delete_op(namespace: Namespace, key: str) -> PutOp:
    validate_labels(namespace)
    return PutOp(namespace, str(key), None)


def _list_op(
    prefix: NamespacePath | None,
    suffix: NamespacePath | None,
    max_depth: int | None,
    limit: int,
    offset: int,
) -> ListNamespacesOp:
    conditions: tuple[MatchCondition, ...] = ()
    if prefix:
        validate_labels(prefix)
        conditions += (MatchCondition("prefix", prefix),)
    if suffix:
        validate_labels(suffix)
        conditions += (MatchCondition("suffix", suffix),)
    return _make(ListNamespacesOp, (conditions, max_depth, limit, offset))
