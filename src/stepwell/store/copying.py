"""Deep copies that are quick for plain data."""

from copy import deepcopy
from typing import Any

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_all_immutable = _IMMUTABLE.issuperset


def copy_value(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) not in _IMMUTABLE:
                copy[key] = copy_value(item)
        return copy
    if kind is list:
        if _all_immutable(map(type, value)):
            return value.copy()
        return [item if type(item) in _IMMUTABLE else copy_value(item) for item in value]
    return deepcopy(value)
