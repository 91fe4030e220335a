"""What every store does, written once over a back end's primitives.

A batch is first planned, which checks it and copies its values. Then its texts are embedded, the
one part that sync and async callers do differently. Last it is run: the reads see the store as it
was before the batch, and the writes follow, all or none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from time import time
from typing import TYPE_CHECKING, Any

from stepwell.connections.closing import Closing
from stepwell.store.backend import Backend, Row, Scope, Write
from stepwell.store.base import BaseStore
from stepwell.store.copying import copy_value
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


class _Plan:
    """A checked batch. `texts` maps each text to embed to the lists that await its vector."""

    __slots__ = ("ops", "queries", "texts", "writes")

    def __init__(self, ops: Iterable[Op]) -> None:
        self.ops = list(ops)
        self.writes: dict[tuple[Namespace, str], Write] = {}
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

    def _plan(self, ops: Iterable[Op]) -> _Plan:
        plan = _Plan(ops)
        for op in plan.ops:
            if isinstance(op, GetOp):
                validate_labels(op.namespace)
            elif isinstance(op, PutOp):
                self._plan_write(plan, op)
            elif isinstance(op, SearchOp | ListNamespacesOp):
                validate_op_namespace(op)
                if op.offset < 0 or (op.limit or 0) < 0:
                    raise ValueError(f"`limit` and `offset` cannot be negative, as in {op}.")
                if isinstance(op, SearchOp) and op.query and self.embeddings is not None:
                    plan.queries[op.query] = None
            else:
                raise ValueError(f"Unknown operation type: {type(op)}")
        return plan

    def _plan_write(self, plan: _Plan, op: PutOp) -> None:
        namespace, key, value, index, minutes = op
        validate_labels(namespace)
        where = (tuple(namespace), key)
        vectors: list[Vector] = []
        packed = None
        if value is not None:
            value = value if type(value) is dict else _as_dict(value)
            packed = self._backend.pack(value, where)
            if self.embeddings is not None and index is not False:
                paths = self._fields if index is None else index
                for path in [paths] if isinstance(paths, str) else paths:
                    for text in get_text_at_path(value, path):
                        plan.texts.setdefault(text, []).append(vectors)
        ttl = None if minutes is None else minutes * 60.0
        plan.writes[where] = Write(where[0], key, packed, ttl, vectors)

    def _hand_out(self, plan: _Plan, embedded: Any) -> None:
        if len(embedded) != len(plan.texts):
            raise ValueError(
                f"The embedder returned {len(embedded)} vectors for {len(plan.texts)} texts. "
                "It must take a list of texts and return one vector for each."
            )
        for waiting, numbers in zip(plan.texts.values(), embedded, strict=True):
            vector = to_vector(numbers, self._backend.precision)
            for vectors in waiting:
                vectors.append(vector)

    def _run(self, plan: _Plan) -> list[Any]:
        now = time()
        alive_at = now if self.ttl_config and self.ttl_config.get("omit_expired") else 0.0
        results: list[Any] = []
        touched: list[Row] = []
        for op in plan.ops:
            if isinstance(op, PutOp):
                results.append(None)
            elif isinstance(op, GetOp):
                row = self._backend.read(tuple(op.namespace), op.key, alive_at)
                results.append(row and Item(*self._fields_of(row, op.refresh_ttl, touched)))
            elif isinstance(op, SearchOp):
                found = self._search(op, plan.queries.get(op.query or ""), alive_at)
                results.append(
                    [SearchItem(*self._fields_of(r, op.refresh_ttl, touched), s) for r, s in found]
                )
            else:
                results.append(self._list(op, alive_at))
        if touched:
            self._backend.refresh(touched, now)
        if plan.writes:
            self._backend.write(list(plan.writes.values()), now)
        return results

    def _fields_of(
        self, row: Row, refresh: bool, touched: list[Row]
    ) -> tuple[Namespace, str, Any, Any, Any]:
        namespace, key, value, created_at, updated_at, ttl = row
        if refresh and ttl is not None:
            touched.append(row)
        if self._backend.in_process:
            value = copy_value(value)
        return namespace, key, value, created_at, updated_at

    def _search(self, op: SearchOp, query: Any, alive_at: float) -> Iterable[tuple[Row, Any]]:
        backend = self._backend
        scope = Scope(tuple(op.namespace_prefix), alive_at, op.filter)
        # As in LangGraph, `$ne` matches a missing field in memory, but not in a database.
        test = compile_filter(op.filter, backend.in_process) if op.filter else None
        # Without a filter, the back end can skip the offset without reading those rows.
        skip = op.offset if query is None and test is None else 0
        start = op.offset - skip
        stop = None if op.limit is None else start + op.limit
        if query is None:
            rows = backend.scan(scope, skip, stop or 1000)
            if test is not None:
                rows = (row for row in rows if test(row.value))
            return [(row, None) for row in islice(rows, start, stop)]
        hits = backend.nearest(scope, to_vector(query, backend.precision), stop or 1000)
        return islice((hit for hit in hits if test is None or test(hit[0].value)), start, stop)

    def _list(self, op: ListNamespacesOp, alive_at: float) -> list[Namespace]:
        conditions = op.match_conditions or ()
        prefix = next((tuple(c.path) for c in conditions if c.match_type == "prefix"), ())
        fixed = prefix[: prefix.index("*")] if "*" in prefix else prefix
        found = self._backend.namespaces(Scope(fixed, alive_at))
        for condition in conditions:
            found = filter(_namespace_test(condition), found)
        ordered = sorted(dict.fromkeys(namespace[: op.max_depth] for namespace in found))
        return ordered[op.offset :][: op.limit]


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


def _as_dict(value: Any) -> dict[str, Any]:
    try:
        return dict(value)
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
