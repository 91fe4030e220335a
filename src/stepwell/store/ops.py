"""What can be asked of a store, what it answers with, and how it is configured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

Namespace: TypeAlias = tuple[str, ...]
NamespacePath: TypeAlias = tuple[str, ...]
NamespaceMatchType: TypeAlias = Literal["prefix", "suffix"]


@dataclass(eq=False, repr=False, slots=True)
class Item:
    """A stored value, with where it is and when it was written."""

    namespace: Namespace
    key: str
    value: "dict[str, Any]"
    created_at: datetime
    updated_at: datetime

    def __post_init__(self) -> None:
        # So that `Item(**item.dict())` is the item again.
        self.namespace = tuple(self.namespace)
        if isinstance(self.created_at, str):
            self.created_at = datetime.fromisoformat(self.created_at)
        if isinstance(self.updated_at, str):
            self.updated_at = datetime.fromisoformat(self.updated_at)

    def __eq__(self, other: object) -> bool:
        """A search result equals the item that it found, whatever its score."""
        return isinstance(other, Item) and Item.dict(self) == Item.dict(other)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.dict().items())
        return f"Item({fields})"

    def dict(self) -> "dict[str, Any]":
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


@dataclass(eq=False, repr=False, slots=True)
class SearchItem(Item):
    """An item that a search found. `score` is its similarity to the query, if there was one."""

    score: float | None = None

    def dict(self) -> "dict[str, Any]":
        return {**Item.dict(self), "score": self.score}


class GetOp(NamedTuple):
    namespace: Namespace
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    namespace_prefix: Namespace
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    """Writes an item, or deletes it if `value` is `None`. `ttl` is in minutes."""

    namespace: Namespace
    key: str
    value: Mapping[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]
    ttl: float | None = None


class MatchCondition(NamedTuple):
    """How a namespace must begin or end. The label "*" stands for any one label."""

    match_type: NamespaceMatchType
    path: NamespacePath


class ListNamespacesOp(NamedTuple):
    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op: TypeAlias = GetOp | SearchOp | PutOp | ListNamespacesOp
Result: TypeAlias = Item | list[Item] | list[SearchItem] | list[Namespace] | None


class TTLConfig(TypedDict, total=False):
    """When items expire. All times are in minutes."""

    default_ttl: float | None
    """For a `put` that gives no `ttl`. By default items do not expire."""
    refresh_on_read: bool
    """Whether reading an item starts its time again. True by default."""
    omit_expired: bool
    """Whether reads leave out expired items that no sweep has deleted yet. False by default."""
    sweep_interval_minutes: float | None
    """How often the sweeper runs, once it is started. 5 by default."""


class IndexConfig(TypedDict, total=False):
    """Turns on search by meaning."""

    dims: int
    embed: Any
    """LangChain `Embeddings`, a sync or async function of a list of texts, or "provider:model"."""
    fields: list[str] | None
    """Paths of the fields to embed. By default the whole value is embedded as JSON."""


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of non-empty strings without periods."""


def validate_labels(namespace: Iterable[str]) -> None:
    for label in namespace:
        if not isinstance(label, str):
            problem = f"must be strings, but got {type(label).__name__}"
        elif not label:
            problem = "cannot be empty strings"
        elif "." in label:
            problem = "cannot contain periods ('.')"
        else:
            continue
        raise InvalidNamespaceError(
            f"Invalid namespace label {label!r} found in {namespace}. Namespace labels {problem}."
        )


def validate_op_namespace(op: Op) -> None:
    """Raise `InvalidNamespaceError` if `op` carries a label that no namespace can have."""
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            validate_labels(condition.path)
    else:
        validate_labels(op[0])
