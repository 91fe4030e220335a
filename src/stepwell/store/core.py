"""What every store does, written once over a back end's primitives.

A batch is first planned, which checks it and copies its values. Then its texts are embedded, the
one part that sync and async callers do differently. Last it is run: the reads see the store as it
was before the batch, and the writes follow, all or none. A single call needs no plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import groupby, islice, repeat, takewhile
from operator import itemgetter
from time import time
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from stepwell.connections.closing import Closing
from stepwell.store.backend import Backend, Row, Scope
from stepwell.store.base import NOT_PROVIDED, BaseStore, NotProvided, check_put, refreshes
from stepwell.store.copying import next_copy
from stepwell.store.embeddings import ensure_embeddings
from stepwell.store.filters import compile_filter
from stepwell.store.ops import (
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    Op,
    PutOp,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_labels,
    validate_op_namespace,
)
from stepwell.store.paths import get_text_at_path
from stepwell.store.vectors import Vector, to_vector

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

    from stepwell.store.sweeper import Sweeper

_SWEEP_MINUTES = 5
_UNLIMITED_PAGE = 1000
_Item = TypeVar("_Item", bound=Item)


class _Plan:
    """A checked batch of `size` operations, of which `reads` are by their place in it.

    `texts` maps each text to embed to the lists that await its vector.
    """

    __slots__ = ("queries", "reads", "size", "texts", "writes")

    def __init__(self) -> None:
        self.size = 0
        self.reads: dict[int, Op] = {}
        self.writes: dict[tuple[Namespace, str], Any] = {}
        self.texts: dict[str, list[list[Vector]]] = {}
        self.queries: dict[str, Any] = {}


class Store(Closing, BaseStore):
    """A store on a back end. It serves sync and async calls from any thread."""

    supports_ttl = True

    def __init__(self, backend: Backend, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        self._backend = backend
        self.index_config = index
        self.ttl_config = ttl
        self.embeddings: Any = ensure_embeddings(index.get("embed")) if index else None
        self._fields = (index or {}).get("fields") or ["$"]
        self._sweeper: Sweeper | None = None
        # A subclass that wraps `batch` or `abatch` counts on seeing every call.
        self._is_wrapped = (type(self).batch, type(self).abatch) != (Store.batch, Store.abatch)

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        # In memory, making an operation would take a large part of the time of `get` and `put`.
        if self._is_wrapped:
            return super().get(namespace, key, refresh_ttl=refresh_ttl)
        validate_labels(namespace)
        row = self._backend.read(tuple(namespace), str(key), self._alive_at())
        if row is None:
            return None
        if row.ttl is not None and refreshes(self, refresh_ttl):
            self._backend.refresh([row], time())
        return _item(Item, row)

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        if self._is_wrapped:
            return super().put(namespace, key, value, index, ttl=ttl)
        return self._put(namespace, str(key), value, index, check_put(self, namespace, ttl))

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        plan = self._plan(ops)
        if plan.texts:
            self._hand_out(plan, self.embeddings.embed_documents(list(plan.texts)))
        for query in plan.queries:
            plan.queries[query] = self.embeddings.embed_query(query)
        return self._run(plan)

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        import asyncio

        plan = self._plan(ops)
        if plan.texts:
            self._hand_out(plan, await self.embeddings.aembed_documents(list(plan.texts)))
        if plan.queries:
            vectors = await asyncio.gather(*map(self.embeddings.aembed_query, plan.queries))
            plan.queries = dict(zip(plan.queries, vectors, strict=True))
        if self._backend.in_process:
            return self._run(plan)
        return await asyncio.to_thread(self._run, plan)

    def setup(self) -> None:
        """Create the tables now. Without this call, they are created when first needed."""
        self._backend.setup()

    def sweep_ttl(self) -> int:
        """Delete the expired items, and say how many there were."""
        return self._backend.sweep(time())

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep in a background thread until stopped, or until the result is cancelled."""
        from stepwell.store.sweeper import Sweeper

        if self._sweeper is None or not self._sweeper.running:
            configured = (self.ttl_config or {}).get("sweep_interval_minutes")
            minutes = sweep_interval_minutes or configured or _SWEEP_MINUTES
            self._sweeper = Sweeper(lambda: self._backend.sweep(time()), minutes * 60)
        return self._sweeper.future

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it ended within `timeout` seconds."""
        return self._sweeper is None or self._sweeper.stop(timeout)

    def close(self) -> None:
        Store.stop_ttl_sweeper(self)
        self._backend.close()

    def _alone(self, op: Op) -> Any:
        if self._is_wrapped:
            return self.batch([op])[0]
        if type(op) is PutOp:
            return self._put(*op)
        if type(op) is ListNamespacesOp:
            return self._list(op, self._alive_at())
        query = None
        if self.embeddings is not None and type(op) is SearchOp and op.query:
            query = self.embeddings.embed_query(op.query)
        touched: list[Row] = []
        result = self._read(op, query, self._alive_at(), touched)
        if touched:
            self._backend.refresh(touched, time())
        return result

    async def _aalone(self, op: Op) -> Any:
        if self._backend.in_process and not self._is_wrapped and self.embeddings is None:
            return self._alone(op)
        return (await self.abatch([op]))[0]

    def _put(self, namespace: Namespace, key: str, value: Any, index: Any, ttl: Any) -> None:
        if type(value) is not dict:
            value = _as_dict(value)
        backend, texts = self._backend, self.embeddings is not None and self._texts(value, index)
        vectors: Any = [] if texts else ()
        write = backend.prepare(tuple(namespace), key, value, ttl and ttl * 60.0, vectors)
        if texts:
            for numbers in _one_each(texts, self.embeddings.embed_documents(texts)):
                vectors.append(to_vector(numbers, backend.precision))
        backend.write((write,), time())

    def _plan(self, ops: Iterable[Op]) -> _Plan:
        plan, embeds = _Plan(), self.embeddings is not None
        checked: Namespace = ()
        for op in ops:
            if isinstance(op, PutOp):
                namespace, key, value, index, ttl = op
                if namespace is not checked:
                    checked = namespace = tuple(namespace)
                    validate_labels(namespace)
                if type(value) is not dict:
                    value = _as_dict(value)
                vectors: Any = [] if embeds else ()
                plan.writes[namespace, key] = self._backend.prepare(
                    namespace, key, value, ttl and ttl * 60.0, vectors
                )
                if embeds:
                    for text in self._texts(value, index):
                        plan.texts.setdefault(text, []).append(vectors)
            elif isinstance(op, (GetOp, SearchOp, ListNamespacesOp)):
                validate_op_namespace(op)
                plan.reads[plan.size] = op
                if embeds and isinstance(op, SearchOp) and op.query:
                    plan.queries[op.query] = None
            else:
                raise ValueError(f"Unknown operation type: {type(op)}")
            plan.size += 1
        return plan

    def _texts(self, value: dict[str, Any] | None, index: Any) -> list[str]:
        if value is None or index is False:
            return []
        paths: Any = self._fields if index is None else index
        texts = []
        for path in [paths] if isinstance(paths, str) else paths:
            texts += get_text_at_path(value, path)
        return list(dict.fromkeys(texts)) if len(texts) > 1 else texts

    def _hand_out(self, plan: _Plan, embedded: Any) -> None:
        embedded = _one_each(plan.texts, embedded)
        for waiting, numbers in zip(plan.texts.values(), embedded, strict=True):
            vector = to_vector(numbers, self._backend.precision)
            for vectors in waiting:
                vectors.append(vector)

    def _alive_at(self) -> float:
        return time() if self.ttl_config and self.ttl_config.get("omit_expired") else 0.0

    def _run(self, plan: _Plan) -> list[Any]:
        alive_at = self._alive_at()
        results: list[Any] = [None] * plan.size
        touched: list[Row] = []
        for place, op in plan.reads.items():
            query = plan.queries.get(op.query or "") if isinstance(op, SearchOp) else None
            results[place] = self._read(op, query, alive_at, touched)
        if touched:
            self._backend.refresh(touched, time())
        if plan.writes:
            self._backend.write(plan.writes.values(), time())
        return results

    def _read(self, op: Any, query: Any, alive_at: float, touched: list[Row]) -> Any:
        """Answer a read, and add to `touched` the rows whose time it starts again."""
        if isinstance(op, GetOp):
            row = self._backend.read(tuple(op.namespace), op.key, alive_at)
            if row is not None and row.ttl is not None and op.refresh_ttl:
                touched.append(row)
            return row and _item(Item, row)
        if isinstance(op, ListNamespacesOp):
            return self._list(op, alive_at)
        items = []
        for row, score in self._search(op, query, alive_at):
            if row.ttl is not None and op.refresh_ttl:
                touched.append(row)
            items.append(item := _item(SearchItem, row))
            item.score = score
        return items

    def _search(self, op: SearchOp, query: Any, alive_at: float) -> Iterable[tuple[Row, Any]]:
        prefix, wanted, limit, offset, _, _ = op
        if offset < 0 or (limit or 0) < 0:
            raise ValueError(f"`limit` and `offset` cannot be negative, as in {op}.")
        backend, scope = self._backend, Scope(tuple(prefix), alive_at, wanted)
        # As in LangGraph, `$ne` matches a missing field in memory, but not in a database.
        test = compile_filter(wanted, backend.in_process) if wanted else None
        # Without a filter, the back end can skip the offset without reading those rows.
        skip = offset if query is None and test is None else 0
        start = offset - skip
        stop = None if limit is None else start + limit
        if query is None:
            rows = backend.scan(scope, skip, stop or _UNLIMITED_PAGE)
            if test is not None:
                rows = (row for row in rows if test(row.value))
            return zip(islice(rows, start, stop), repeat(None))
        hits = backend.nearest(scope, to_vector(query, backend.precision), stop or _UNLIMITED_PAGE)
        return islice((hit for hit in hits if test is None or test(hit[0].value)), start, stop)

    def _list(self, op: ListNamespacesOp, alive_at: float) -> list[Namespace]:
        conditions, depth, limit, offset = op
        if offset < 0 or (limit or 0) < 0 or (depth or 0) < 0:
            raise ValueError(f"`limit`, `offset` and `max_depth` cannot be negative, as in {op}.")
        fixed: Namespace = ()
        tests = []
        for condition in conditions or ():
            if condition.match_type == "prefix" and not fixed:
                fixed = tuple(takewhile("*".__ne__, condition.path))
                if len(fixed) == len(condition.path):
                    continue
            tests.append(_namespace_test(condition))
        stop = None if limit is None else offset + limit
        scope = Scope(fixed, alive_at)
        found = self._backend.namespaces(scope, None if tests else depth, stop or _UNLIMITED_PAGE)
        for test in tests:
            found = filter(test, found)
        if depth is not None:
            found = (cut for cut, _ in groupby(found, itemgetter(slice(depth))))
        return list(islice(found, offset, stop))


class AsyncUpkeep(Store):
    """Makes the upkeep methods awaitable, which is all that sets an `Async...Store` apart."""

    async def setup(self) -> None:  # type: ignore[override]
        import asyncio

        await asyncio.to_thread(super().setup)

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        import asyncio

        return await asyncio.to_thread(super().sweep_ttl)

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> asyncio.Future[None]:
        import asyncio

        return asyncio.wrap_future(super().start_ttl_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        import asyncio

        return await asyncio.to_thread(super().stop_ttl_sweeper, timeout)


def _item(cls: type[_Item], row: Row) -> _Item:
    # A row's fields need none of the constructor's conversions, which would double the time.
    item = object.__new__(cls)
    item.namespace, item.key = row.namespace, row.key
    item.value = row.value if row.layout is None else next_copy(row.value, row.layout)
    item.created_at, item.updated_at = row.created_at, row.updated_at
    return item


def _one_each(texts: Sized, embedded: Any) -> Any:
    if len(embedded) != len(texts):
        raise ValueError(
            f"The embedder returned {len(embedded)} vectors for {len(texts)} texts. "
            "It must take a list of texts and return one vector for each."
        )
    return embedded


def _as_dict(value: Any) -> dict[str, Any] | None:
    try:
        return None if value is None else dict(value)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"An item's value must be a dict, not {type(value).__name__}. "
            'Wrap it, as in {"data": value}.'
        ) from None


def _namespace_test(condition: MatchCondition) -> Callable[[Namespace], bool]:
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise ValueError(f'Unsupported match type: {kind}. Use "prefix" or "suffix".')
    size = len(path)
    labels = enumerate(path, 0 if kind == "prefix" else -size)
    fixed = [(at, label) for at, label in labels if label != "*"]
    return lambda found: len(found) >= size and all(found[at] == label for at, label in fixed)
