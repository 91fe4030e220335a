"""A store keeps the shape of each graph that runs on it."""

import io
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from stepwell.checkpoint import open_saver
from stepwell.controls import GraphEdit, Secret, edit_graph
from stepwell.func import entrypoint
from stepwell.graph import END, START, StateGraph
from stepwell.transfer.exporting import export_threads
from stepwell.transfer.importing import Export


class State(TypedDict, total=False):
    n: int
    card: Annotated[str, Secret]


def line(saver, *names, **options):
    builder = StateGraph(State).add_sequence([(name, lambda _: {}) for name in names])
    return builder.add_edge(START, names[0]).compile(saver, **options)


def names(shape):
    return [node["name"] for node in shape["nodes"]]


def ends(shape):
    return {(edge["source"], edge["target"]) for edge in shape["edges"]}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer", "redis"])
def test_graphs_of_one_name_and_versions_of_one_graph_are_told_apart(kind, request):
    url = request.getfixturevalue(f"{kind}_url")
    with open_saver(url) as saver:
        line(saver, "a").invoke({}, "one")
        line(saver, "b").invoke({}, "two")
        line(saver, "a").invoke({}, "three")
        line(saver, "a", "c", version=2, migrations={1: dict}).invoke({}, "three")
    with open_saver(url) as saver:
        shapes = [saver.graph_shape(thread) for thread in ("one", "two", "three")]
        assert saver.graph_shape("absent") is None
    assert [(names(s), s["version"]) for s in shapes] == [(["a"], 1), (["b"], 1), (["a", "c"], 2)]
    assert shapes[0]["secrets"] == ["card"]


def test_a_shape_has_routes_subgraphs_and_the_threads_own_edits(sqlite_url):
    def plan(_):
        edit_graph(GraphEdit().add_node("check", "checker").insert("check", ("plan", "inner")))

    with open_saver(sqlite_url) as saver:
        builder = StateGraph(State).add_node(plan).add_node("inner", line(None, "x", "y"))
        builder.add_conditional_edges(START, lambda _: "go", {"go": "plan", "stop": END})
        builder.add_edge("plan", "inner").add_factory("checker", lambda: lambda _: {})
        builder.compile(saver).invoke({}, "t")
        shape = saver.graph_shape("t")
    assert shape["nodes"][-1] == {"name": "check", "added": True}
    assert names(shape["nodes"][1]["subgraph"]) == ["x", "y"]
    assert {"source": START, "target": "plan", "conditional": True, "label": "go"} in shape["edges"]
    path = [START, "plan", "check", "inner", END]
    assert ends(shape) == {(START, END), *pairwise(path)}


def test_an_entrypoint_is_one_node(sqlite_url):
    def double(n):
        return 2 * n

    with open_saver(sqlite_url) as saver:
        entrypoint(saver)(double).invoke(1, "t")
        assert ends(saver.graph_shape("t")) == {(START, "double"), ("double", END)}


def test_a_shape_outlives_pruning_copying_and_an_export(sqlite_url):
    file = io.BytesIO()
    with open_saver(sqlite_url) as saver, open_saver("memory://") as other:
        line(saver, "a", "b").invoke({}, "t")
        saver.prune(["t"])
        saver.copy_thread("t", "twin")
        list(export_threads(saver, file))
        list(Export(io.BytesIO(file.getvalue())).import_to(other))
        assert names(other.graph_shape("t")) == names(other.graph_shape("twin")) == ["a", "b"]
    assert file.getvalue().count(b'"edges"') == 1


def test_a_shape_is_encrypted_and_follows_a_new_key(sqlite_url):
    old, new = b"o" * 32, b"n" * 32
    with open_saver(sqlite_url, encryption_key=old) as saver:
        line(saver, "telltale").invoke({}, "t")
    assert b"telltale" not in Path(sqlite_url).read_bytes()
    with open_saver(sqlite_url, encryption_key=[new, old]) as saver:
        saver.reencrypt()
    with open_saver(sqlite_url, encryption_key=new) as saver:
        assert names(saver.graph_shape("t")) == ["telltale"]


def test_storing_a_shape_loads_nothing_heavy(sqlite_url):
    program = f"""
import sys
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import StateGraph
saver = SqliteSaver({sqlite_url!r})
StateGraph(dict).add_node("a", dict).set_entry_point("a").compile(saver).invoke({{}}, "t")
assert saver.graph_shape("t") and not {{"langchain_core", "pydantic"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
