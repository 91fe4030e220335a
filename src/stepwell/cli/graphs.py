"""Loading the graph that a command is given as FILE.py:name or module:name."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from stepwell.graph import StateGraph
from stepwell.graph.compiled import AnyGraph, CompiledStateGraph


def load_graph(spec: str) -> tuple[ModuleType, AnyGraph]:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise ValueError(f"Name a graph as FILE.py:name or module:name, not as {spec!r}.")
    module = _module(where)
    if not hasattr(module, name):
        raise ValueError(f"{where} defines no {name!r}.")
    found = getattr(module, name)
    if type(found).__module__.startswith("langgraph"):
        raise ValueError(
            f"{spec} is a LangGraph graph. Run `stepwell migrate --write` on it first."
        )
    if not isinstance(found, StateGraph | CompiledStateGraph):
        raise ValueError(f"{spec} is a {type(found).__name__}, not a graph or an entrypoint.")
    return module, found.compile() if isinstance(found, StateGraph) else found


def _module(where: str) -> ModuleType:
    """A file gets the name that it has in its package, since stored classes go by that."""
    root = Path.cwd()
    if where.endswith(".py"):
        path = Path(where).resolve(strict=True)
        root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        parts = path.relative_to(root).with_suffix("").parts
        where = ".".join(part for part in parts if part != "__init__")
    sys.path[:0] = [str(root), str(Path.cwd())]
    return import_module(where)
