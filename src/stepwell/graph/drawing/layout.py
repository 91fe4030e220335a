"""Where the boxes and arrows of an image go. grandalf places them in layers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from grandalf import graphs, layouts  # type: ignore[import-untyped]
from langchain_core.runnables.graph import Edge, Graph, Node

from stepwell.constants import END, START

Point = tuple[float, float]
LINE_HEIGHT = 20
_GAP = 24


@dataclass
class Box:
    """A node, or the label of an edge. grandalf reads `w` and `h`, and sets the centre `xy`."""

    lines: list[str]
    kind: str
    w: float
    h: float
    xy: Point = (0, 0)

    def corners(self) -> tuple[float, float, float, float]:
        x, y = self.xy
        return x - self.w / 2, y - self.h / 2, x + self.w / 2, y + self.h / 2

    def placed_lines(self) -> Iterator[tuple[Point, str]]:
        x, y = self.xy
        for index, line in enumerate(self.lines):
            yield (x, y + (index - (len(self.lines) - 1) / 2) * LINE_HEIGHT), line


@dataclass
class Arrow:
    points: list[Point]
    is_dashed: bool

    def head(self) -> list[Point]:
        (from_x, from_y), (x, y) = self.points[-2:]
        angle = math.atan2(from_y - y, from_x - x)
        wings = (angle - 0.4, angle + 0.4)
        return [(x, y), *((x + 9 * math.cos(wing), y + 9 * math.sin(wing)) for wing in wings)]


@dataclass
class Scene:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    width: float = 0
    height: float = 0

    def add(self, boxes: list[Box], arrows: list[Arrow]) -> None:
        """Put a part to the right of what is there."""
        points = [point for arrow in arrows for point in arrow.points]
        points += [corner for box in boxes for corner in (box.corners()[:2], box.corners()[2:])]
        xs, ys = zip(*points, strict=True)
        right, down = self.width + (_GAP if self.boxes else 0) - min(xs), -min(ys)
        for box in boxes:
            box.xy = box.xy[0] + right, box.xy[1] + down
        for arrow in arrows:
            arrow.points = [(x + right, y + down) for x, y in arrow.points]
        self.boxes += boxes
        self.arrows += arrows
        self.width, self.height = max(xs) + right, max(self.height, max(ys) + down)


def parts(graph: Graph) -> list[tuple[list[str], list[Edge]]]:
    """The ids and the edges of each connected part."""
    near = defaultdict(list)
    for edge in graph.edges:
        near[edge.source].append(edge.target)
        near[edge.target].append(edge.source)
    part_of: dict[str, str] = {}
    found: dict[str, tuple[list[str], list[Edge]]] = {}
    for first in graph.nodes:
        queue = [first]
        for id in queue:
            if id not in part_of:
                part_of[id] = first
                queue += near[id]
        found.setdefault(part_of[first], ([], []))[0].append(first)
    for edge in graph.edges:
        found[part_of[edge.source]][1].append(edge)
    return list(found.values())


def lay_out(graph: Graph, measure: Callable[[str], float]) -> Scene:
    """`measure` gives the width of a line of text."""

    def box(lines: list[str], kind: str, margin: int) -> Box:
        width = max(map(measure, lines), default=0) + 2 * margin
        return Box(lines, kind, width, len(lines) * LINE_HEIGHT + margin)

    scene = Scene()
    for ids, edges in parts(graph):
        kinds = {START: "first", END: "last"}
        nodes = {id: box(_lines(graph.nodes[id]), kinds.get(id, "node"), 16) for id in ids}
        labels = [box(str(edge.data or "").splitlines(), "label", 4) for edge in edges]
        arrows = _place(nodes, edges, labels)
        scene.add([*nodes.values(), *(label for label in labels if label.lines)], arrows)
    return scene


def _lines(node: Node) -> list[str]:
    notes = [
        f"{key.strip('_')} = {value}"
        for key, value in (node.metadata or {}).items()
        if isinstance(key, str) and isinstance(value, str | int | float)
    ]
    name = " / ".join([*node.id.split(":")[:-1], node.name])
    return "\n".join([name, *notes]).splitlines()


class _Route:
    points: list[Point]

    def setpath(self, points: list[Point]) -> None:
        self.points = points


def _place(nodes: dict[str, Box], edges: list[Edge], labels: list[Box]) -> list[Arrow]:
    """Each edge passes through its label, which keeps the two ways of a loop apart."""

    def vertex(box: Box) -> Any:
        made = graphs.Vertex()
        made.view = box
        return made

    def link(upper: Any, lower: Any) -> Any:
        made = graphs.Edge(upper, lower)
        made.view = _Route()
        return made

    vertices, middles = {id: vertex(box) for id, box in nodes.items()}, list(map(vertex, labels))
    order, halves = _downwards(list(nodes), edges), []
    for edge, middle in zip(edges, middles, strict=True):
        upper, lower = (vertices[id] for id in sorted(edge[:2], key=order.__getitem__))
        halves.append([link(upper, middle), *([] if upper is lower else [link(middle, lower)])])
    whole = graphs.Graph([*vertices.values(), *middles], [one for two in halves for one in two])
    layout = layouts.SugiyamaLayout(whole.C[0])
    layout.xspace, layout.yspace = _GAP, _GAP - 4
    layout.init_all(roots=[v for v in vertices.values() if not v.e_in()], inverted_edges=[])
    layout.draw()
    arrows = []
    for edge, links in zip(edges, halves, strict=True):
        points = [*links[0].view.points, *(p for one in links[1:] for p in one.view.points[1:])]
        if order[edge.source] > order[edge.target]:
            points.reverse()
        if edge.source == edge.target:
            x, y = points[1]
            points = [points[0], (x - 12, y), (x + 12, y), points[0]]
        points[0] = _port(nodes[edge.source], points[1])
        points[-1] = _port(nodes[edge.target], points[-2])
        arrows.append(Arrow(points, edge.conditional))
    return arrows


def _port(box: Box, toward: Point) -> Point:
    x, y = box.xy
    reach = box.w / 2 - 14
    return x + max(-reach, min(reach, (toward[0] - x) / 2)), y + math.copysign(
        box.h / 2, toward[1] - y
    )


def _downwards(ids: list[str], edges: list[Edge]) -> dict[str, int]:
    """An order of the nodes in which only the edges that close a loop point back."""
    onward = defaultdict(list)
    for edge in edges:
        onward[edge.source].append(edge.target)
    seen, finished = set(), list[str]()
    stack = [("", iter(sorted(ids, key=lambda id: id != START)))]
    while stack:
        id = next((id for id in stack[-1][1] if id not in seen), None)
        if id is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(id)
            stack.append((id, iter(onward[id])))
    return {id: -index for index, id in enumerate(finished)}
