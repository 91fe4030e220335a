"""Storing what a task wrote without storing its data a second time."""

from __future__ import annotations

import msgspec

from stepwell.journal.changes import Change, apply, diff_at, equal
from stepwell.journal.codec import MISFITS, Tree, misfit
from stepwell.journal.records import Written


def pack(field: str, tree: Tree, state: dict[str, Tree], overwrite: bool = False) -> Written:
    known: Tree = state.get(field)
    if type(tree) is type(known) and type(tree) in (list, dict, str) and tree and known:
        if equal(tree, known):
            return Written(field, "state", None, overwrite)
        if type(tree) is not dict and equal(known[-len(tree) :], tree):
            return Written(field, "tail", len(tree), overwrite)
        if len(tree) > len(known) // 2:
            changes: list[Change] = []
            diff_at([field], known, tree, changes)
            return Written(field, "changes", changes, overwrite)
    return Written(field, "value", tree, overwrite)


def spelled_out(written: Written | str) -> Written:
    return Written(written, "state") if isinstance(written, str) else written


def unpack(written: Written, state: dict[str, Tree]) -> Tree:
    """The tree that was written. It shares nothing mutable with `state`."""
    if written.form == "value":
        return written.data
    try:
        known = state.get(written.field)
        if written.form == "tail":
            return msgspec.to_builtins(state[written.field][-written.data :])
        root = {written.field: msgspec.to_builtins(known)}
        for change in msgspec.to_builtins(written.data) or ():
            apply(root, change)
        return root[written.field]
    except MISFITS as error:
        raise misfit(f"A stored update of {written.field!r}") from error
