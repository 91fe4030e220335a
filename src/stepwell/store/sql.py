"""What the SQLite and PostgreSQL back ends share: the shape of the tables, and reading them.

`stepwell_store` has a row for each item and `stepwell_store_vectors` one for each vector. A
namespace is stored with U+0001 after every label. That makes a prefix a range of the index, and
sorts the texts as their tuples sort.
Statements are written with `?` for their parameters.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar

import msgspec

from stepwell.journal.bare import is_text
from stepwell.journal.codec import Refused, freeze, refusal, thaw
from stepwell.store.backend import Backend, Row, Scope
from stepwell.store.filters import exclusions, facets
from stepwell.store.ops import Namespace
from stepwell.store.vectors import Vector

FORMAT = 1
ROOT_LENGTH = 40
Deserializer = Callable[[bytes], dict[str, Any]]
Clause = tuple[str, list[Any]]

COLUMNS = "namespace, key, value, created_at, updated_at, ttl"
OR_UPDATE = """ON CONFLICT (namespace, key) DO UPDATE SET
    value = excluded.value, updated_at = excluded.updated_at, ttl = excluded.ttl,
    expires_at = excluded.expires_at, facets = excluded.facets"""
ONE_ITEM = "namespace = ? AND key = ?"
EXPIRY_INDEX = """CREATE INDEX stepwell_store_expiry ON stepwell_store (expires_at)
    WHERE expires_at IS NOT NULL"""

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_END, _AFTER_END = "\1", "\2"
ALIVE = "(expires_at IS NULL OR expires_at > ?)"
_READ = f"SELECT {COLUMNS} FROM stepwell_store WHERE {ONE_ITEM} AND {ALIVE}"
_REFRESH = f"UPDATE stepwell_store SET expires_at = ? + ttl WHERE {ONE_ITEM}"
# PostgreSQL would plan anew for each count that it could see, which takes longer than the search.
_COUNT = "(SELECT CAST(? AS bigint))"
# An index has the items of one namespace in order, so no more than a page of them is read. Only
# those of deeper namespaces must be sorted.
_PAGE = f"ORDER BY {{order}} LIMIT {_COUNT}"
_SCAN = f"""SELECT {COLUMNS} FROM (
    SELECT * FROM (
        SELECT {COLUMNS}{{ties}} FROM stepwell_store WHERE namespace = ? AND {{narrow}} {_PAGE}
    ) AS own UNION ALL SELECT * FROM (
        SELECT {COLUMNS}{{ties}} FROM stepwell_store
        WHERE namespace > ? AND namespace < ? AND {{narrow}} {_PAGE}
    ) AS deeper) AS found ORDER BY {{order}}"""
# Deleting in portions keeps writers from waiting behind one long sweep.
_SWEEP_PORTION = 2000
_SWEEP = f"""DELETE FROM stepwell_store WHERE expires_at <= ? AND (namespace, key) IN (
    SELECT namespace, key FROM stepwell_store WHERE expires_at <= ? LIMIT {_SWEEP_PORTION})
    RETURNING 1"""


class Write(msgspec.Struct, gc=False):
    """An item as its columns hold it. Without a `value`, it is to be deleted."""

    namespace: str
    key: str
    value: str | None
    facets: dict[str, Any]
    ttl: float | None
    vectors: Sequence[Vector]


class SqlBackend(Backend):
    order: ClassVar[str]
    """How a search without a query is sorted."""
    ties: ClassVar[str] = ""
    """What `order` needs beside `COLUMNS`, to be appended to them."""
    root: ClassVar[str] = ""
    """SQL for the start of the first label, if an index has the items under that in `order`."""

    def __init__(self, deserializer: Deserializer | None) -> None:
        self._deserializer = deserializer

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """Run one statement and return its rows."""

    @abstractmethod
    def change(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run a statement for each row, all in one transaction."""

    @abstractmethod
    def distinct(self, start: str, end: str, alive_at: float, count: int) -> str | None:
        """The first `count` namespaces in a range, joined by periods, which no label has.

        Its time must not follow the number of their items. An empty `end` is no bound.
        """

    @abstractmethod
    def excluded(self, name: str, operator: str, operand: Any) -> Clause:
        """The SQL for one of `filters.exclusions`, with its parameters. NULL counts as false."""

    def prepare(
        self,
        namespace: Namespace,
        key: str,
        value: dict[str, Any] | None,
        ttl: float | None,
        vectors: Sequence[Vector],
    ) -> Write:
        text, key = address(namespace, key)
        if value is None:
            return Write(text, key, None, {}, None, ())
        try:
            return Write(text, key, to_json(freeze(value)), facets(value), ttl, vectors)
        except Refused as error:
            raise refusal(f"the item {key!r} in {namespace}", error) from None

    def read(self, namespace: Namespace, key: str, alive_at: float) -> Row | None:
        records = self.query(_READ, (*address(namespace, key), alive_at))
        return self.row(records[0]) if records else None

    def scan(self, scope: Scope, skip: int, expected: int) -> Iterable[Row]:
        narrow, operands = self._narrowing(scope)
        start, end = _range(scope.prefix)
        is_direct = len(scope.prefix) <= bool(self.root) and len(start) <= ROOT_LENGTH
        sql = _scan(type(self), narrow, bool(end), is_direct)

        def fetch(count: int) -> list[Any]:
            if is_direct:
                root = [start[:-1]] if start else []
                return self.query(sql, [*root, *operands, count, skip])
            half = [*operands, skip + count]
            return self.query(sql, [start, *half, start, end, *half, count, skip])

        return map(self.row, widening(fetch, expected))

    def namespaces(self, scope: Scope, depth: int | None, expected: int) -> Iterator[Namespace]:
        start, end = _range(scope.prefix)
        while True:
            joined = self.distinct(start, end, scope.alive_at, expected)
            found = list(map(labels, sorted(joined.split(".")))) if joined is not None else []
            yield from found
            if len(found) < expected or depth == 0:
                return
            if depth is not None and len(found[-1]) >= depth:
                start = _range(found[-1][:depth])[1]
            else:
                start = _text_of(found[-1]) + _END
            expected *= 2

    def refresh(self, rows: Sequence[Row], now: float) -> None:
        self.change(_REFRESH, sorted((now, *address(row.namespace, row.key)) for row in rows))

    def sweep(self, now: float) -> int:
        total = 0
        while deleted := self.query(_SWEEP, (now, now)):
            total += len(deleted)
        return total

    def where(self, scope: Scope) -> Clause:
        start, end = _range(scope.prefix)
        sql, parameters = self._narrowing(scope)
        if not end:
            return sql, parameters
        return f"namespace >= ? AND namespace < ? AND {sql}", [start, end, *parameters]

    def _narrowing(self, scope: Scope) -> Clause:
        tests, operands = ([ALIVE], [scope.alive_at]) if scope.alive_at else ([], [])
        for exclusion in exclusions(scope.filter or {}):
            sql, parameters = self.excluded(*exclusion)
            # Spelled so that PostgreSQL expects most rows to pass. Otherwise it would sort all that
            # do, and not stop at the end of the page.
            tests.append(f"CASE WHEN {sql} THEN NULL ELSE 1 END IS NOT NULL")
            operands += parameters
        return " AND ".join(tests) or "TRUE", operands

    def row(self, record: Sequence[Any]) -> Row:
        namespace, key, text, created_at, updated_at, ttl = record[:6]
        if self._deserializer is not None:
            value = self._deserializer(text.encode())
        else:
            value = _decode(text)
            if '"$"' in text:
                value = thaw(value)
        created = datetime.fromtimestamp(created_at, UTC)
        updated = created if updated_at == created_at else datetime.fromtimestamp(updated_at, UTC)
        return Row(labels(namespace), key, value, created, updated, ttl)


@lru_cache(maxsize=256)
def _scan(backend: type[SqlBackend], narrow: str, has_prefix: bool, is_direct: bool) -> str:
    if not is_direct:
        rows = _SCAN.format(narrow=narrow, order=backend.order, ties=backend.ties)
    else:
        where = f"{backend.root} = ? AND {narrow}" if has_prefix else narrow
        rows = f"SELECT {COLUMNS} FROM stepwell_store WHERE {where} ORDER BY {backend.order}"
    return f"{rows} LIMIT {_COUNT} OFFSET {_COUNT}"


def _range(prefix: Namespace) -> tuple[str, str]:
    """The first text under `prefix`, and the first past it. Both are empty if it is."""
    start = _text_of(prefix)
    return start, start and start[:-1] + _AFTER_END


def to_json(tree: Any) -> str:
    return _encode(tree).decode()


@lru_cache(maxsize=1024)
def labels(text: str) -> Namespace:
    return tuple(text.split(_END)[:-1])


@lru_cache(maxsize=1024)
def _text_of(namespace: Namespace) -> str:
    text = _END.join((*namespace, ""))
    if "\0" in text or text.count(_END) > len(namespace) or not is_text(text):
        raise ValueError(
            f"The namespace {namespace} holds a NUL, a U+0001 or a lone surrogate, which a "
            "database cannot index. Remove or escape it."
        )
    return text


def address(namespace: Namespace, key: str) -> tuple[str, str]:
    if "\0" in key or not (key.isascii() or is_text(key)):
        raise ValueError(
            f"The key {key!r} holds a NUL or a lone surrogate, which a database cannot index. "
            "Remove or escape it."
        )
    return _text_of(namespace), key


def widening(fetch: Callable[[int], list[Any]], count: int) -> Iterator[Any]:
    """Yield one record for each item, asking for ever more while the caller goes on taking them.

    No cursor stays open in between, and a write meanwhile cannot make an item appear twice.
    """
    seen = set()
    while True:
        records = fetch(count)
        for record in records:
            if record[:2] not in seen:
                seen.add(record[:2])
                yield record
        if len(records) < count:
            return
        count *= 8
