"""What a backtest found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell.backtest.comparing import Comparer
from stepwell.backtest.history import State
from stepwell.journal.codec import thaw


class Decision(NamedTuple):
    """A node after which the replay went elsewhere. No destination means the end."""

    node: str
    recorded: tuple[str, ...]
    replayed: tuple[str, ...]
    why: tuple[dict[str, Any], ...]
    """What the replay passed to `explain`."""


class FieldDifference(NamedTuple):
    field: str
    recorded: Any
    replayed: Any


class Reuse(NamedTuple):
    """A recorded result or answer that was used although these parts of its input had changed."""

    node: str
    changed: tuple[str, ...]


@dataclass
class Backtest:
    """One thread's replay beside its record. A node in a subgraph is named as "outer/inner"."""

    thread_id: str
    decisions: list[Decision] = field(default_factory=list)
    fields: list[FieldDifference] = field(default_factory=list)
    """At the end, or as far as the replay came. Secret fields are masked."""
    stale: list[Reuse] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """What was recorded, but did not happen on the new path."""
    stopped: str | None = None
    """Why the replay could not go on."""

    @property
    def differs(self) -> bool:
        return bool(self.decisions or self.fields or self.skipped or self.stopped)

    def __str__(self) -> str:
        verdict = "differs" if self.differs else "same"
        return "\n  ".join([f"{self.thread_id!r}: {verdict}", *self._lines()])

    def _lines(self) -> Iterator[str]:
        for node, *ways, why in self.decisions:
            old, new = (", ".join(way) or "END" for way in ways)
            reasons = "".join(f" ({one['reason']})" for one in why)
            yield f"after {node}: {old} -> {new}{reasons}"
        for name, *values in self.fields:
            old, new = _from_first_difference(repr(values[0]), repr(values[1]))
            yield f"field {name}: {old} -> {new}"
        for node, changed in self.stale:
            yield f"reused {node}, although its input changed: {', '.join(changed)}"
        if self.skipped:
            yield f"no longer reached: {', '.join(self.skipped)}"
        if self.stopped:
            yield f"stopped: {self.stopped}"


def _from_first_difference(old: str, new: str, width: int = 100) -> list[str]:
    shared = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max((min(len(old), len(new)) if shared is None else shared) - width // 2, 0)
    stop = start + width
    return ["..." * bool(start) + t[start:stop] + "..." * (len(t) > stop) for t in (old, new)]


def field_differences(old: State, new: State) -> list[FieldDifference]:
    names = Comparer().differing(old, new)
    return [FieldDifference(name, thaw(old.get(name)), thaw(new.get(name))) for name in names]
