"""Stored values as a tool shows them: plain JSON with the secrets masked, and no program's code."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepwell.journal.codec import Tree, thaw
from stepwell.journal.lookup import MESSAGES
from stepwell.journal.records import BOOKS, MASK, Checkpoint, Finished, Record, Steered, Written

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

_SHORTEST_TEXT, _SHORTEST_CREDENTIAL = 4, 8
_CREDENTIAL_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)\S{1,500}(?=@)|(password=)[^\s&]{1,500}")
_MAPPINGS = {"dict": 0, "OrderedDict": 0, "Counter": 0, "defaultdict": 1}
"""Where the keys and values start in each one's stored list."""


class Shown:
    """Call it with a tree. Secrets are masked by their field's name, and wherever their text is."""

    def __init__(self, names: Iterable[str] = (), values: Iterable[Tree] = ()) -> None:
        self.names = frozenset(names)
        texts = {text for value in values for text in _texts(value)}
        self._texts = sorted(texts, key=len, reverse=True)

    @classmethod
    def of(cls, saver: BaseCheckpointSaver, thread_id: str) -> Shown:
        """Knows every value that a secret field of the thread has had, in subgraphs too."""
        marked = (getattr(one.record, "secret", ()) for _, one in saver.records(thread_id))
        names = {name for each in marked for name in each} - BOOKS
        records = (one.record for _, one in saver.records(thread_id)) if names else ()
        return cls(names, (v for one in records for name, v in written(one) if name in names))

    def __call__(self, tree: Tree) -> Any:
        if type(tree) is str:
            for text in self._texts:
                tree = tree.replace(text, MASK) if text in tree else tree
            return tree
        if type(tree) is list:
            return [self(item) for item in tree]
        if type(tree) is not dict:
            return MASK if self._texts and str(tree) in self._texts else tree
        return self._tagged(tree) if "$" in tree else self._mapping(tree.items())

    def state(self, tree: dict[str, Tree]) -> dict[str, Any]:
        """Without the engine's books."""
        return self._mapping(pair for pair in tree.items() if pair[0] not in BOOKS)

    def error(self, text: str) -> str:
        return scrubbed(self(text))

    def _mapping(self, pairs: Iterable[tuple[Tree, Tree]]) -> dict[str, Any]:
        named = ((str(self(key)), item) for key, item in pairs)
        return {name: MASK if name in self.names else self(item) for name, item in named}

    def _tagged(self, tree: dict[str, Tree]) -> Any:
        tag = tree["$"]
        if "$v" in tree:
            return self(tree["$v"])
        if ":" in tag:
            fields = {k: v for k, v in tree.items() if k[:1] != "$"} | tree.get("$extra", {})
            if tag.startswith(MESSAGES):
                # The stored form leaves out what a message's class implies.
                fields = {"type": tag[len(MESSAGES) :].partition(":")[0], **fields}
            return self._mapping(fields.items())
        data: Any = tree.get("v")
        if tag in ("SecretStr", "SecretBytes"):
            return MASK
        if tag in _MAPPINGS:
            parts = data[_MAPPINGS[tag] :]
            return self._mapping(zip(parts[::2], parts[1::2], strict=True))
        if tag == "bytes":
            return self(thaw(tree).decode(errors="backslashreplace"))
        if tag in ("ndarray", "generic"):
            return self(_listed(thaw(tree).tolist()))
        if tag in ("str", "int", "complex", "datetime", "time", "timedelta", "Fraction", "range"):
            value = thaw(tree)
            # `str` refuses a very long integer.
            with suppress(ValueError):
                text = value.isoformat() if hasattr(value, "isoformat") else str(value)
                return self(value if tag == "int" else text)
        return self(data[1:] if tag == "deque" else data)


def _listed(value: Any) -> Tree:
    if isinstance(value, list | tuple):
        return [_listed(item) for item in value]
    is_json = isinstance(value, int | str) or (isinstance(value, float) and value - value == 0)
    return value if is_json else str(value)


def written(record: Record) -> Iterator[tuple[str, Tree]]:
    """Each field that a record writes to, with the data that it adds."""
    writes: list[Written | str] = []
    if isinstance(record, Checkpoint):
        yield from _changed(record.changes)
        writes = [one for result in record.results for one in (*result.writes, *result.edits)]
    elif isinstance(record, Finished):
        writes = [*record.result.writes, *record.result.edits]
    elif isinstance(record, Steered):
        writes = record.edits
    for one in writes:
        if isinstance(one, Written) and one.form == "value":
            yield one.field, one.data
        elif isinstance(one, Written) and one.form == "changes":
            yield from _changed(one.data or ())


def _changed(changes: Iterable[list[Any]]) -> Iterator[tuple[str, Tree]]:
    return ((one[1][0], one[-1]) for one in changes if one[0] not in ("del", "copy"))


def _texts(tree: Tree) -> Iterator[str]:
    if type(tree) is dict and tree.get("$") in ("SecretStr", "SecretBytes"):
        tree = tree["v"]
    yield from _leaves(Shown()(tree))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool) and len(str(value)) >= _SHORTEST_TEXT:
        yield from (str(value), repr(str(value))[1:-1])


def scrubbed(text: str) -> str:
    """The errors of a library may quote the credentials that it was given."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_CREDENTIAL and _CREDENTIAL_NAME.search(name):
            text = text.replace(value, MASK)
    text = _PASSWORD.sub(lambda found: (found[1] or found[2]) + MASK, text)
    return text.encode(errors="replace").decode()
