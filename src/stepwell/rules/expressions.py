"""A rule's condition: a Python expression that can only read, evaluated by simpleeval."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from enum import Enum
from typing import Any

import simpleeval  # type: ignore[import-untyped]

from stepwell.errors import RulesError
from stepwell.journal.structure import attributes, is_record

LONGEST = 10_000

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (abs, all, any, float, len, max, min)},
    "sum": lambda numbers: sum(numbers),
    "lower": lambda text: text.lower(),
    "startswith": lambda text, start: text.startswith(start),
    "endswith": lambda text, end: text.endswith(end),
    "get": lambda value, key, default=None: _parts(value).get(key, default),
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.List, ast.Tuple, ast.Call),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.GeneratorExp, ast.ListComp),
    *(ast.boolop, ast.cmpop, ast.expr_context, ast.comprehension, ast.Not, ast.USub),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


@dataclass(frozen=True, slots=True)
class Condition:
    text: str
    tree: ast.expr
    fields: frozenset[str]


def condition(text: str) -> Condition:
    if len(text) > LONGEST:
        raise RulesError(f"its condition is longer than {LONGEST:,} characters. Split it.")
    try:
        # The brackets let a condition run over several lines.
        tree = ast.parse(f"({text}\n)", mode="eval").body
    except SyntaxError as error:
        raise RulesError(f"its condition {text!r} is no expression: {error.msg}.") from None
    except (MemoryError, RecursionError):
        raise RulesError("its condition is nested too deeply.") from None
    if not text.strip():
        raise RulesError("its condition is empty.")
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not isinstance(node, _SYNTAX):
            raise RulesError(f"its condition uses {type(node).__name__}, which rules do not have.")
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in _FUNCTIONS:
            raise RulesError(
                f"its condition calls {ast.unparse(node.func)}(). "
                f"The functions are {', '.join(sorted(_FUNCTIONS))}."
            )
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return Condition(text, tree, frozenset(n.id for n in names) - bound - _CONSTANTS.keys())


def _arithmetic(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """On texts and lists, these operators could build a value of any size."""

    def checked(a: Any, b: Any) -> Any:
        if isinstance(a, Sized) or isinstance(b, Sized):
            raise TypeError(f"arithmetic on {type(a).__name__} and {type(b).__name__}")
        return apply(a, b)

    return checked


_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _arithmetic(operator.add),
    ast.Mult: _arithmetic(operator.mul),
    ast.Mod: _arithmetic(operator.mod),
}


def _parts(value: Any) -> Mapping[Any, Any]:
    """All that a dot can reach: data, and never a method or a property."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Enum):
        return {"name": value.name, "value": value.value}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value, strict=False))
    return attributes(value) if is_record(type(value)) else {}


class Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """Judges conditions on one state. A field that is not set is None."""

    def __init__(self, state: Any, fields: frozenset[str]) -> None:
        values = _parts(state)
        names = {**_CONSTANTS, **{name: values.get(name) for name in fields}}
        super().__init__(_OPERATORS, dict(_FUNCTIONS), names)
        self.nodes[ast.Attribute] = self._part

    def _part(self, node: ast.Attribute) -> Any:
        parts = _parts(self._eval(node.value))
        if node.attr not in parts:
            raise LookupError(f"{ast.unparse(node.value)} has no {node.attr!r}")
        return parts[node.attr]

    def holds(self, condition: Condition) -> bool:
        return bool(self.eval(condition.text, condition.tree))
