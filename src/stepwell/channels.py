"""Markers for `Annotated` that change how a state field is kept."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import GenericAlias
from typing import Any


class _Marker:
    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)


@dataclass(frozen=True)
class UntrackedValue(_Marker):
    """The field is never stored. With `guard`, two writes in one step are an error."""

    typ: Any = Any
    guard: bool = True


@dataclass(frozen=True)
class EphemeralValue(_Marker):
    """The field holds a value only in the step after the one that wrote it."""

    typ: Any = Any
    guard: bool = True


@dataclass(frozen=True)
class DeltaChannel(_Marker):
    """A reducer that takes a step's writes in one call: `reducer(value, [write, ...])`.

    Every field is stored as its changes, so `snapshot_frequency` has nothing to decide.
    """

    reducer: Callable[[Any, Sequence[Any]], Any]
    typ: Any = None
    _: KW_ONLY
    snapshot_frequency: int = 100
