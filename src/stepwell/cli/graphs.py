"""Loading the graph that a command is given as FILE.py:name or module:name."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from stepwell.cli.exits import traced

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph


def program_output() -> redirect_stdout[Any]:
    """What the program prints must not get into the command's result."""
    return redirect_stdout(sys.stderr)


def load_graph(spec: str) -> tuple[ModuleType, AnyGraph]:
    from stepwell.graph import StateGraph
    from stepwell.graph.compiled import CompiledStateGraph

    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise ValueError(f"Name a graph as FILE.py:name or module:name, not as {spec!r}.")
    module = load_module(where)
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


def load_module(where: str) -> ModuleType:
    """A file gets the name that it has in its package, since stored classes go by that."""
    root, name, path = Path.cwd(), where, None
    if where.endswith(".py"):
        path = Path(where).resolve(strict=True)
        root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        parts = path.relative_to(root).with_suffix("").parts
        name = ".".join(part for part in parts if part != "__init__")
    sys.path[:0] = [str(root), str(Path.cwd())]
    try:
        module = import_module(name)
    except Exception as error:
        raise ImportError(f"{where} could not be imported.\n{traced(error)}") from None
    if path is not None and Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ImportError(f"{where} has the name of another module, {name!r}. Rename the file.")
    return module
