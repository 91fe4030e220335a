"""The storage primitives that a store is built on. Times are seconds since the epoch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar

from msgspec import Struct

from stepwell.store.copying import Layout
from stepwell.store.ops import Namespace
from stepwell.store.vectors import Precision, Vector


class Row(Struct, gc=False):
    """A stored item. `ttl` is how long it lasts after each write or refresh.

    It has a `layout` if the back end keeps this very `value`, which must then go out as a copy.
    """

    namespace: Namespace
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    ttl: float | None
    layout: Layout | None = None


class Scope(Struct):
    """The items under `prefix` that expire after `alive_at`.

    A back end may leave out those that cannot match `filter`. It need not.
    """

    prefix: Namespace
    alive_at: float
    filter: Mapping[str, Any] | None = None


class Backend(ABC):
    """Keeps rows and vectors. It knows nothing of embedders, filters' meaning or paging."""

    in_process: ClassVar[bool] = False
    """Whether rows live in this process, so that calls never wait."""
    precision: ClassVar[Precision] = "f"

    @abstractmethod
    def prepare(
        self,
        namespace: Namespace,
        key: str,
        value: dict[str, Any] | None,
        ttl: float | None,
        vectors: Sequence[Vector],
    ) -> Any:
        """Make a write that replaces an item and its vectors, or deletes it if `value` is `None`.

        It shares nothing mutable with the value, or refuses it. `vectors` may be filled in later.
        """

    @abstractmethod
    def write(self, writes: Iterable[Any], now: float) -> None:
        """Apply all of what `prepare` made, or none. No two are for the same item."""

    @abstractmethod
    def read(self, namespace: Namespace, key: str, alive_at: float) -> Row | None: ...

    @abstractmethod
    def scan(self, scope: Scope, skip: int, expected: int) -> Iterable[Row]:
        """All rows but the first `skip`, lazily. The caller will likely take `expected`."""

    @abstractmethod
    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        """Each row once with its best vector's score, the best first, lazily."""

    @abstractmethod
    def namespaces(self, scope: Scope, depth: int | None, expected: int) -> Iterable[Namespace]:
        """The namespaces that hold an item, sorted, lazily.

        Of those that agree in their first `depth` labels, all but one may be left out.
        """

    @abstractmethod
    def refresh(self, rows: Sequence[Row], now: float) -> None:
        """Start the time of these rows again."""

    @abstractmethod
    def sweep(self, now: float) -> int:
        """Delete the expired items, and say how many there were."""

    def setup(self) -> None:  # noqa: B027
        """Create what is missing. The other methods do not depend on a call to this."""

    def close(self) -> None:  # noqa: B027
        """Release what the back end opened."""
