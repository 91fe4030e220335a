"""What `serve` and `worker` are told to load: graphs by name, or a langgraph.json."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwell.cli.graphs import load_graph
from stepwell.extras import needs_extra
from stepwell.graph.compiled import AnyGraph

Specs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[[NAME=]FILE.py:graph ... | langgraph.json]",
        help="The graphs. By default, those of ./langgraph.json.",
    ),
]
Db = Annotated[str, typer.Option(envvar="STEPWELL_DB", help="A SQLite path or a PostgreSQL URL.")]
Running = Annotated[int, typer.Option(min=1, help="Runs that this process executes at once.")]
Drain = Annotated[float, typer.Option(min=0, help="How long a shutdown waits for running steps.")]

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
    if not specs and not Path("langgraph.json").exists():
        raise ValueError("Name a graph as FILE.py:name, or run this beside a langgraph.json.")
    graphs: dict[str, AnyGraph] = {}
    for given in specs or ["langgraph.json"]:
        name, _, spec = given.rpartition("=")
        is_project = given.endswith(".json")
        named = _read_project(Path(given)) if is_project else {name or spec.split(":")[-1]: spec}
        for name, spec in named.items():
            if name in graphs:
                raise ValueError(f"Two graphs are called {name!r}. Name one: other={spec}")
            graphs[name] = load_graph(spec)[1]
    return graphs


def _read_project(path: Path) -> dict[str, str]:
    try:
        project = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if (
        not isinstance(project, dict)
        or not project.get("graphs")
        or type(project["graphs"]) is not dict
    ):
        raise ValueError(f'{path} names no graphs. Add "graphs": {{"agent": "./agent.py:graph"}}.')
    if unknown := sorted(project.keys() - _READ - _FOR_IMAGES):
        raise ValueError(
            f"{path} sets {', '.join(unknown)}, which this server does not support. Remove that; "
            "docs/server.md says what takes its place."
        )
    root = path.resolve().parent
    _load_env(root, project.get("env") or {})
    folders = [root / one for one in project.get("dependencies", ()) if one.startswith(".")]
    sys.path[:0] = [
        str(one) for folder in folders for one in (folder, folder / "src") if one.is_dir()
    ]
    specs = {
        k: v.get("path", "") if isinstance(v, dict) else v for k, v in project["graphs"].items()
    }
    return {name: str(root / spec) if ".py:" in spec else spec for name, spec in specs.items()}


def _load_env(root: Path, env: Any) -> None:
    """What is already set wins. The file is often absent where the variables are set otherwise."""
    with needs_extra("server"):
        from dotenv import dotenv_values

    values = dotenv_values(root / env, encoding="utf-8-sig") if isinstance(env, str) else env
    for name, value in values.items():
        if value is not None:
            os.environ.setdefault(name, str(value))
