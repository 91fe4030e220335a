"""Mermaid text in which every name and label stays text.

LangChain writes the text, but takes names as they come. So it is given a copy of the graph in
which whatever Mermaid would read as syntax, Markdown or HTML is an entity.
"""

from __future__ import annotations

import re
from typing import Any

from langchain_core.runnables.graph import Graph

_SYNTAX = re.compile(
    r"""[][(){}"<>|#&`*\\@~\n\r]  # brackets, HTML and Markdown
    | \$(?=\$) | %(?=%) | :(?=fa-)  # mathematics, comments and icons
    | [-.=](?=-) | -(?=\.)  # parts of arrows
    | ^[-+/] | (?<=\d)\.(?=\ ) | (?<=direction)\  # lists, shapes and a statement
    | (?<!\w)_(?=.*[^_]_+\b)(?!\w*_$)  # emphasis, unless LangChain protects the name itself
    """,
    re.VERBOSE,
)
_KEYWORD = re.compile(
    r"(end|graph|flowchart|subgraph|style|linkStyle|class|classDef|click|call|href|interpolate"
    r"|default|_self|_blank|_parent|_top)(?![A-Za-z0-9_])"
)


def mermaid(graph: Graph, **options: Any) -> str:
    graph, titles = graph.reid(), dict[str, str]()
    ids = _ids(graph, titles)
    safe = Graph(
        {ids[id]: node.copy(id=ids[id], name=_text(node.name)) for id, node in graph.nodes.items()},
        [
            edge._replace(
                source=ids[edge.source],
                target=ids[edge.target],
                data=None if edge.data is None else _label(str(edge.data), edge.conditional),
            )
            for edge in graph.edges
        ],
    )
    text = safe.draw_mermaid(**options)
    for id, title in titles.items():
        text = text.replace(f"\tsubgraph {id}\n", f'\tsubgraph {id} ["{_text(title)}"]\n')
    return text


def _text(name: str) -> str:
    return _SYNTAX.sub(lambda match: f"#{ord(match[0])};", name)


def _label(label: str, is_dotted: bool) -> str:
    return _text(label).replace(".", "#46;") if is_dotted else _text(label)


def _ids(graph: Graph, titles: dict[str, str]) -> dict[str, str]:
    """Keep each id that Mermaid can take. `titles` gets the names of subgraphs that lose theirs."""
    ids, taken = {"": ""}, {id for id in graph.nodes if ":" not in id}
    for id in graph.nodes:
        parts = id.split(":")
        for depth, part in enumerate(parts, 1):
            path, is_subgraph = ":".join(parts[:depth]), depth < len(parts)
            if path in ids:
                continue
            is_plain = not is_subgraph or (re.fullmatch(r"\w+", part) and part not in taken)
            own = part
            if not is_plain or _KEYWORD.match(part) or re.search(r"--|^-|-$", part):
                own = f"stepwell_{len(ids)}"
                titles.update({own: part} if is_subgraph else {})
            if is_subgraph:
                taken.add(own)
            ids[path] = f"{ids[':'.join(parts[: depth - 1])]}:{own}".lstrip(":")
    return ids
