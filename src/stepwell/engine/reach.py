"""Which fields of the state a function can get hold of, as far as its own code shows.

Most nodes only look keys up: `state["a"]`, `state.get("b", [])`, `"c" in state`. They cannot edit
any other field, so none other needs to be watched or copied for them. Whatever else a function
does with its argument, and any instruction that is not known here, counts as reaching everything.
"""

from __future__ import annotations

import functools
from types import CodeType, FunctionType, MethodType
from typing import Any

_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PRECALL"})
_PRYING = frozenset({"locals", "vars", "eval", "exec", "breakpoint", "f_locals"})
_LITERALS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_EMPTIES = (("BUILD_LIST", 0), ("BUILD_MAP", 0))
_END = [("", None)] * 4


def reach(function: Any) -> frozenset[str] | None:
    """The keys that it looks up in its first argument, or None if it may do more with that."""
    is_bound = type(function) is MethodType
    inner = function.__func__ if is_bound else function
    return _keys(inner.__code__, is_bound) if type(inner) is FunctionType else None


@functools.lru_cache(maxsize=1024)
def _keys(code: CodeType, position: int) -> frozenset[str] | None:
    import dis

    if code.co_argcount <= position or not _PRYING.isdisjoint(code.co_names):
        return None
    name, keys = code.co_varnames[position], set()
    steps = [
        (one.opname, one.argrepr if one.opname == "BINARY_OP" else one.argval)
        for one in dis.get_instructions(code)
        if one.opname not in _FILLERS
    ] + _END
    for index, (verb, subject) in enumerate(steps):
        # Since Python 3.13, one instruction can name two variables.
        names = subject if type(subject) is tuple else (subject,)
        if verb in _LITERALS or name not in names:
            continue
        if not verb.endswith(("LOAD_FAST", "LOAD_FAST_BORROW")) or name in names[:-1]:
            return None
        if steps[index + 1][0] != "CONTAINS_OP":
            keys.add(_key(*steps[index + 1 : index + 5]))
    return None if None in keys or name in code.co_cellvars else frozenset(filter(None, keys))


def _key(*steps: tuple[str, Any]) -> str | None:
    """The key, if these instructions do no more than look one up in what was loaded last."""
    key, after = steps[:2]
    if key in (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get")):
        key, default = steps[1:3]
        has_default = default[0] in _LITERALS or default in _EMPTIES
        is_lookup = default == ("CALL", 1) or (has_default and steps[3] == ("CALL", 2))
    else:
        is_lookup = after[0] == "BINARY_SUBSCR" or after == ("BINARY_OP", "[]")
    return (
        key[1] if is_lookup and key[0] == "LOAD_CONST" and type(key[1]) is str and key[1] else None
    )
