"""Deep copies that are quick for plain data, and quicker for a value that is copied again.

A layout says where a container's mutable parts are, so that later copies need not look for them.
"""

from copy import deepcopy
from typing import Any, TypeAlias

# For a list or dict with nothing mutable in it, its key or index. For any other mutable part, a
# list (which no key can be) of its key and its own layout, or `None` if it is no plain container.
Layout: TypeAlias = tuple[Any, ...]

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


def first_copy(value: dict[Any, Any] | list[Any]) -> tuple[Any, Layout]:
    copy: Any = value.copy()
    layout: list[Any] = []
    for key, item in copy.items() if type(copy) is dict else enumerate(copy):
        if (kind := type(item)) in _IMMUTABLE:
            continue
        if kind is list or kind is dict:
            # Most containers hold no others, and looking is quicker than a call.
            for part in item if kind is list else item.values():
                if type(part) not in _IMMUTABLE:
                    copy[key], inner = first_copy(item)
                    layout.append([key, inner])
                    break
            else:
                copy[key] = item.copy()
                layout.append(key)
        else:
            copy[key] = deepcopy(item)
            layout.append([key, None])
    return copy, tuple(layout)


def next_copy(value: Any, layout: Layout) -> Any:
    copy = value.copy()
    for part in layout:
        if type(part) is not list:
            copy[part] = copy[part].copy()
        else:
            key, inner = part
            copy[key] = deepcopy(copy[key]) if inner is None else next_copy(copy[key], inner)
    return copy
