"""Who may read and write what: contracts, validation and secrets."""

import asyncio
import collections
import dataclasses
import operator
import sqlite3
import traceback
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from pydantic import BaseModel, Field

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.controls import Secret
from stepwell.errors import InvalidGraphError, InvalidUpdateError
from stepwell.graph import StateGraph
from stepwell.types import Command, RetryPolicy, Send, interrupt
from tests.engine.support import says, wired


@pytest.mark.parametrize("saver", [None, InMemorySaver])
@pytest.mark.parametrize(
    "node",
    [
        lambda s: {"log": [1]},
        lambda s: Command(update={"log": [1]}),
        lambda s: s["log"].append(1),
        lambda s: s["log"][0].update(k=1),
        lambda s: s.update(log=[]),
        wired(">i").compile(),
    ],
)
def test_a_write_outside_the_contract_is_refused(call, saver, node):
    app = wired(">a", a=(node, {"writes": ["x"]})).compile(saver and saver())
    given = {"log": [{}], "x": 0}
    with pytest.raises(InvalidUpdateError, match=r"'a' wrote 'log'.*writes=\['x'\]"):
        call(app, "invoke", given, "t")
    assert (app.get_state("t").values if saver else given) == {"log": [{}], "x": 0}


@pytest.mark.parametrize(
    "node", [lambda s: s, lambda s: {**s}, wired(">i", i=lambda s: None).compile()]
)
def test_handing_a_field_back_unchanged_is_no_write(node):
    class State(TypedDict):
        log: Annotated[list, operator.add]
        x: int
        rows: list

    for saver in (None, InMemorySaver()):
        app = wired(">a", State, a=(node, {"writes": []})).compile(saver)
        assert app.invoke({"log": [1], "x": 1000, "rows": [[]]}, "t") == {
            "log": [1],
            "x": 1000,
            "rows": [[]],
        }


class Model(BaseModel):
    name: str
    score: int = 0
    pin: Annotated[str, Secret, Field(max_length=40)] = ""


@dataclasses.dataclass
class Data:
    name: str
    score: int = 0
    pin: Annotated[str, Secret] = ""


class Plain(TypedDict):
    name: str
    score: int
    pin: Annotated[str, Secret]


@pytest.mark.parametrize("schema", [Model, Data, Plain])
@pytest.mark.parametrize(
    ("reads", "visible"), [(None, {"name", "score"}), (["score"], {"score"}), (["pin"], {"pin"})]
)
def test_a_node_sees_only_what_it_reads_and_no_secret_unasked(schema, reads, visible):
    seen = []

    def node(state):
        seen.append(set(state if isinstance(state, dict) else vars(state)))
        return state

    given = {"name": "n", "score": 1, "pin": "8642"}
    assert wired(">a", schema, a=(node, {"reads": reads})).compile().invoke(given) == given
    assert seen == [visible]


def test_compile_finds_two_owners_in_one_step():
    owns = (says("n"), {"writes": ["x", "log"]})
    wired(">a >b a>c c>d", b=owns, d=owns).compile()
    with pytest.raises(InvalidGraphError, match="'c' and 'd' run in parallel and both write 'x'"):
        wired(">a >b a>c b>d", c=owns, d=owns).compile()
    with pytest.raises(InvalidGraphError, match="Did you mean 'log'"):
        wired(">a", a=(says("a"), {"reads": ["lgo"]})).compile()


class Line(TypedDict):
    qty: int


class Order(TypedDict):
    stage: Literal["new", "paid"]
    lines: Annotated[list[Line], operator.add]
    total: Annotated[float, Field(ge=0)]


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        ({"stage": "lost"}, "'stage'"),
        ({"lines": [{"qty": "2"}]}, r"'lines'.*\[0\]\['qty'\].*not str"),
        ({"total": -1}, "'total'"),
    ],
)
def test_validate_checks_updates_against_annotations(update, cause):
    graph = wired(">a", Order, a=lambda s: update)
    assert graph.compile().invoke({"total": 1})
    app = graph.compile(InMemorySaver(), validate=True)
    with pytest.raises(InvalidUpdateError, match=cause):
        app.invoke({"total": 1}, "t")
    assert app.get_state("t").values == {"lines": [], "total": 1}


PIN = "6222020200112233"
MODES = ["values", "updates", "tasks", "checkpoints", "debug", "custom"]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.heard = []
        for name in ("on_chain_start", "on_chain_end", "on_chain_error"):
            setattr(self, name, lambda *args, **_: self.heard.append(args))


@pytest.mark.parametrize("schema", [Model, Plain])
def test_a_secret_shows_nowhere(reopen, tmp_path, schema):
    def pin_of(state):
        return state["pin"] if isinstance(state, dict) else state.pin

    def chatty(state, writer):
        writer(f"checking {pin_of(state)}")
        return {"pin": interrupt(f"Is {pin_of(state)} right?")}

    def fails(state):
        try:
            int(pin_of(state) + "x")
        except ValueError as error:
            raise KeyError(pin_of(state)) from error

    inner = wired(">i", schema, i=(chatty, {"reads": ["pin"]})).compile()
    graph = wired(
        ">a a>b", schema, a=(inner, {"reads": ["name", "pin"]}), b=(fails, {"reads": ["pin"]})
    )
    shown, config = [], {"configurable": {"thread_id": "t"}, "callbacks": [recorder := Recorder()]}
    shown += graph.compile(reopen()).stream(
        {"name": "n", "pin": PIN}, config, stream_mode=MODES, subgraphs=True
    )
    app = graph.compile(reopen())
    with pytest.raises(KeyError) as raised:
        shown += app.stream(Command(resume=PIN + "9"), config, stream_mode=MODES, subgraphs=True)
    with sqlite3.connect(tmp_path / "s.db") as connection:
        view = connection.execute("SELECT state FROM stepwell_checkpoints").fetchall()
    trace = traceback.format_exception(raised.value)
    for seen in (
        shown,
        recorder.heard,
        trace,
        view,
        app.get_audit_trail("t"),
        app.get_state("t").tasks,
    ):
        assert "***" in repr(seen) and PIN not in repr(seen)
    assert app.get_state("t").values["pin"] == PIN + "9"


def test_a_rejected_secret_is_not_quoted():
    with pytest.raises(InvalidUpdateError, match="pin: String should have at most") as raised:
        wired(">a", Model).compile().invoke({"name": "n", "pin": PIN * 9})
    assert PIN[:8] not in "".join(traceback.format_exception(raised.value))


def test_an_optional_secret_is_kept_from_sent_tasks_and_bare_streams_and_keeps_its_retries():
    class State(TypedDict):
        pin: Annotated[str, Secret] | None
        name: str

    seen, trouble = [], [ConnectionError(111, f"refused {PIN}")]

    def flaky(state):
        if trouble:
            raise trouble.pop()
        return {"pin": "12"}

    options = {"reads": ["pin"], "retry_policy": RetryPolicy(initial_interval=0)}
    graph = wired(">a", State, a=(flaky, options), w=seen.append)
    app = graph.add_conditional_edges("a", lambda s: Send("w", s)).compile()
    chunks = app.stream({"pin": PIN, "name": "n"}, output_keys="pin", stream_mode="values")
    assert (list(chunks), seen) == (["***", "***"], [{"name": "n"}])


def test_langchains_events_hide_a_secret_input():
    class Vault(TypedDict):
        card: Annotated[str, Secret]
        remark: str

    graph = StateGraph(Vault).add_node("a", lambda s: None).set_entry_point("a").compile()

    async def collect():
        given = {"card": "VISA-WXYZ", "remark": "use VISA-WXYZ"}
        return [event async for event in graph.astream_events(given, version="v2")]

    events = asyncio.run(collect())
    assert events[0]["data"]["input"] == {"card": "***", "remark": "use ***"}
    assert "VISA" not in repr(events)


class Open(TypedDict):
    name: str
    pin: str


@pytest.mark.parametrize("way", ["node", "called", "deep", "unsaved"])
def test_a_field_that_only_a_subgraph_marks_is_hidden_above_it_too(reopen, tmp_path, way):
    pays = (lambda s: {"pin": s["pin"]}, {"reads": ["pin"], "undo": lambda s: None})
    inner = wired(">i", Plain, i=pays).compile(False if way == "unsaved" else None)
    node = {
        "called": lambda state: inner.invoke(state),
        "deep": wired(">m", Open, m=inner).compile(),
    }.get(way, inner)

    def fails(state):
        raise ValueError(f"{state['pin']} was declined")

    app = wired(">a a>b", Open, a=node, b=fails).compile(reopen())
    given, config, events = {"name": "n", "pin": PIN}, {"configurable": {"thread_id": "t"}}, []

    async def collect():
        async for event in app.astream_events(given, config, version="v2", stream_mode=MODES):
            events.append(event)

    with pytest.raises(ValueError) as raised:
        asyncio.run(collect())
    app.update_state("t", {"pin": PIN + "9"})
    with sqlite3.connect(tmp_path / "s.db") as connection:
        view = connection.execute("SELECT * FROM stepwell_checkpoints").fetchall()
    for seen in (events, raised.value, view, app.get_audit_trail("t")):
        assert "***" in repr(seen) and PIN not in repr(seen)


class Loose(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(
    "holder",
    [
        {PIN: 1},
        frozenset([PIN]),
        collections.deque([PIN]),
        collections.namedtuple("Pair", "pin")(PIN),
        PIN.encode(),
        int(PIN),
        Loose(note=PIN),
        ValueError(PIN),
    ],
    ids=lambda holder: type(holder).__name__,
)
def test_a_secrets_text_is_found_in_any_value(holder):
    app = wired(">a", Plain, a=lambda state, writer: writer(holder)).compile()
    [shown] = app.stream({"pin": PIN}, stream_mode="custom")
    assert "***" in repr(shown) and PIN not in repr(shown)


def test_a_command_to_the_parent_is_held_to_the_contract(call):
    def app(writes):
        node = lambda state: Command(graph=Command.PARENT, update={"x": 5})  # noqa: E731
        return wired(">a", a=wired(">i", i=(node, {"writes": writes})).compile()).compile()

    assert call(app(["x"]), "invoke", {})["x"] == 5
    with pytest.raises(InvalidUpdateError, match="'i' wrote 'x'"):
        call(app(["log"]), "invoke", {})


@pytest.mark.parametrize(
    ("schema", "node", "pin"),
    [
        (Model, lambda s: Model(name="m"), PIN),
        (Model, lambda s: Model(name="m", pin=""), ""),
        (Data, lambda s: dataclasses.replace(s, name="m"), PIN),
        (Data, lambda s: Command(update=Data("m")), PIN),
        (Data, lambda s: Data("m", pin="0000"), "0000"),
    ],
)
def test_a_new_instance_does_not_reset_the_fields_that_its_node_was_not_given(schema, node, pin):
    app = wired(">a", schema, a=(node, {"reads": ["name"]})).compile()
    assert app.invoke({"name": "n", "score": 7, "pin": PIN}) == {
        "name": "m",
        "score": 7,
        "pin": pin,
    }


def test_a_long_secret_is_not_quoted_in_part():
    app = wired(">a", Plain, a=(lambda s: s["pin"], {"reads": ["pin"]})).compile()
    with pytest.raises(InvalidUpdateError, match=r"Expected dict, got str\."):
        app.invoke({"pin": PIN * 20})


def test_a_migration_that_fails_does_not_quote_a_renamed_secret(reopen):
    class Renamed(TypedDict):
        code: Annotated[int, Secret]

    wired(">a", Plain, a=lambda s: None).compile(reopen()).invoke({"pin": f"x{PIN}"}, "t")
    migrations = {1: lambda values: {"code": int(values["pin"])}}
    app = wired(">a", Renamed, a=lambda s: None).compile(reopen(), version=2, migrations=migrations)
    with pytest.raises(ValueError, match="invalid literal") as raised:
        app.invoke({}, "t")
    assert PIN not in "".join(traceback.format_exception(raised.value))


def test_an_exception_in_the_state_does_not_carry_a_secret_into_a_stream():
    class Case(TypedDict):
        token: Annotated[str, Secret]
        error: object

    def opens(state):
        return {"error": FileNotFoundError(2, "No such file", state["token"])}

    app = wired(">a", Case, a=(opens, {"reads": ["token"]})).compile(InMemorySaver())
    assert list(app.stream({"token": "hunter2"}, "t")) == [{"a": {"error": "***"}}]
