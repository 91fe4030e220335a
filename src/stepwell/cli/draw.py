"""`stepwell draw`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.exits import confirm
from stepwell.cli.graphs import load_graph, program_output
from stepwell.cli.options import DEFAULT_DB, Db, Graph, Json, Yes
from stepwell.cli.output import emit, line, note, say
from stepwell.cli.project import spec_of
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.checkpoint.shapes import GraphShape
    from stepwell.graph.drawing.picture import Picture

_FORMATS = {".txt": "text", ".mmd": "mermaid", ".svg": "svg", ".png": "png"}


def command(
    graph: Graph = None,
    thread: Annotated[
        str | None,
        typer.Option("--thread", "-t", metavar="ID", help="The graph that ran it, from the store."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="text, mermaid, svg or png. By default text, or what the file's name says.",
            autocompletion=lambda: list(_FORMATS.values()),
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .txt, .mmd, .svg or .png file."),
    ] = None,
    subgraphs: Annotated[bool, typer.Option("--subgraphs", help="Open them too.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Draw a graph, from its code or as a store has it. Nothing is sent over the network."""
    from stepwell.graph.shape import shape_of

    if graph is not None and thread is not None:
        raise typer.BadParameter("give GRAPH or --thread, not both.")
    if as_json and (output or format):
        raise typer.BadParameter("--json goes with neither --output nor --format.")
    format = format or (_FORMATS.get(output.suffix.lower()) if output else "text") or ""
    if format not in _FORMATS.values() or (format == "png" and output is None):
        raise typer.BadParameter("--format is text, mermaid or svg, or png with --output.")
    with program_output():
        shape = _stored(db, thread) if thread else shape_of(load_graph(spec_of(graph))[1])
    if as_json:
        emit(shape)
        return
    picture = _picture(shape, subgraphs)
    if output is not None and output.exists():
        confirm(f"This replaces {output}.", yes)
    if format == "png":
        picture.draw_mermaid_png(output_file_path=output)
    else:
        draw = {"text": picture.draw_ascii, "mermaid": picture.draw_mermaid}
        text = draw.get(format, picture.draw_svg)()
        if output is None:
            say(text)
            return
        output.write_text(text, "utf-8")
    note(f"Wrote {output}.")


def _stored(db: str, thread_id: str) -> GraphShape:
    from stepwell.cli.reading import find_thread

    with read_store(db) as saver:
        shape = saver.graph_shape(find_thread(saver, thread_id).thread_id)
    if shape is None:
        raise ValueError(f"The store has no shape of the graph of {thread_id!r}. Draw its code.")
    return shape


def _picture(shape: GraphShape, opens: bool) -> Picture:
    from stepwell.constants import END, START
    from stepwell.graph.drawing.outline import open_subgraph
    from stepwell.graph.drawing.picture import Picture

    picture = Picture()
    for name in START, *(node["name"] for node in shape["nodes"]), END:
        picture.add_node(None, line(name))
    for edge in shape["edges"]:
        source, target = (picture.nodes[line(edge[end])] for end in ("source", "target"))
        label = edge.get("label") and line(edge["label"])
        picture.add_edge(source, target, label, edge.get("conditional", False))
    for node in shape["nodes"]:
        if opens and "subgraph" in node:
            open_subgraph(picture, line(node["name"]), _picture(node["subgraph"], opens))
    return picture
