"""What a search's `filter` means. Every back end gets its answer from here."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

Test: TypeAlias = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_NUMBERS = frozenset({int, float, bool})
_LONGEST_FACET = 100
# Needs no escape in JSON or in a JSON path, and cannot be taken for the text between two strings.
_PLAIN_NAME = re.compile(r"\w[\w .:/@#$+-]*")


def compile_filter(filter: Mapping[Any, Any], absent_differs: bool) -> Test:
    """Return a test of a value. `absent_differs` is whether `$ne` matches a missing field."""
    tests = [(name, _compile(wanted, absent_differs)) for name, wanted in filter.items()]

    def matches(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for name, test in tests:
            if not test(value[name] if name in value else _at_dotted_path(value, name)):
                return False
        return True

    return matches


def _at_dotted_path(value: Any, name: Any) -> Any:
    if not isinstance(name, str) or "." not in name:
        return None
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _has_operators(wanted: Any) -> bool:
    return isinstance(wanted, dict) and any(str(name).startswith("$") for name in wanted)


def _compile(wanted: Any, absent_differs: bool) -> Test:
    if _has_operators(wanted):
        tests = [_operator(name, operand, absent_differs) for name, operand in wanted.items()]
        return tests[0] if len(tests) == 1 else lambda found: all(test(found) for test in tests)
    if isinstance(wanted, dict):
        return compile_filter(wanted, absent_differs)
    if isinstance(wanted, list | tuple):
        parts = [_compile(part, absent_differs) for part in wanted]
        return lambda found: (
            isinstance(found, list | tuple)
            and len(found) == len(parts)
            and all(map(operator.call, parts, found))
        )
    return _operator("$eq", wanted, absent_differs)


def _operator(name: str, operand: Any, absent_differs: bool) -> Test:
    if name == "$eq":
        return lambda found: found == operand
    if name == "$ne":
        return lambda found: found != operand and (absent_differs or found is not None)
    if name not in _ORDERS:
        raise ValueError(f"Unsupported operator: {name}. Use $eq, $ne, {', '.join(_ORDERS)}.")
    compare, number = _ORDERS[name], _as_number(operand)

    def in_order(found: Any) -> bool:
        try:
            if number is None:
                return bool(compare(found, operand))
            return bool(compare(_as_number(found), number))
        except (TypeError, ArithmeticError):
            return False

    return in_order


def _as_number(value: Any) -> Any:
    """Numbers kept as text, as in "4.5", are ordered as numbers."""
    if not isinstance(value, str):
        return value if isinstance(value, int | float | Decimal) else None
    try:
        return float(value)
    except ValueError:
        return None


def facets(value: Mapping[Any, Any]) -> dict[str, Any]:
    """The simple top-level fields, which a database keeps beside the value to narrow searches.

    They are those that it compares as Python does. Equal numbers are spelled alike.
    """
    found = {}
    for name, field in value.items():
        if (kind := type(field)) is str:
            if len(field) > _LONGEST_FACET or not field.isprintable():
                continue
        elif kind not in _NUMBERS or not abs(field) < 2**53:
            continue
        elif kind is not int and field == int(field):
            field = int(field)
        if type(name) is str and (name.isidentifier() or _PLAIN_NAME.fullmatch(name)):
            found[name] = field
    return found


def exclusions(filter: Mapping[Any, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yield (facet, SQL operator, operand): an item for which one is true cannot match.

    "<" and ">" hold only for a facet of the operand's own type, number or text.
    """
    for name, wanted in filter.items():
        for kind, given in (wanted if _has_operators(wanted) else {"$eq": wanted}).items():
            for operand in facets({name: given}).values():
                if kind == "$eq":
                    yield name, "<>", operand
                elif kind in _ORDERS and (_as_number(operand) is None or type(operand) is not str):
                    yield name, "<" if kind.startswith("$g") else ">", operand
