"""What `get_graph()` returns."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from langchain_core.runnables.graph import Graph, MermaidDrawMethod

from stepwell.graph.drawing.mermaid import mermaid

_FILLER = "\0"


class Picture(Graph):
    """LangChain's drawable graph, but it draws locally and its names stay text."""

    def draw_mermaid(self, **options: Any) -> str:
        return mermaid(self, **options)

    def draw_ascii(self) -> str:
        """Parts that no edge connects are drawn one below the other."""
        from langchain_core.runnables.graph_ascii import draw_ascii
        from rich.cells import cell_len

        from stepwell.graph.drawing.layout import parts

        loops = {edge.source for edge in self.edges if edge.source == edge.target}

        def label(id: str) -> str:
            # The canvas counts characters, and a Chinese one is two columns wide.
            name = " ".join(self.nodes[id].name.splitlines()) + (" (loops)" if id in loops else "")
            return "".join(char.ljust(cell_len(char), _FILLER) for char in name)

        drawn = (
            draw_ascii({id: label(id) for id in ids}, [e for e in edges if e.source != e.target])
            for ids, edges in parts(self)
        )
        return "\n\n".join(drawn).replace(_FILLER, "")

    def draw_svg(self) -> str:
        from stepwell.graph.drawing import images

        return images.svg(self)

    def draw_mermaid_png(
        self,
        *,
        output_file_path: str | Path | None = None,
        draw_method: MermaidDrawMethod | None = None,
        background_color: str = "white",
        padding: int = 10,
        font: str | Path | None = None,
        **options: Any,
    ) -> bytes:
        """Draw a PNG image locally. `font` is the file of a TrueType or OpenType font.

        A `draw_method` or a `base_url` asks for Mermaid itself, which LangChain reaches over the
        network. The other options matter only then.
        """
        if draw_method is None and options.get("base_url") is None:
            from stepwell.graph.drawing import images

            image = images.png(self, background_color, padding, font)
        else:
            method = draw_method or MermaidDrawMethod.API
            image = super().draw_mermaid_png(
                draw_method=method, background_color=background_color, padding=padding, **options
            )
        if output_file_path is not None:
            Path(output_file_path).write_bytes(image)
        return image

    def _repr_svg_(self) -> str:
        return self.draw_svg()
