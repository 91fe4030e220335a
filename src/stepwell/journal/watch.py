"""Noticing edits made in place, without walking the state in Python.

Every container of the state is listed here beside a shallow copy of itself. An edit at any depth
changes what some container holds, so it shows when the two lists are compared by identity, which
also tells 1 from True. `gc.get_referents` flattens the lists at C speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from gc import get_referents
from itertools import chain
from operator import attrgetter, is_
from typing import Any, Generic, TypeVar

from stepwell.journal.codec import ATOMS
from stepwell.journal.structure import contents, fingerprint, is_buffer, is_model, is_record

Owner = TypeVar("Owner")
_STR = frozenset({str})
_attributes = attrgetter("__dict__")


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


class _Group:
    """Containers of one kind, by id. What their copies hold is flattened once and kept."""

    def __init__(
        self,
        opened: Callable[[Iterable[Any]], Iterable[Any]],
        shape: Callable[[Iterable[Any]], list[Any]],
    ) -> None:
        self.opened, self.shape = opened, shape
        self.live: dict[int, Any] = {}
        self.copies: dict[int, Any] = {}
        self.flat: tuple[list[Any], list[Any]] | None = None

    def add(self, value: Any, copy: Any) -> None:
        self.live[id(value)], self.copies[id(value)] = value, copy
        if self.flat is not None:
            self.flat[0].extend(get_referents(copy))
            self.flat[1].extend(self.shape((copy,)))

    def remove(self, key: int) -> None:
        is_last = key == next(reversed(self.copies))
        copy = self.copies.pop(key)
        del self.live[key]
        if self.flat is None or not is_last:
            self.flat = None
            return
        # A list that grows at every step is always the last, and must not cost a new flattening.
        held, shapes = self.flat
        del held[len(held) - len(copy if type(copy) is list else get_referents(copy)) :]
        del shapes[-1:]

    def changed(self) -> list[int]:
        if self.flat is None:
            self.flat = get_referents(*self.copies.values()), self.shape(self.copies.values())
        live = list(self.opened(self.live.values()))
        if _identical(get_referents(*live), self.flat[0]) and self.shape(live) == self.flat[1]:
            return []
        return self._search(list(self.live), live, list(self.copies.values()))

    def _search(self, keys: list[int], live: list[Any], copies: list[Any]) -> list[int]:
        if _identical(get_referents(*live), get_referents(*copies)) and (
            self.shape(live) == self.shape(copies)
        ):
            return []
        if len(keys) == 1:
            return keys
        size = max(1, len(keys) // 16)
        parts = (slice(start, start + size) for start in range(0, len(keys), size))
        return [key for p in parts for key in self._search(keys[p], live[p], copies[p])]


def _sizes(lists: Iterable[Any]) -> list[Any]:
    return list(map(len, lists))


def _keys(dicts: Iterable[Any]) -> list[Any]:
    return list(map(tuple, dicts))


class Watch(Generic[Owner]):
    """Says whose containers have changed since they were added."""

    def __init__(self) -> None:
        self.owners: dict[int, Owner] = {}
        self._homes: dict[int, _Group] = {}
        self._lists = _Group(iter, _sizes)
        self._dicts = _Group(iter, _keys)
        self._records = _Group(lambda records: map(_attributes, records), lambda _: [])
        self._empty: dict[int, Any] = {}
        self._probes: dict[int, Callable[[], bool]] = {}

    def add(self, value: Any, copy: Any, owner: Owner) -> None:
        """Watch one list, dict or record, but not what it holds."""
        key, cls = id(value), type(value)
        self.owners[key] = owner
        if not copy and (cls is list or cls is dict):
            self._empty[key] = value
            return
        home = self._lists if cls is list else self._dicts if cls is dict else self._records
        self._homes[key] = home
        home.add(value, copy)

    def add_deep(self, value: Any, owner: Owner, added: list[int]) -> None:
        """Watch every container in `value`, and list their ids in `added`."""
        cls, key = type(value), id(value)
        if key in self.owners:
            return
        inside: Iterable[Any] | None = value
        if cls is list or (cls is dict and (not value or _STR.issuperset(map(type, value)))):
            self.add(value, value.copy(), owner)
            inside = value if cls is list else value.values()
        elif (inside := contents(value)) is None and not is_buffer(value):
            return
        elif _keeps_a_dict(cls):
            self.add(value, vars(value).copy(), owner)
        elif not isinstance(value, tuple | frozenset):
            self.owners[key], self._probes[key] = owner, _probe(value)
        if key in self.owners:
            added.append(key)
        for item in inside or ():
            if (kind := type(item)) in ATOMS:
                continue
            if (kind is dict or kind is list) and not item and id(item) not in self.owners:
                # Most of a message's containers are empty.
                added.append(key := id(item))
                self.owners[key], self._empty[key] = owner, item
            else:
                self.add_deep(item, owner, added)

    def remove(self, key: int) -> None:
        del self.owners[key]
        if home := self._homes.pop(key, None):
            home.remove(key)
        elif self._empty.pop(key, None) is None:
            del self._probes[key]

    def changed(self) -> list[Owner]:
        groups = (self._lists, self._dicts, self._records)
        keys: Iterable[int] = [key for group in groups if group.live for key in group.changed()]
        if any(self._empty.values()):
            keys = chain(keys, [key for key, value in self._empty.items() if value])
        if self._probes:
            keys = chain(keys, [key for key, intact in self._probes.items() if not intact()])
        return [self.owners[key] for key in keys]


def _keeps_a_dict(cls: type) -> bool:
    return is_model(cls) or (is_record(cls) and not hasattr(cls, "__slots__"))


def _probe(value: Any) -> Callable[[], bool]:
    if is_buffer(value):
        before = fingerprint(value)
        return lambda: fingerprint(value) == before
    held = list(contents(value) or ())
    return lambda: _identical(list(contents(value) or ()), held)
