"""Copying, comparing and merging live values.

These also serve graphs without a checkpointer, whose state may hold anything. So a value that is
not known to be data, such as a client or a lock, is passed on as it is.
"""

from __future__ import annotations

import copy
import functools
from collections import ChainMap, deque
from collections.abc import Callable, Iterable
from itertools import chain, compress, repeat
from operator import is_, is_not
from typing import Any

from stepwell.journal.codec import ATOMS

_SLOTS = ("__pydantic_extra__", "__pydantic_private__")
_MUTABLE = (dict, list, deque)
_CACHED = functools.cached_property
_MANY = 16
_SETS = (set, frozenset)
_SEQUENCES = (list, tuple, set, frozenset, deque)


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__")


def is_record(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__") or is_model(cls)


def is_buffer(value: Any) -> bool:
    return type(value) is bytearray or type(value).__name__ == "ndarray"


def attributes(record: Any) -> dict[str, Any]:
    """The attributes of a dataclass or a model, whether it keeps them in slots or in a dict."""
    own: dict[str, Any] = getattr(record, "__dict__", {})
    if not hasattr(record, "__slots__") or is_model(type(record)):
        return own
    names = [name for name in record.__dataclass_fields__ if hasattr(record, name)]
    return {name: getattr(record, name) for name in names if _is_slot(record, name)} | own


def _is_slot(record: Any, name: str) -> bool:
    return type(getattr(type(record), name, None)).__name__ == "member_descriptor"


@functools.cache
def derived(cls: type) -> frozenset[str]:
    """Attributes that are not data: they are made again when needed."""
    cached: list[str] = []
    for members in map(vars, cls.__mro__):
        cached += compress(members, map(isinstance, members.values(), repeat(_CACHED)))
    return frozenset({*cached, "__orig_class__"})


def _held(record: Any, skipped: frozenset[str], slots: tuple[str, ...] = _SLOTS) -> dict[str, Any]:
    """All that a record holds, under the names that `object.__setattr__` takes."""
    held = {name: item for name, item in attributes(record).items() if name not in skipped}
    for slot in slots if is_model(type(record)) else ():
        held[slot] = getattr(record, slot)
    return held


def contents(value: Any) -> Iterable[Any] | None:
    """What `value` directly holds, or None if it is no container."""
    cls: type = type(value)
    if isinstance(value, dict):
        return chain(value, value.values())
    if isinstance(value, _SEQUENCES):
        return value
    if _is_usual_model(cls):
        return *value.__dict__.values(), value.__pydantic_extra__, value.__pydantic_private__
    if is_record(cls):
        return _held(value, derived(cls)).values()
    if isinstance(value, BaseException):
        return value.args, *vars(value).values()
    return (value.maps,) if cls is ChainMap else None


def fingerprint(buffer: Any) -> object:
    if type(buffer) is bytearray:
        return bytes(buffer)
    return buffer.shape, buffer.dtype, buffer.tobytes()


@functools.cache
def model_slots() -> tuple[Callable[[Any, Any], None], ...]:
    """Setters of a model's fields, of the names of those given, of its extras and its privates."""
    from pydantic import BaseModel

    return tuple(vars(BaseModel)[slot].__set__ for slot in BaseModel.__slots__)


@functools.lru_cache(maxsize=256)
def _is_usual_model(cls: type) -> bool:
    """It holds only its slots, and is copied and compared by them, as every message is."""
    copier = getattr(cls, "__copy__", None)
    is_copied_so = is_model(cls) and getattr(copier, "__module__", "") == "pydantic.main"
    return is_copied_so and len(derived(cls)) == 1


def clone(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """A copy that shares no container with `value`."""
    cls: type = type(value)
    if cls in ATOMS:
        return value
    if (cls is dict or cls is list) and not value:
        return cls()
    seen = {} if seen is None else seen
    if (address := id(value)) in seen:
        return seen[address]
    if isinstance(value, _MUTABLE):
        twin = seen[address] = value.copy() if cls is dict or cls is list else copy.copy(value)
        if cls is list and len(value) > _MANY and ATOMS.issuperset(map(type, value)):
            return twin
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in ATOMS:
                twin[key] = clone(item, seen)
        return twin
    if _is_usual_model(cls):
        twin = seen[address] = object.__new__(cls)
        set_fields, set_given, set_extra, set_private = model_slots()
        set_fields(twin, clone(value.__dict__, seen))
        set_given(twin, value.__pydantic_fields_set__.copy())
        set_extra(twin, clone(value.__pydantic_extra__, seen))
        set_private(twin, clone(value.__pydantic_private__, seen))
        return twin
    if isinstance(value, tuple):
        items = [*map(clone, value, repeat(seen))]
        return value if all(map(is_, items, value)) else tuple.__new__(cls, items)
    if is_record(cls):
        twin = seen[address] = copy.copy(value)
        for name, item in _held(value, frozenset()).items():
            if type(item) not in ATOMS:
                object.__setattr__(twin, name, clone(item, seen))
        return twin
    if cls is ChainMap:
        return ChainMap(*clone(value.maps, seen))
    return copy.copy(value) if isinstance(value, set) or is_buffer(value) else value


def same(a: Any, b: Any, seen: set[int] | None = None) -> bool:
    """Equality that tells 1 from True and 0.0 from -0.0, and minds the order of a dict."""
    if a is b:
        return True
    cls = type(a)
    if cls is not type(b):
        return False
    if cls is float:
        return bool(a.hex() == b.hex())
    if cls in ATOMS or isinstance(a, _SETS) or ((cls is dict or cls is list) and not a):
        return bool(a == b)
    mine, theirs = contents(a), contents(b)
    if mine is None or theirs is None:
        if is_buffer(a):
            return fingerprint(a) == fingerprint(b)
        return repr(a) == repr(b) and (a == b) is True
    seen = set() if seen is None else seen
    if id(a) in seen:
        return True
    mine, theirs = [*mine], [*theirs]
    if len(mine) != len(theirs):
        return False
    seen.add(id(a))
    differ = [*map(is_not, mine, theirs)]
    equal = all(map(same, compress(mine, differ), compress(theirs, differ), repeat(seen)))
    seen.remove(id(a))
    return equal


def extends(longer: Any, start: Any) -> bool:
    """Say whether the list `longer` begins with the items of the list `start`."""
    return (
        type(longer) is type(start) is list
        and len(longer) >= len(start)
        and (all(map(is_, longer, start)) or all(map(same, longer, start)))
    )


class Conflict(Exception):
    """Two edits changed the same part of a value."""


_ABSENT: Any = object()


def merge(base: Any, first: Any, second: Any) -> Any:
    """Combine two edited copies of `base`, as if `second` had been edited after `first`."""
    if same(base, first) or same(base, second):
        return second if same(base, first) else first
    cls: type = type(base)
    if {type(first), type(second)} != {cls}:
        raise Conflict
    if isinstance(base, list) and min(len(first), len(second)) >= len(base):
        return [*map(merge, base, first, second), *first[len(base) :], *second[len(base) :]]
    if isinstance(base, set):
        return (first | second) - (base - first) - (base - second)
    merged = copy.copy(first)
    if isinstance(base, dict):
        for key in base | second:
            merged[key] = merge(*(side.get(key, _ABSENT) for side in (base, first, second)))
            if merged[key] is _ABSENT:
                del merged[key]
    elif is_record(cls):
        slots = (*_SLOTS, "__pydantic_fields_set__")
        sides = (_held(side, derived(cls), slots) for side in (base, first, second))
        for name, item in merge(*sides).items():
            object.__setattr__(merged, name, item)
    else:
        raise Conflict
    return merged
