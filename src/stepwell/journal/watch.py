"""Noticing edits made in place, without walking the state in Python.

Every container of the state is listed here. An edit at any depth changes what some container
holds, and `gc.get_referents` lists all that a batch of containers hold at C speed.
"""

from __future__ import annotations

from collections.abc import Iterable
from gc import get_referents
from itertools import chain
from typing import Any, Generic, TypeVar

from msgspec import Struct

from stepwell.journal.codec import ATOMS
from stepwell.journal.identity import addresses
from stepwell.journal.structure import contents, fingerprint, is_buffer, is_model

Owner = TypeVar("Owner")
_BATCH = 128
_END = (object(),)
"""Follows a container, so that an item which moves to its neighbour shows."""
_flat = chain.from_iterable


class _Seen(Struct, gc=False):
    """Some containers, and what they held."""

    containers: list[Any]
    dicts: list[dict[Any, Any]]
    """Their referents leave out keys that are strings."""
    keys: list[Any]
    addresses: bytes
    held: Any = None
    """Kept alive, so that no other object can get one of those addresses."""

    def is_intact(self) -> bool:
        return addresses(get_referents(*self.containers)) == self.addresses and (
            not self.dicts or [*_flat(self.dicts)] == self.keys
        )

    def extend(self, other: _Seen) -> None:
        self.containers.extend(other.containers)
        self.addresses += other.addresses
        if other.dicts:
            self.dicts.extend(other.dicts)
            self.keys.extend(other.keys)


class _Batch(Generic[Owner]):
    """Owners that are checked at once, and one by one only if that shows a change."""

    def __init__(self) -> None:
        self.seen: dict[Owner, _Seen] = {}
        self.whole: _Seen | None = None

    def changed(self) -> Iterable[Owner]:
        if self.whole is None and len(self.seen) > 2:
            each = self.seen.values()
            self.whole = _Seen(
                [*_flat([one.containers for one in each])],
                [*_flat([one.dicts for one in each])],
                [*_flat([one.keys for one in each])],
                b"".join([one.addresses for one in each]),
            )
        if self.whole is not None and self.whole.is_intact():
            return ()
        return [owner for owner, seen in self.seen.items() if not seen.is_intact()]


class Watch(Generic[Owner]):
    """Says whose containers have changed since they were added."""

    def __init__(self) -> None:
        self._homes: dict[Owner, _Batch[Owner]] = {}
        self._open: list[_Batch[Owner]] = [_Batch(), _Batch()]
        self._full: set[_Batch[Owner]] = set()
        self._buffers: dict[Owner, list[tuple[Any, object]]] = {}

    def add(self, owner: Owner, container: Any, is_restless: bool = False) -> None:
        """Watch one list or dict, but not what it holds.

        One that is likely to change again is kept apart, so that it does not upset a quiet batch.
        """
        dicts = [container] if type(container) is dict else []
        self._add(owner, [container, _END], dicts, is_restless)

    def add_deep(self, owner: Owner, value: Any) -> None:
        """Watch every container in `value`."""
        containers: list[Any] = []
        dicts: list[Any] = []
        empties: list[Any] = []
        for one in (todo := [value]):
            cls, inside = type(one), None
            if cls is list or cls is dict:
                containers += one, _END
                inside = one if cls is list else one.values()
            elif is_model(cls):
                # What a model itself holds has a fixed length, and serves as an end.
                containers += one.__dict__, one
                inside = contents(one)
            elif (inside := contents(one)) is not None:
                containers += getattr(one, "__dict__", ()), _END, one, _END
            elif is_buffer(one):
                self._buffers.setdefault(owner, []).append((one, fingerprint(one)))
            if issubclass(cls, dict):
                dicts.append(one)
            for item in inside or ():
                if (kind := type(item)) not in ATOMS:
                    # Most of a message's containers are empty, and those can share one end.
                    is_empty = (kind is dict or kind is list) and not item
                    (empties if is_empty else todo).append(item)
        if containers:
            self._add(owner, [*containers, *empties, _END], dicts, False)

    def _add(
        self, owner: Owner, containers: list[Any], dicts: list[Any], is_restless: bool
    ) -> None:
        held = tuple(get_referents(*containers))
        seen = _Seen(containers, dicts, [*_flat(dicts)] if dicts else [], addresses(held), held)
        batch = self._homes[owner] = self._open[is_restless]
        batch.seen[owner] = seen
        if batch.whole is not None:
            batch.whole.extend(seen)
        if len(batch.seen) == _BATCH:
            self._full.add(batch)
            self._open[is_restless] = _Batch()

    def remove(self, owner: Owner) -> None:
        if self._buffers:
            self._buffers.pop(owner, None)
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
        for owner, buffers in self._buffers.items():
            if any(fingerprint(buffer) != before for buffer, before in buffers):
                found.append(owner)
        return found
