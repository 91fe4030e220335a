"""The graphs and the environment of a project: named one by one, or in a langgraph.json."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.graphs import load_graph
from stepwell.cli.options import Db as Db
from stepwell.cli.options import parsed

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

Specs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[[NAME=]FILE.py:graph ... | langgraph.json]",
        help="The graphs. By default, those of ./langgraph.json.",
    ),
]
Running = Annotated[int, typer.Option(min=1, help="Runs that this process executes at once.")]
Drain = Annotated[float, typer.Option(min=0, help="How long a shutdown waits for running steps.")]

PROJECT = Path("langgraph.json")
_READ = {"graphs", "env", "dependencies"}
# These say how to build an image, and mean nothing to a server that is already installed.
_FOR_IMAGES = {
    "$schema",
    "api_version",
    "base_image",
    "dockerfile_lines",
    "image_distro",
    "keep_pkg_tools",
    "node_version",
    "pip_config_file",
    "pip_installer",
    "python_version",
}


def load_graphs(specs: list[str] | None) -> dict[str, AnyGraph]:
    graphs: dict[str, AnyGraph] = {}
    for given in specs or [str(PROJECT)]:
        name, _, spec = given.rpartition("=")
        is_project = given.endswith(".json")
        named = _specs_in(Path(given)) if is_project else {name or spec.split(":")[-1]: spec}
        for name, spec in named.items():
            if name in graphs:
                raise ValueError(f"Two graphs are called {name!r}. Name one: other={spec}")
            graphs[name] = load_graph(spec)[1]
    return graphs


def spec_of(given: str | None) -> str:
    """A graph's FILE.py:name. A bare name, or none, is looked up in the project."""
    if given is not None and (":" in given or not PROJECT.exists()):
        return given
    specs = _specs_in(PROJECT)
    if given is None and len(specs) == 1:
        [given] = specs
    if given not in specs:
        raise ValueError(f"Name a graph as FILE.py:name, or one of {PROJECT}: {', '.join(specs)}.")
    return specs[given]


def load_environment() -> None:
    """Every command sees the project's variables, so all agree on the store and on its key."""
    if PROJECT.exists():
        _set_variables(PROJECT, _read(PROJECT))


def _read(path: Path) -> dict[str, Any]:
    if path == PROJECT and not path.exists():
        raise ValueError("Name a graph as FILE.py:name, or run this beside a langgraph.json.")
    project = parsed(path.read_bytes(), str(path))
    if not isinstance(project, dict):
        raise ValueError(f'{path} must be an object: {{"graphs": {{"agent": "./a.py:graph"}}}}.')
    return project


def _specs_in(path: Path) -> dict[str, str]:
    project = _read(path)
    graphs = project["graphs"] if isinstance(project.get("graphs"), dict) else {}
    specs: dict[str, Any] = {k: v.get("path") if type(v) is dict else v for k, v in graphs.items()}
    if not specs or not all(isinstance(spec, str) for spec in specs.values()):
        raise ValueError(f'{path} names no graphs. Add "graphs": {{"agent": "./agent.py:graph"}}.')
    if unknown := sorted(project.keys() - _READ - _FOR_IMAGES):
        raise ValueError(
            f"{path} sets {', '.join(unknown)}, which Stepwell does not support. Remove that; "
            "docs/server.md says what takes its place."
        )
    needed = project.get("dependencies") or []
    if not isinstance(needed, list) or not all(isinstance(one, str) for one in needed):
        raise ValueError(f'In {path}, "dependencies" must be a list, such as ["."].')
    root = path.resolve().parent
    _set_variables(path, project)
    folders = [root / one for one in needed if one.startswith(".")]
    sys.path[:0] = [
        str(one) for folder in folders for one in (folder, folder / "src") if one.is_dir()
    ]
    return {name: str(root / spec) if ".py:" in spec else spec for name, spec in specs.items()}


def _set_variables(path: Path, project: dict[str, Any]) -> None:
    """What is already set wins. The file is often absent where the variables are set otherwise."""
    values = project.get("env") or {}
    if isinstance(values, str):
        from dotenv import dotenv_values

        try:
            values = dotenv_values(file := path.parent / values, encoding="utf-8-sig")
        except UnicodeError:
            raise ValueError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise ValueError(f'In {path}, "env" must name a file, such as ".env", or be an object.')
    for name, value in values.items():
        if value is not None:
            os.environ.setdefault(name, str(value))
