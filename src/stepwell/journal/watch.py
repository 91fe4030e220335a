"""Noticing edits made in place, without walking the state in Python.

Every container of the state is listed here. An edit at any depth changes what some container
holds, and `gc.get_referents` lists all that a batch of containers hold at C speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from gc import get_referents
from itertools import chain
from operator import call
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from stepwell.journal.codec import ATOMS
from stepwell.journal.identity import addresses
from stepwell.journal.structure import contents, fingerprint, is_buffer, is_model

Owner = TypeVar("Owner")
_BATCH, _LONG = 64, 256
_PIECE = 2048
"""So many containers are checked within the processor's cache."""
_PLAIN = (dict, list)
_END = (object(),)
"""Follows a container, so that an item which moves to its neighbour shows."""
_flat = chain.from_iterable


class Seen(Struct, gc=False):
    """Some containers, and what they held."""

    containers: Any
    held: list[Any]
    dicts: Any = ()
    """Their referents leave out keys that are strings."""
    keys: Any = ()
    further: Any = ()
    """The tests of buffers, of long lists, and of the other pieces of a large value."""

    def is_intact(self) -> bool:
        return (
            addresses(get_referents(*self.containers)) == addresses(self.held)
            and (not self.dicts or [*_flat(self.dicts)] == self.keys)
            and (not self.further or all(map(call, self.further)))
        )

    def extend(self, other: Seen) -> None:
        self.containers += other.containers
        self.held += other.held
        if other.dicts:
            self.dicts += other.dicts
            self.keys += other.keys
        if other.further:
            self.further += other.further


def surface(container: Any, copy: Any) -> Seen:
    """One list or dict, without what is inside its items."""
    if type(container) is dict:
        return Seen((container, _END), get_referents(container, _END), (container,), [*container])
    if len(copy) < _LONG:
        return Seen((container, _END), get_referents(container, _END))
    return Seen((), [], (), (), [partial(_has_items, container, copy)])


def throughout(value: Any) -> Seen:
    """Every container in `value`, which must have no cycle."""
    containers: list[Any] = []
    dicts: list[Any] = []
    further: list[Callable[[], bool]] = []
    empties: list[Any] = []
    for one in (todo := [value]):
        cls, inside = type(one), one
        if cls is dict:
            containers += one, _END
            dicts.append(one)
            inside = one.values()
        elif cls is list:
            containers += one, _END
            if len(one) > _BATCH and ATOMS.issuperset(map(type, one)):
                continue
        elif is_model(cls):
            # What a model itself holds has a fixed length, and serves as an end.
            containers += (fields := one.__dict__), one
            inside = (*fields.values(), one.__pydantic_extra__, one.__pydantic_private__)
        elif (inside := contents(one)) is not None:
            containers += getattr(one, "__dict__", ()), _END, one, _END
            dicts += [one] if isinstance(one, dict) else ()
        else:
            further += [partial(_has_print, one, fingerprint(one))] if is_buffer(one) else ()
            continue
        for item in inside:
            if type(item) not in ATOMS:
                # Most of a message's containers are empty, and those can share one end.
                if type(item) in _PLAIN and not item:
                    empties.append(item)
                else:
                    todo.append(item)
    if empties:
        containers += *empties, _END
    while len(containers) > _PIECE:
        further.append(_seen(containers[-_PIECE:], dicts[-_PIECE // 2 :], []).is_intact)
        del containers[-_PIECE:], dicts[-_PIECE // 2 :]
    return _seen(containers, dicts, further)


def _seen(containers: list[Any], dicts: list[Any], further: list[Callable[[], bool]]) -> Seen:
    held = get_referents(*(every := tuple(containers)))
    return (
        Seen(every, held, dicts, [*_flat(dicts)], further)
        if dicts or further
        else Seen(every, held)
    )


def _has_items(items: list[Any], copy: list[Any]) -> bool:
    return addresses(items.copy()) == addresses(copy)


def _has_print(buffer: Any, was: object) -> bool:
    return fingerprint(buffer) == was


class _Batch(Generic[Owner]):
    """Owners that are checked at once, and one by one only if that shows a change."""

    def __init__(self) -> None:
        self.seen: dict[Owner, Seen] = {}
        self.whole: Seen | None = None

    def join(self) -> Seen:
        each = self.seen.values()
        self.whole = Seen(*map(list, map(_flat, zip(*map(astuple, each), strict=True))))
        return self.whole

    def changed(self) -> Iterable[Owner]:
        if len(self.seen) > 2 and (self.whole or self.join()).is_intact():
            return ()
        return [owner for owner, seen in self.seen.items() if not seen.is_intact()]


class Watch(Generic[Owner]):
    """Says whose containers have changed since they were seen."""

    def __init__(self) -> None:
        self._homes: dict[Owner, _Batch[Owner]] = {}
        self._open: list[_Batch[Owner]] = [_Batch(), _Batch()]
        self._full: set[_Batch[Owner]] = set()

    def add(self, owner: Owner, seen: Seen, is_restless: bool = False) -> None:
        """What is likely to change again is kept apart, so that it upsets no quiet batch."""
        batch = self._homes[owner] = self._open[is_restless]
        batch.seen[owner] = seen
        if batch.whole is not None:
            batch.whole.extend(seen)
        if len(batch.seen) == _BATCH or len(seen.containers) > _BATCH or seen.further:
            whole = batch.whole or batch.join()
            # A tuple is passed as arguments without being copied.
            whole.containers = tuple(whole.containers)
            self._full.add(batch)
            self._open[is_restless] = _Batch()

    def renew(self, owner: Owner, seen: Seen) -> None:
        batch = self._homes[owner]
        batch.seen[owner], batch.whole = seen, None

    def remove(self, owner: Owner) -> None:
        if (batch := self._homes.pop(owner, None)) is not None:
            del batch.seen[owner]
            batch.whole = None
            if not batch.seen:
                self._full.discard(batch)

    def changed(self) -> list[Owner]:
        found: list[Owner] = []
        for batch in (*self._open, *self._full):
            if batch.seen:
                found += batch.changed()
        return found
