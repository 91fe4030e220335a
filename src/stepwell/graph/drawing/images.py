"""A graph as SVG, and as PNG."""

from __future__ import annotations

import io
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_core.runnables.graph import Graph
from rich.cells import cell_len

from stepwell.graph.drawing.layout import Point, lay_out

if TYPE_CHECKING:
    from PIL.ImageFont import FreeTypeFont

_INK, _BORDER = "#333333", "#9370db"
_FILLS = {"node": "#f2f0ff", "first": "#ffffff", "last": "#bfb6fc", "label": "#e8e8e8"}
_RADII = {"node": 5, "first": 18, "last": 18, "label": 2}
_FONT_SIZE = 14
_MOST_PIXELS = 50_000_000
_WIDE_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "msyh.ttc",
    "Hiragino Sans GB.ttc",
    "Arial Unicode.ttf",
    "DejaVuSans.ttf",
)
"""Fonts of Linux, Windows and macOS that cover more than Pillow's own, Chinese ones first."""


def svg(graph: Graph) -> str:
    # In a monospaced font the width of a text is known without the font at hand.
    scene = lay_out(graph, lambda text: cell_len(text) * _FONT_SIZE * 0.61)
    width, height = math.ceil(scene.width) + 20, math.ceil(scene.height) + 20
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="-10 -10 {width} {height}" font-family="monospace" font-size="{_FONT_SIZE}" '
        f'text-anchor="middle" fill="{_INK}">',
        f'<rect x="-10" y="-10" width="{width}" height="{height}" fill="white"/>',
    ]
    for arrow in scene.arrows:
        dashes = ' stroke-dasharray="4"' if arrow.is_dashed else ""
        shapes += [
            f'<polyline points="{_listed(arrow.points)}" fill="none" stroke="{_INK}"{dashes}/>',
            f'<polygon points="{_listed(arrow.head())}"/>',
        ]
    for box in scene.boxes:
        left, top, _, _ = box.corners()
        shapes.append(
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{box.w:.1f}" height="{box.h:.1f}" '
            f'rx="{_RADII[box.kind]}" fill="{_FILLS[box.kind]}" '
            f'stroke="{"none" if box.kind == "label" else _BORDER}"/>'
        )
        for (x, y), line in box.placed_lines():
            text = escape(re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", line))  # XML forbids these.
            shapes.append(f'<text x="{x:.1f}" y="{y + 5:.1f}">{text}</text>')
    return "\n".join([*shapes, "</svg>"])


def _listed(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def png(graph: Graph, background: str, padding: int, font_file: str | Path | None) -> bytes:
    from PIL import Image, ImageDraw

    texts = [f"{node.id}{node.name}{node.metadata}" for node in graph.nodes.values()]
    font = _font(font_file, {*"".join([*texts, *(str(edge.data) for edge in graph.edges)])})
    scene = lay_out(graph, font.getlength)
    width, height = scene.width + 2 * padding + 1, scene.height + 2 * padding + 1
    if width * height > _MOST_PIXELS:
        raise ValueError(
            f"This graph needs an image of {width:.0f} by {height:.0f} pixels, which is too large. "
            "Use draw_svg() or draw_mermaid()."
        )
    # Pillow does not smooth lines, so they are drawn large and then shrunk.
    scale = 3 if width * height * 9 < _MOST_PIXELS else 1
    font = font.font_variant(size=_FONT_SIZE * scale)

    def at(*points: Point) -> list[Point]:
        return [((x + padding) * scale, (y + padding) * scale) for x, y in points]

    fill = "#ffffff00" if background == "transparent" else background
    image = Image.new("RGBA", (math.ceil(width) * scale, math.ceil(height) * scale), fill)
    pen = ImageDraw.Draw(image)
    for arrow in scene.arrows:
        for stroke in _dashes(arrow.points) if arrow.is_dashed else [arrow.points]:
            pen.line(at(*stroke), _INK, scale)
        pen.polygon(at(*arrow.head()), _INK)
    for box in scene.boxes:
        corners, border = box.corners(), None if box.kind == "label" else _BORDER
        radius = _RADII[box.kind] * scale
        pen.rounded_rectangle(at(corners[:2], corners[2:]), radius, _FILLS[box.kind], border, scale)
        for point, line in box.placed_lines():
            pen.text(at(point)[0], line, _INK, font, anchor="mm")
    saved = io.BytesIO()
    image.reduce(scale).save(saved, "PNG")
    return saved.getvalue()


def _dashes(points: list[Point]) -> Iterator[list[Point]]:
    for (x, y), (to_x, to_y) in itertools.pairwise(points):
        count = max(1, round(math.hypot(to_x - x, to_y - y) / 8))
        for index in range(count):
            shares = (index / count, (index + 0.5) / count)
            yield [(x + (to_x - x) * share, y + (to_y - y) * share) for share in shares]


def _font(file: str | Path | None, characters: set[str]) -> FreeTypeFont:
    from PIL import ImageFont

    def lacks(font: FreeTypeFont) -> list[str]:
        box = bytes(font.getmask("\U0010ffff"))
        return sorted(c for c in characters if not c.isspace() and bytes(font.getmask(c)) == box)

    font = ImageFont.truetype(file, _FONT_SIZE) if file else ImageFont.load_default(_FONT_SIZE)
    assert isinstance(font, ImageFont.FreeTypeFont)
    for name in () if file else _WIDE_FONTS:
        if lacks(font):
            with suppress(OSError):
                font = min(font, ImageFont.truetype(name, _FONT_SIZE), key=lambda f: len(lacks(f)))
    if missing := lacks(font):
        warnings.warn(
            f"The picture's font cannot draw {''.join(missing[:10])!r}. Install one that can (such "
            "as Noto Sans CJK), pass its file as font=, or use draw_svg().",
            stacklevel=4,
        )
    return font
