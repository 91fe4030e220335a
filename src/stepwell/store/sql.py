"""What the SQLite and PostgreSQL back ends share: the shape of the tables, and reading them.

`stepwell_store` has a row for each item and `stepwell_store_vectors` one for each vector. A
namespace is stored with a period after every label, which makes a prefix a range of the index.
Statements are written with `?` for their parameters.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

import msgspec

from stepwell.journal.codec import freeze_at, is_text, thaw
from stepwell.store.backend import Backend, Row, Scope, Write
from stepwell.store.filters import exclusions, facets
from stepwell.store.ops import Namespace

FORMAT = 1
Deserializer = Callable[[bytes], dict[str, Any]]

COLUMNS = "namespace, key, value, created_at, updated_at, ttl"
INSERT = f"INSERT INTO stepwell_store ({COLUMNS}, expires_at, facets)"
OR_UPDATE = """ON CONFLICT (namespace, key) DO UPDATE SET
    value = excluded.value, updated_at = excluded.updated_at, ttl = excluded.ttl,
    expires_at = excluded.expires_at, facets = excluded.facets"""
ONE_ITEM = "namespace = ? AND key = ?"
EXPIRY_INDEX = """CREATE INDEX stepwell_store_expiry ON stepwell_store (expires_at)
    WHERE expires_at IS NOT NULL"""

_ALIVE = "(expires_at IS NULL OR expires_at > ?)"
_READ = f"SELECT {COLUMNS} FROM stepwell_store WHERE {ONE_ITEM} AND {_ALIVE}"
_REFRESH = f"UPDATE stepwell_store SET expires_at = ? + ttl WHERE {ONE_ITEM}"
# Deleting in portions keeps writers from waiting behind one long sweep.
_SWEEP_PORTION = 2000
_SWEEP = f"""DELETE FROM stepwell_store WHERE expires_at <= ? AND (namespace, key) IN (
    SELECT namespace, key FROM stepwell_store WHERE expires_at <= ? LIMIT {_SWEEP_PORTION})
    RETURNING 1"""


class Packed(NamedTuple):
    value: str
    facets: str


class SqlBackend(Backend):
    order: ClassVar[str]
    """How a search without a query is sorted."""

    def __init__(self, deserializer: Deserializer | None) -> None:
        self._deserializer = deserializer

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """Run one statement and return its rows."""

    @abstractmethod
    def change(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run a statement for each row, all in one transaction."""

    @abstractmethod
    def excluded(self, name: str, operator: str, operand: Any) -> tuple[str, list[Any]]:
        """The SQL for one of `filters.exclusions`, with its parameters. NULL counts as false."""

    def pack(self, value: dict[str, Any], where: tuple[Namespace, str]) -> Packed:
        tree = freeze_at(f"the item {where[1]!r} in {where[0]}", value)
        return Packed(to_json(tree), to_json(facets(value)))

    def read(self, namespace: Namespace, key: str, alive_at: float) -> Row | None:
        records = self.query(_READ, (*address(namespace, key), alive_at))
        return self.row(records[0]) if records else None

    def scan(self, scope: Scope, skip: int, expected: int) -> Iterable[Row]:
        where, parameters = self.where(scope)
        sql = f"SELECT {COLUMNS} FROM stepwell_store WHERE {where} ORDER BY {self.order} "
        sql += "LIMIT ? OFFSET ?"
        records = widening(lambda count: self.query(sql, [*parameters, count, skip]), expected)
        return map(self.row, records)

    def namespaces(self, scope: Scope) -> Iterable[Namespace]:
        where, parameters = self.where(scope)
        sql = f"SELECT DISTINCT namespace FROM stepwell_store WHERE {where}"
        return [labels(text) for (text,) in self.query(sql, parameters)]

    def refresh(self, rows: Sequence[Row], now: float) -> None:
        self.change(_REFRESH, sorted((now, *address(row.namespace, row.key)) for row in rows))

    def sweep(self, now: float) -> int:
        total = 0
        while deleted := self.query(_SWEEP, (now, now)):
            total += len(deleted)
        return total

    def where(self, scope: Scope) -> tuple[str, list[Any]]:
        conditions: list[tuple[str, list[Any]]] = []
        if scope.prefix:
            start, _ = address(scope.prefix, "")
            # "/" is the character after ".".
            conditions.append(("namespace >= ? AND namespace < ?", [start, start[:-1] + "/"]))
        if scope.alive_at:
            conditions.append((_ALIVE, [scope.alive_at]))
        for exclusion in exclusions(scope.filter or {}):
            sql, parameters = self.excluded(*exclusion)
            conditions.append((f"({sql}) IS NOT TRUE", parameters))
        text = " AND ".join(sql for sql, _ in conditions) or "TRUE"
        return text, [parameter for _, parameters in conditions for parameter in parameters]

    def row(self, record: Sequence[Any]) -> Row:
        namespace, key, text, created_at, updated_at, ttl = record[:6]
        if self._deserializer is not None:
            value = self._deserializer(text.encode())
        else:
            value = msgspec.json.decode(text)
            if '"$"' in text:
                value = thaw(value)
        created, updated = (datetime.fromtimestamp(t, UTC) for t in (created_at, updated_at))
        return Row(labels(namespace), key, value, created, updated, ttl)


def to_json(tree: Any) -> str:
    return msgspec.json.encode(tree).decode()


def labels(text: str) -> Namespace:
    return tuple(text.split(".")[:-1])


def address(namespace: Namespace, key: str) -> tuple[str, str]:
    text = ".".join((*namespace, ""))
    if "\0" in text or "\0" in key or not is_text(text + key):
        raise ValueError(
            f"The namespace {namespace} or the key {key!r} holds a NUL or a lone surrogate, which "
            "a database cannot index. Remove or escape it."
        )
    return text, key


def item_parameters(write: Write, now: float) -> tuple[Any, ...]:
    """The values for the columns of `INSERT`."""
    namespace, key, packed, ttl, _ = write
    expires_at = None if ttl is None else now + ttl
    return (*address(namespace, key), packed.value, now, now, ttl, expires_at, packed.facets)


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
