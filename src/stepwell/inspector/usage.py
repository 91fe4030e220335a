"""What steps have spent: by a budget's book if there is one, and else by their messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from stepwell.journal.changes import Change, apply
from stepwell.journal.codec import Tree
from stepwell.journal.records import SPENT

_DEEPEST = 2


class Spent(NamedTuple):
    tokens: int = 0
    cost: float = 0.0


class Tally:
    """A message counts once in a thread, however many states and subgraphs come to hold it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def new_tokens(self, value: Tree, counts_nameless: bool, depth: int = 0) -> int:
        if type(value) is list and depth < _DEEPEST:
            inner = (one for one in value if type(one) is list or type(one) is dict)
            return sum(self.new_tokens(one, counts_nameless, depth + 1) for one in inner)
        usage = value.get("usage_metadata") if type(value) is dict else None
        if type(usage) is not dict or type(tokens := usage.get("total_tokens")) is not int:
            return 0
        if type(name := value.get("id")) is not str:
            return tokens if counts_nameless else 0
        if name in self._seen:
            return 0
        self._seen.add(name)
        return tokens


def spent_after(before: Spent | None, changes: Iterable[Change]) -> Spent | None:
    """The thread's totals in its budget's book, or None if it has had no budget."""
    own = [one for one in changes if one[1][0] == SPENT and one[1][1:2] in ([], ["thread"])]
    if not own:
        return before
    book: Tree = {SPENT: {"thread": (before or Spent())._asdict()}}
    for change in own:
        if change[1][2:3] in ([], ["tokens"], ["cost"]):
            apply(book, change)
    totals = book.get(SPENT, {}).get("thread", {})
    return Spent(totals.get("tokens", 0), totals.get("cost", 0.0))
