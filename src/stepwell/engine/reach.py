"""Which fields of the state a function can get hold of, as far as its own code shows.

Most nodes only look fields up: `state["a"]`, `state.get("b", [])`, `"c" in state`, `state.d`. They
cannot edit any other field, so none other needs to be watched or copied for them. Whatever else a
function does with its argument, and any instruction that is not known here, may reach everything.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PRECALL"})
_PRYING = frozenset({"locals", "vars", "eval", "exec", "breakpoint", "f_locals"})
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
_LITERALS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_EMPTIES = (("BUILD_LIST", 0), ("BUILD_MAP", 0))
_END: list[tuple[str, Any]] = [("", None)] * 4


class Reach(NamedTuple):
    keys: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    assigned: frozenset[tuple[str, Any]] = frozenset()
    """A field and a constant that it may be set to, or `...` if it is always set."""
    is_all_shown: bool = False
    """It does nothing with the state but look those up."""


def own_code(function: Any) -> Any:
    """The function behind decorators, keywords that are bound, and an instance that is called."""
    if type(function) is functools.partial and not function.args:
        return own_code(function.func)
    if type(function) is FunctionType:
        return own_code(function.__wrapped__) if hasattr(function, "__wrapped__") else function
    return function if type(function) is MethodType else getattr(function, "__call__", None)  # noqa: B004


def reach(function: Any) -> Reach:
    """What it looks up in its first argument."""
    is_bound = type(function) is MethodType
    inner = function.__func__ if is_bound else function
    return _read(inner.__code__, is_bound) if type(inner) is FunctionType else Reach()


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType, position: int) -> Reach:
    import dis

    if code.co_argcount <= position:
        return Reach()
    name, keys, attributes = code.co_varnames[position], set[str](), set[str]()
    assigned: set[tuple[str, Any]] = set()
    is_all_shown = _PRYING.isdisjoint(code.co_names) and name not in code.co_cellvars
    steps: list[tuple[str, Any]] = [
        (one.opname, one.argrepr if one.opname == "BINARY_OP" else one.argval)
        for one in dis.get_instructions(code)
        if one.opname not in _FILLERS
    ] + _END
    for index, (verb, subject) in enumerate(steps):
        # Since Python 3.13, one instruction can name two variables.
        names = subject if type(subject) is tuple else (subject,)
        if verb in _LITERALS or name not in names:
            continue
        after = steps[index + 1 : index + 5]
        if not verb.endswith(_LOADS) or name in names[:-1]:
            is_all_shown = False
        elif (key := _key(*after)) is not None:
            keys.add(key)
        elif after[0][0] in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(after[0][1])
        elif after[0] == ("COPY", 1) and after[1][0] == "LOAD_ATTR":
            # This is `state.a += 1`, and an assignment may run the class's validators.
            attributes.add(after[1][1])
            is_all_shown = False
        elif after[0][0] != "CONTAINS_OP":
            is_all_shown = False
            assigned.update(_assignments(steps, index, bool(code.co_exceptiontable)))
    return Reach(frozenset(keys), frozenset(attributes), frozenset(assigned), is_all_shown)


def _assignments(
    steps: list[tuple[str, Any]], index: int, tries: bool
) -> Iterator[tuple[str, Any]]:
    (before, value), _, (verb, name), (last, _) = [steps[index - 1], *steps[index : index + 3]]
    if verb == "STORE_ATTR" or (verb, last) == ("LOAD_CONST", "STORE_SUBSCR"):
        if not tries and not any("JUMP" in verb or verb == "FOR_ITER" for verb, _ in steps[:index]):
            yield name, ...
        if before in _LITERALS:
            yield name, value


def _key(*steps: tuple[str, Any]) -> str | None:
    """The key, if these instructions do no more than look one up in what was loaded last."""
    key, after = steps[:2]
    if key in (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get")):
        key, default = steps[1:3]
        has_default = default[0] in _LITERALS or default in _EMPTIES
        is_lookup = default == ("CALL", 1) or (has_default and steps[3] == ("CALL", 2))
    else:
        is_augmented = after == steps[2] == ("COPY", 2)
        is_lookup = is_augmented or after[0] == "BINARY_SUBSCR" or after == ("BINARY_OP", "[]")
    return key[1] if is_lookup and key[0] == "LOAD_CONST" and type(key[1]) is str else None
