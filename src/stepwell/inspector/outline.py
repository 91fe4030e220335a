"""A value cut down to what a page can show at once. The rest is asked for by its path.

Numbers travel as text, since a browser would round a large one and drop the point of `1.0`.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from stepwell.checkpoint.shown import Shown
from stepwell.journal.codec import Tree
from stepwell.journal.records import MASK

ITEMS, CHARACTERS = 50, 5000
_OPEN_LEVELS = 3
_MOST_PARTS = 1000


class Value(NamedTuple):
    """Masked a level at a time, so that the cost follows what is shown."""

    data: Tree
    show: Shown | None = None
    """None if `data` is masked and plain already."""

    def opened(self) -> Value:
        data, show = self
        if show is None or type(data) is list:
            return self
        if type(data) is dict and "$" not in data:
            return Value({show(k): MASK if k in show.names else v for k, v in data.items()}, show)
        return Value(show(data))

    def inside(self, path: Sequence[str | int]) -> Value:
        """Raises `LookupError` or `TypeError` if there is no such place."""
        value = self
        for key in path:
            data, show = value.opened()
            value = Value(data[key], show)
        return value

    def plain(self) -> Any:
        return self.data if self.show is None else self.show(self.data)

    def outline(self, start: int = 0) -> dict[str, Any]:
        """`start` is the first item or character to show."""
        return self._outline(start, _OPEN_LEVELS, [_MOST_PARTS])

    def _outline(self, start: int, levels: int, room: list[int]) -> dict[str, Any]:
        data, show = self.opened()
        room[0] -= 1
        if type(data) is str:
            return {"kind": "text", "size": len(data), "text": data[start : start + CHARACTERS]}
        if type(data) not in (list, dict):
            return {"kind": "literal", "size": 0, "text": json.dumps(data)}
        pairs = data.items() if type(data) is dict else enumerate(data)
        shown = islice(pairs, start, start + ITEMS) if levels >= 0 and room[0] > 0 else ()
        items = [(key, Value(item, show)._outline(0, levels - 1, room)) for key, item in shown]
        return {"kind": "map" if type(data) is dict else "list", "size": len(data), "items": items}

    def whole(self) -> dict[str, Any]:
        """An outline that leaves nothing out."""
        data, show = self.opened()
        if type(data) not in (list, dict):
            return self.outline() | ({"text": data} if type(data) is str else {})
        pairs = data.items() if type(data) is dict else enumerate(data)
        items = [(key, Value(item, show).whole()) for key, item in pairs]
        return self._outline(0, -1, [0]) | {"items": items}
