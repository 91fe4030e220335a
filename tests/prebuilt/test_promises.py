"""Where tools and agents do more than LangGraph's."""

import asyncio
import itertools
import operator
import time
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel, model_validator

from stepwell.checkpoint.sqlite import SqliteSaver
from tests.model_server import ModelServer, Reply
from tests.prebuilt.support import (
    THREAD,
    Scripted,
    asking,
    call,
    contents,
    divide,
    graph_of,
    package,
)

HI = {"messages": [("user", "hi")]}


@pytest.fixture
def p(mode):
    return package("stepwell", mode)


def hosted(p, where, tools, calls, saver):
    """A graph that makes `calls` once, and its input."""
    if where in ("v1", "v2"):
        model = Scripted(script=[calls])
        return p.create_react_agent(model, tools, version=where, checkpointer=saver), HI
    node = p.ToolNode(tools)

    async def awaiting(state):
        return await node.ainvoke(state)

    async def blocking(state):
        return node.invoke(state)

    action = {
        "node": node,
        "inside": lambda state: node.invoke(state),
        "other way": blocking if p.mode == "async" else lambda state: asyncio.run(awaiting(state)),
    }[where]
    return graph_of(p, action, checkpointer=saver), asking(*calls)


@pytest.mark.parametrize("where", ["node", "inside", "other way", "v1", "v2"])
@pytest.mark.parametrize("trouble", ["fails", "pauses"])
def test_a_finished_call_is_not_repeated(p, where, trouble, tmp_path):
    charges, tries = [], itertools.count()

    def charge():
        """Charge."""
        charges.append(1)
        return "charged"

    def ship(item: str):
        """Ship."""
        if trouble == "pauses":
            return p.interrupt(item)
        while not charges:
            time.sleep(0.001)
        if item == "a" and next(tries) == 0:
            raise ConnectionError
        return f"ok {item}"

    calls = [call("charge"), call("ship", "2", item="a"), call("ship", "3", item="b")]
    with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as saver:
        app, given = hosted(p, where, [charge, ship], calls, saver)
        if trouble == "fails":
            with pytest.raises(ConnectionError):
                p.run(app, given, THREAD)
            going_on = None
        else:
            asked = p.run(app, given, THREAD)["__interrupt__"]
            going_on = p.Command(resume={one.id: f"ok {one.value}" for one in asked})
    with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as saver:
        result = p.run(hosted(p, where, [charge, ship], calls, saver)[0], going_on, THREAD)
    assert [m.content for m in result["messages"] if m.type == "tool"] == [
        "charged",
        "ok a",
        "ok b",
    ]
    assert charges == [1]


def test_a_node_that_makes_other_calls_on_its_second_run_gets_their_results(p):
    runs = itertools.count(1)

    def ask():
        """Ask."""
        return p.interrupt("sure?")

    def node(state):
        n = next(runs)
        return p.ToolNode([divide, ask]).invoke([call("divide", a=n), call("ask", f"id{n}")])

    app = graph_of(p, node, checkpointer=p.InMemorySaver())
    p.run(app, {"messages": []}, THREAD)
    assert contents(p.run(app, p.Command(resume="yes"), THREAD)) == ["1.0", "yes"]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("commands", ["stepwell", "langgraph"])
@pytest.mark.parametrize("sends", [False, True])
def test_parallel_commands_to_the_parent_all_arrive(p, version, commands, sends):
    types = package(commands)

    class State(p.MessagesState):
        log: Annotated[list, operator.add]

    def hand(to: str):
        """Hand over."""
        goto = [types.Send(to, {})] if sends else to
        return types.Command(graph=types.Command.PARENT, goto=goto, update={"log": [f"to {to}"]})

    model = Scripted(script=[[call("hand", to="a"), call("hand", "2", to="b")]])
    builder = p.StateGraph(State).add_edge(p.START, "agent")
    builder.add_node("agent", p.create_react_agent(model, [hand], version=version))
    builder.add_node("a", lambda _: {"log": ["a"]}).add_node("b", lambda _: {"log": ["b"]})
    assert p.run(builder.compile(p.InMemorySaver()), HI, THREAD)["log"] == [
        "to a",
        "to b",
        "a",
        "b",
    ]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("count", [1, 2])
def test_edits_to_injected_state_are_stored_and_edits_to_arguments_are_not(p, version, count):
    class State(p.AgentState):
        cart: list

    def add(item: dict, cart: Annotated[list, p.InjectedState("cart")]):
        """Add."""
        cart.append(item["tags"].pop())

    model = Scripted(script=[[call("add", str(n), item={"tags": ["x"]}) for n in range(count)]])
    options = {"state_schema": State, "version": version, "checkpointer": p.InMemorySaver()}
    agent = p.create_react_agent(model, [add], **options)
    result = p.run(agent, {**HI, "cart": []}, THREAD)
    assert result == agent.get_state(THREAD).values
    assert result["cart"] == ["x"] * count
    assert result["messages"][1].tool_calls[0]["args"] == {"item": {"tags": ["x"]}}


def test_an_agents_storage_grows_with_its_chat(tmp_path):
    p = package("stepwell")

    def size(turns):
        model = Scripted(script=[[call("divide", str(n), a=n)] for n in range(turns)])
        with SqliteSaver.from_conn_string(str(path := tmp_path / f"{turns}.db")) as saver:
            agent = p.create_react_agent(model, [divide], checkpointer=saver)
            agent.invoke({"messages": [("user", "长" * 20_000)]}, THREAD)
        return path.stat().st_size

    assert size(40) < size(10) + 30 * 6000


def test_ids_used_again_in_each_turn_are_run_again_after_a_hook(p):
    model = Scripted(script=[[call("divide", a=2)], [call("divide", a=4)]])
    agent = p.create_react_agent(model, [divide], post_model_hook=lambda _: None)
    assert contents(p.run(agent, HI))[2::2] == ["1.0", "2.0"]


def test_fallbacks_also_cover_the_structured_response(p):
    model = Scripted(is_down=True).with_fallbacks([Scripted()])
    agent = p.create_react_agent(model, [divide], response_format={"title": "A"})
    assert p.run(agent, HI)["structured_response"] == {"text": "hi/reply 0"}


def test_a_tool_node_runs_outside_any_graph(p):
    def who(runtime: p.ToolRuntime):
        """Say."""
        runtime.emit_output_delta("unheard")
        return p.Command(update={"messages": [ToolMessage("me", tool_call_id="2")]})

    node = p.ToolNode([divide, who])
    update, command = p.run(node, [call("divide", a=1), call("who", "2")])
    assert (contents(update), contents(command.update)) == (["0.5"], ["me"])
    with pytest.raises(ZeroDivisionError):
        p.run(node, asking(call("divide", a=1), call("divide", "2", a=1, b=0)))


@pytest.mark.parametrize("has_address", [False, True])
def test_a_model_by_name(p, has_address, monkeypatch):
    with ModelServer([Reply(calls=[("divide", {"a": 1})]), "一半"]) as server:
        name, _, address = server.name.partition("@")
        monkeypatch.setenv("COMPATIBLE_BASE_URL", address)
        agent = p.create_react_agent(server.name if has_address else name, [divide])
        assert contents(p.run(agent, HI)) == ["hi", "", "0.5", "一半"]


def test_the_model_is_told_why_its_arguments_as_a_whole_are_wrong(p):
    class Span(BaseModel):
        low: int

        @model_validator(mode="after")
        def check(self):
            raise ValueError("low is above high")

    node = p.ToolNode([tool("span", args_schema=Span, description="Span.")(lambda low: low)])
    assert "low is above high" in contents(p.run(node, [call("span", low=1)]))[0]
