"""Deep copies that are quick for plain data, and quicker for a value that is copied again.

A layout says where a container's mutable parts are, so that later copies need not look for them.
"""

from copy import deepcopy
from typing import Any, TypeAlias

# The key or index of each mutable part, with its own layout: `None` if it is no plain container.
Layout: TypeAlias = tuple[tuple[Any, "Layout | None"], ...]

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


def first_copy(value: dict[Any, Any] | list[Any]) -> tuple[Any, Layout]:
    copy: Any = value.copy()
    layout: list[tuple[Any, Layout | None]] = []
    for key, item in copy.items() if type(copy) is dict else enumerate(copy):
        if (kind := type(item)) in _IMMUTABLE:
            continue
        inner: Layout | None = ()
        if kind is list or kind is dict:
            # Most containers hold no others, and looking is quicker than a call.
            for part in item if kind is list else item.values():
                if type(part) not in _IMMUTABLE:
                    copy[key], inner = first_copy(item)
                    break
            else:
                copy[key] = item.copy()
        else:
            copy[key], inner = deepcopy(item), None
        layout.append((key, inner))
    return copy, tuple(layout)


def next_copy(value: Any, layout: Layout) -> Any:
    copy = value.copy()
    for key, inner in layout:
        if inner:
            copy[key] = next_copy(copy[key], inner)
        else:
            copy[key] = deepcopy(copy[key]) if inner is None else copy[key].copy()
    return copy
