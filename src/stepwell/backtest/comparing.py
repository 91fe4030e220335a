"""Whether a replay's state is the recorded one, but for the ids of messages, which are random."""

from __future__ import annotations

from stepwell.backtest.history import State
from stepwell.journal.changes import equal
from stepwell.journal.codec import Tree
from stepwell.journal.identity import shared_start
from stepwell.journal.lookup import MESSAGES
from stepwell.journal.records import BOOKS

_UNSET: Tree = object()


class Comparer:
    """Remembers each field's last comparison, so that the next reads only what has changed."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Tree, Tree, int, bool]] = {}

    def differing(self, old: State, new: State) -> list[str]:
        names = sorted((old.keys() | new.keys()) - BOOKS)
        return [n for n in names if not self.alike(n, old.get(n, _UNSET), new.get(n, _UNSET))]

    def alike(self, name: str, old: Tree, new: Tree) -> bool:
        was_old, was_new, known, verdict = self._last.get(name, ([], [], 0, True))
        if old is was_old and new is was_new:
            return verdict
        if type(old) is type(new) is list:
            known = known and min(known, shared_start(was_old, old), shared_start(was_new, new))
            while known < min(len(old), len(new)) and _alike(old[known], new[known]):
                known += 1
            verdict = known == len(old) == len(new)
        else:
            known, verdict = 0, _alike(old, new)
        self._last[name] = old, new, known, verdict
        return verdict


def _alike(old: Tree, new: Tree) -> bool:
    return equal(old, new) or equal(_bare(old), _bare(new))


def _bare(tree: Tree) -> Tree:
    if type(tree) is list:
        return [_bare(item) for item in tree]
    if type(tree) is not dict:
        return tree
    is_message = tree.get("$", "").startswith(MESSAGES)
    return {key: _bare(item) for key, item in tree.items() if key != "id" or not is_message}
