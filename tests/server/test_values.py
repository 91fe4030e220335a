"""Other kinds of graph, and values that JSON does not have."""

import enum
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePosixPath

import numpy as np
import pytest
from fastapi.testclient import TestClient
from langchain_core.tools import tool
from pydantic import BaseModel

from stepwell.config import get_stream_writer
from stepwell.func import entrypoint, task
from stepwell.graph import MessagesState, StateGraph
from stepwell.prebuilt import ToolNode
from stepwell.server import create_app
from stepwell.types import interrupt


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: float


ODD = [
    (Decimal("1.10"), "1.10"),
    (datetime(2027, 1, 2, tzinfo=UTC), "2027-01-02T00:00:00Z"),
    ({1: {2}}, {"1": [2]}),
    (Point(float("nan")), {"x": None}),
    (Colour.RED, "red"),
    (b"\xff", "/w=="),
    (np.array([1.5, np.inf]), [1.5, None]),
    (PurePosixPath("a/b"), "a/b"),
    (10**30, 10**30),
    ("\ud83d", "\ud83d"),
]


class Order(BaseModel):
    count: int
    odd: list = []


@task
def double(number):
    return number * 2


@entrypoint()
def functional(number: int) -> int:
    return double(number).result() + interrupt("More?")


@tool
def weather(city: str) -> str:
    """Tell the weather."""
    return f"{city}: 晴"


def talk(state):
    for _ in range(20):
        get_stream_writer()("x" * 2**20)


def single(state, node):
    return StateGraph(state).add_node("only", node).set_entry_point("only").compile()


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    graphs = {
        "odd": single(Order, lambda state: {"odd": [value for value, _ in ODD]}),
        "functional": functional,
        "tools": single(MessagesState, ToolNode([weather])),
        "talk": single(Order, talk),
    }
    app = create_app(graphs, tmp_path_factory.mktemp("values") / "runs.db")
    with TestClient(app, base_url="http://localhost", client=("127.0.0.1", 50000)) as http:
        yield http


def run(http, graph, how="wait", **body):
    body = {"assistant_id": graph, "if_not_exists": "create", **body}
    return http.post(f"/threads/{graph}/runs/{how}", json=body)


def events(reply):
    frames = [frame.splitlines() for frame in reply.text.split("\n\n") if frame.startswith("event")]
    return [(name[7:], json.loads(data[6:])) for name, data, *_ in frames]


def test_values_are_shown_as_json(http):
    expected = {"count": 1, "odd": [shown for _, shown in ODD]}
    assert run(http, "odd", input={"count": 1}).json() == expected
    assert http.get("/threads/odd/state").json()["values"] == expected
    assert events(run(http, "odd", "stream", input={"count": 1}))[-1] == ("values", expected)


def test_input_that_the_schema_rejects_leaves_the_thread_as_it_was(http):
    run(http, "odd", input={"count": 1})
    error = run(http, "odd", input={"count": "many"}).json()["__error__"]
    thread = http.get("/threads/odd").json()
    assert ("count" in error["message"], thread["status"], thread["values"]["count"]) == (
        True,
        "idle",
        1,
    )


def test_an_entrypoint(http):
    assert run(http, "functional", input=4).json()["__interrupt__"][0]["value"] == "More?"
    answered = run(http, "functional", command={"resume": 1})
    assert answered.json() == http.get(answered.headers["location"]).json() == 9
    assert http.get("/threads/functional/state").json()["values"] == 9
    schemas = http.get("/assistants/functional/schemas").json()
    assert schemas["input_schema"]["type"] == "integer"


def test_the_tools_mode(http):
    call = {"id": "1", "name": "weather", "args": {"city": "上海"}}
    given = {"messages": [{"type": "ai", "content": "", "tool_calls": [call]}]}
    seen = events(run(http, "tools", "stream", input=given, stream_mode="tools"))[1:]
    assert [data["event"] for _, data in seen] == ["tool-started", "tool-finished"]
    assert seen[1][1]["output"]["content"] == "上海: 晴"


def test_a_reader_is_told_of_events_that_were_not_kept(http):
    waited = run(http, "talk", input={"count": 1}, stream_mode="custom")
    names = [name for name, _ in events(http.get(waited.headers["content-location"] + "/stream"))]
    assert names == ["gap", *["custom"] * 15]
