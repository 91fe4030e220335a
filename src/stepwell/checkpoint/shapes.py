"""The shapes of the graphs that have run on a store, so that a tool can draw them with no code.

A shape is stored once, under a digest of itself. The first checkpoint of each run names it, so
graphs that share a name, and versions of one graph, are never taken for each other.

    {"name": "loans", "version": 1, "input": ["amount"], "secrets": ["card"],
     "nodes": [{"name": "review", "subgraph": {...}}],
     "edges": [{"source": "__start__", "target": "review", "conditional": true, "label": "big"}]}
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from msgspec.json import encode
from xxhash import xxh3_64_hexdigest

from stepwell.checkpoint.backend import Backend, Row
from stepwell.checkpoint.rows import RowCodec
from stepwell.constants import END
from stepwell.journal.codec import Tree
from stepwell.journal.records import FORMAT, Booked

GraphShape: TypeAlias = dict[str, Any]
_SPACE = "shape"


class Keyed(NamedTuple):
    key: str
    shape: GraphShape

    @classmethod
    def of(cls, shape: GraphShape) -> Keyed:
        return cls(xxh3_64_hexdigest(encode(shape)), shape)


class Shapes:
    """A shape is sealed as a record is, so it has a checksum, and is encrypted with the rest."""

    def __init__(self, backend: Backend, codec: RowCodec) -> None:
        self._backend, self._codec = backend, codec
        self.stored: set[str] = set()
        """The keys that this saver has written."""

    def put(self, keyed: Keyed) -> None:
        row = self._codec.row(keyed.key, _SPACE, 0, Booked(FORMAT, _SPACE, keyed.shape))
        self._backend.put_shape(keyed.key, row.checksum.to_bytes(4) + row.body)
        self.stored.add(keyed.key)

    def get(self, key: str) -> GraphShape | None:
        if not key or (found := self._backend.shape(key)) is None:
            return None
        row = Row(0, _SPACE, False, int.from_bytes(found[:4]), found[4:])
        return self._codec.record(key, row).value  # type: ignore[no-any-return]

    def each(self, keys: Iterable[str]) -> Iterator[Keyed]:
        return (Keyed(key, shape) for key in keys if (shape := self.get(key)) is not None)


def with_edits(shape: GraphShape, entries: Iterable[Tree]) -> GraphShape:
    """The shape after a thread's own graph edits. What they brought is marked `added`."""
    nodes, edges = list(shape["nodes"]), list(shape["edges"])
    for change in (change for entry in entries for change in entry["changes"]):
        if "add_node" in change:
            if all(node["name"] != change["add_node"] for node in nodes):
                nodes.append({"name": change["add_node"], "added": True})
        elif "add_edge" in change:
            starts = change["add_edge"]
            for start in [starts] if isinstance(starts, str) else starts:
                edges = [edge for edge in edges if _ends(edge) != (start, change["end"])]
                edges = [e for e in edges if _ends(e) != (start, END) or not e.get("implied")]
                edges.append({"source": start, "target": change["end"], "added": True})
        elif "remove_edge" in change:
            gone = change["remove_edge"], change["end"]
            edges = [edge for edge in edges if _ends(edge) != gone or edge.get("conditional")]
        else:
            name, between = change["insert"], tuple(change["between"])
            edges = [e for e in edges if _ends(e) != (name, between[1])]
            edges = [e | {"target": name} if _ends(e) == between else e for e in edges]
            edges.append({"source": name, "target": between[1], "added": True})
    return shape | {"nodes": nodes, "edges": edges}


def _ends(edge: dict[str, Any]) -> tuple[str, str]:
    return edge["source"], edge["target"]
