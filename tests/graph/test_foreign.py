"""Graphs and nodes that LangGraph made, as nodes of a Stepwell graph."""

import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.prebuilt import InjectedStore, ToolNode, ToolRuntime
from langgraph.store.base import BaseStore
from pydantic import ValidationError
from typing_extensions import TypedDict

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.controls import Secret
from stepwell.prebuilt import ToolNode as OurToolNode
from stepwell.types import Command
from tests.graph.both import OURS, THEIRS, same_on_both
from tests.graph.scripted import Scripted, invoke, plain, stream

THREAD = {"configurable": {"thread_id": "t"}}
HELLO = {"messages": [("user", "你好")]}
APPROVE = {"decisions": [{"type": "approve"}]}


class Tally(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]


class WithPrivate(Tally, total=False):
    private: str


@dataclass
class Bank:
    name: str


def around(lib, node, state=None, saver=True, **options):
    builder = lib.StateGraph(state or lib.MessagesState).add_node("guest", node)
    saver = lib.InMemorySaver() if saver is True else saver
    return builder.add_edge(lib.START, "guest").compile(saver, **options)


def chain(*nodes, lib=THEIRS, **options):
    builder = lib.StateGraph(WithPrivate).add_sequence(nodes)
    return builder.add_edge(lib.START, nodes[0].__name__).compile(**options)


def step(name, ran, act=lambda: None):
    def node(state):
        got = act()
        ran.append(name)
        return {"log": [name if got is None else got], "total": 1, "private": name}

    node.__name__ = name
    return node


@tool
def look_up(account: str, runtime: ToolRuntime[Bank], store: Annotated[BaseStore, InjectedStore()]):
    """Read a balance."""
    runtime.stream_writer({"reading": account})
    return f"{runtime.context.name}: {store.get(('accounts',), account).value['balance']}"


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["values", "updates", "messages", "custom", "tools"])
@pytest.mark.parametrize("kind", ["agent", "tool node"])
def test_context_store_and_streams(kind, mode, subgraphs, is_async):
    call = {"name": "look_up", "args": {"account": "a"}, "id": "1"}

    def program(lib):
        store = lib.InMemoryStore()
        store.put(("accounts",), "a", {"balance": 7})
        node, given = ToolNode([look_up]), {"messages": [AIMessage("", tool_calls=[call])]}
        if kind == "agent":
            model = Scripted(replies=[[("look_up", call["args"])], "余额 is 7"])
            node, given = create_agent(model, [look_up]), HELLO
        graph = around(lib, node, store=store)
        options = {"context": Bank("工行"), "stream_mode": [mode], "subgraphs": subgraphs}
        chunks = stream(graph, is_async, given, THREAD, **options)
        if mode == "messages":
            keys = ("langgraph_node", "langgraph_checkpoint_ns", "langgraph_step")
            chunks = [(*at, m, [about[key] for key in keys]) for *at, (m, about) in chunks]
        return plain(chunks), plain(graph.get_state(THREAD).values)

    assert "ToolMessage(工行: 7)" in same_on_both(program)[1]["messages"]


@pytest.mark.parametrize("saver", [None, True])
def test_shared_fields_count_once_and_private_ones_stay_behind(saver, is_async):
    builder = OURS.StateGraph(Tally).add_node("guest", chain(step("a", []), step("b", [])))
    builder.add_node("sibling", lambda state: {"log": ["sibling"], "total": 10})
    builder.add_edge(OURS.START, "guest").add_edge(OURS.START, "sibling")
    graph = builder.compile(saver and OURS.InMemorySaver())
    result = invoke(graph, is_async, {"log": ["given"], "total": 100}, THREAD)
    assert result == {"log": ["given", "a", "b", "sibling"], "total": 112}


def test_a_command_to_the_parent(is_async):
    def hand_over(state):
        return THEIRS.Command(graph=THEIRS.Command.PARENT, goto="desk", update={"log": ["over"]})

    def program(lib):
        builder = lib.StateGraph(Tally).add_node("guest", chain(hand_over))
        builder.add_node("desk", lambda state: {"log": ["desk"]}).add_edge(lib.START, "guest")
        return invoke(builder.compile(), is_async, {"log": ["given"]})

    assert same_on_both(program)["log"] == ["given", "over", "desk"]


@pytest.mark.parametrize("asker", [OURS, THEIRS], ids=["stepwell", "langgraph"])
def test_pauses_do_not_repeat_finished_steps(asker, is_async):
    ran = []
    twice = step("c", ran, lambda: [asker.interrupt("second"), asker.interrupt("third")])
    guest = chain(step("a", ran), step("b", ran, lambda: asker.interrupt("first")), twice)
    graph = around(OURS, guest, Tally)
    result = invoke(graph, is_async, {"log": ["given"], "total": 100}, THREAD)
    for question, answer in (("first", (1, 2)), ("second", None), ("third", {})):
        [asked] = graph.get_state(THREAD).interrupts
        assert result["__interrupt__"] == [asked] and asked.value == question
        result = invoke(graph, is_async, Command(resume=answer), THREAD)
    assert result == {"log": ["given", "a", (1, 2), [None, {}]], "total": 103}
    assert ran == ["a", "b", "c"]


def fan(ran, schema=None):
    builder = THEIRS.StateGraph(WithPrivate)

    def one(name):
        answer = name if name == "free" else THEIRS.interrupt(name, response_schema=schema)
        ran.append(name)
        return {"log": [answer], "total": 1}

    builder.add_node(one).add_conditional_edges(
        THEIRS.START, lambda state: [THEIRS.Send("one", name) for name in ("free", "x", "y")]
    )
    return around(OURS, builder.compile(), Tally)


def test_parallel_questions_each_get_their_answer(is_async):
    graph = fan(ran := [])
    asked = invoke(graph, is_async, {"total": 100}, THREAD)["__interrupt__"]
    ids = {question.value: question.id for question in asked}
    [left] = invoke(graph, is_async, Command(resume={ids["y"]: "Y"}), THREAD)["__interrupt__"]
    assert left.id == ids["x"]
    result = invoke(graph, is_async, Command(resume={ids["x"]: "X"}), THREAD)
    assert (sorted(result["log"]), result["total"]) == (["X", "Y", "free"], 103)
    assert sorted(ran) == ["free", "x", "y"]


def test_an_answer_that_the_schema_refuses_can_be_given_again(is_async):
    graph = fan(ran := [], int)
    asked = invoke(graph, is_async, {"total": 100}, THREAD)["__interrupt__"]
    ids = {question.value: question.id for question in asked}
    with pytest.raises(ValidationError):
        invoke(graph, is_async, Command(resume={ids["x"]: 1, ids["y"]: "many"}), THREAD)
    still = {question.id for question in graph.get_state(THREAD).interrupts}
    assert ids["y"] in still
    result = invoke(graph, is_async, Command(resume=dict.fromkeys(still, 2)), THREAD)
    assert result["total"] == 103 and sorted(ran) == ["free", "x", "y"]


def test_a_failure_and_a_breakpoint_keep_finished_steps(is_async):
    ran, faults = [], [ConnectionError("down")]

    def flaky():
        if faults:
            raise faults.pop()

    guest = chain(step("a", ran), step("b", ran, flaky), step("c", ran), interrupt_before=["c"])
    graph = around(OURS, guest, Tally)
    with pytest.raises(ConnectionError):
        invoke(graph, is_async, {"total": 100}, THREAD)
    invoke(graph, is_async, None, THREAD)
    assert (ran, graph.get_state(THREAD).next) == (["a", "b"], ("guest",))
    assert invoke(graph, is_async, None, THREAD) == {"log": ["a", "b", "c"], "total": 103}
    assert ran == ["a", "b", "c"]


def test_a_stepwell_graph_inside_it_can_pause(is_async):
    ran = []
    asks = step("asks", ran, lambda: OURS.interrupt("?"))
    inner = chain(step("inner", ran), asks, lib=OURS)
    steps = [step(name, ran, lambda: inner.invoke({})["log"][-1]) for name in "ab"]
    graph = around(OURS, chain(*steps), Tally)
    invoke(graph, is_async, {"log": []}, THREAD)
    assert "__interrupt__" in invoke(graph, is_async, Command(resume="A"), THREAD)
    assert invoke(graph, is_async, Command(resume="B"), THREAD)["log"] == ["A", "B"]
    assert ran == ["inner", "asks", "a", "inner", "asks", "b"]


def test_a_tool_node_pauses_and_writes_with_stepwells_functions(is_async):
    @tool
    def confirm():
        """Ask."""
        OURS.get_stream_writer()("asking")
        return OURS.interrupt("sure?")

    graph = around(OURS, ToolNode([confirm]))
    given = {"messages": [AIMessage("", tool_calls=[{"name": "confirm", "args": {}, "id": "1"}])]}
    assert stream(graph, is_async, given, THREAD, stream_mode="custom") == ["asking"]
    assert invoke(graph, is_async, Command(resume="是"), THREAD)["messages"][-1].content == "是"


def teller(folder):
    @tool
    def pay(amount: int):
        """Pay."""
        with (Path(folder) / "paid").open("a") as paid:
            paid.write(f"{amount} ")
        return "paid"

    model = Scripted(replies=[[("pay", {"amount": 1})], [("pay", {"amount": 2})], "done"])
    agent = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    return around(OURS, agent, saver=SqliteSaver.from_conn_string(f"{folder}/threads.db"))


def test_human_in_the_loop_across_processes(tmp_path):
    graph = teller(tmp_path)
    [asked] = graph.invoke(HELLO, THREAD)["__interrupt__"]
    assert asked.value["action_requests"][0]["args"] == {"amount": 1}
    with pytest.raises(ValueError, match="decision"):
        graph.invoke(Command(resume={"decisions": [{"type": "aprove"}]}), THREAD)
    assert graph.get_state(THREAD).interrupts == (asked,)
    graph.invoke(Command(resume=APPROVE), THREAD)
    code = (
        "import sys; from tests.graph.test_foreign import *; "
        "teller(sys.argv[1]).invoke(Command(resume=APPROVE), THREAD)"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path], check=True, cwd=Path(__file__).parents[2]
    )
    assert (tmp_path / "paid").read_text() == "1 2 "
    messages = graph.get_state(THREAD).values["messages"]
    assert [message.content for message in messages] == ["你好", "", "paid", "", "paid", "done"]


def test_a_pause_without_a_saver_is_reported():
    graph = around(OURS, chain(step("a", [], lambda: THEIRS.interrupt("?"))), Tally, saver=None)
    assert graph.invoke({"log": []})["__interrupt__"][0].value == "?"


def test_what_cannot_work_is_an_error():
    with pytest.raises(ValueError, match="checkpointer=True"):
        around(OURS, chain(step("a", []), checkpointer=True))

    @tool
    def leave():
        """Return a command of the wrong library."""
        return Command(update={"messages": []})

    agent = create_agent(Scripted(replies=[[("leave", {})], "done"]), [leave])
    with pytest.raises(TypeError, match="Command"):
        around(OURS, agent).invoke(HELLO, THREAD)


def test_an_agent_called_from_a_function(is_async):
    agent = create_agent(Scripted())

    def program(lib):
        graph = around(lib, lambda state: agent.invoke(state))
        chunks = stream(graph, is_async, HELLO, THREAD, stream_mode="messages", subgraphs=True)
        return plain([(ns, message) for ns, (message, _) in chunks])

    assert same_on_both(program)[0] == [["guest:ID"], "AIMessageChunk(你好)"]


def callers(agent):
    async def awaits(state):
        return {"messages": (await agent.ainvoke(state))["messages"]}

    @tool
    def delegate():
        """Hand over."""
        return agent.invoke(HELLO)["messages"][-1].content

    def in_a_thread(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(agent.invoke, state, config).result()

    call = AIMessage("", tool_calls=[{"name": "delegate", "args": {}, "id": "1"}])
    return {
        "function": lambda state: {"messages": agent.invoke(state)["messages"]},
        "stream": lambda state: list(agent.stream(state)) and None,
        "async": awaits,
        "thread": in_a_thread,
        "chain": agent | (lambda state: {"messages": state["messages"]}),
        "subgraph": around(OURS, lambda state: agent.invoke(state) and None, saver=None),
        "tool": lambda state: OurToolNode([delegate]).invoke({"messages": [call]}),
    }


@pytest.mark.parametrize("way", callers(create_agent(Scripted())))
@pytest.mark.parametrize("callbacks", [None, [BaseCallbackHandler()]])
def test_a_pause_that_the_thread_could_not_resume_is_an_error(way, callbacks, is_async):
    model = Scripted(replies=[[("look_up", {"account": "a"})], "done"])
    agent = create_agent(model, [look_up], middleware=[HumanInTheLoopMiddleware({"look_up": True})])
    graph = around(OURS, callers(agent)[way])
    with pytest.raises(RuntimeError, match=r"paused inside a function.*add_node"):
        invoke(graph, is_async or way == "async", HELLO, {**THREAD, "callbacks": callbacks})
    assert (graph.get_status(THREAD), graph.get_state(THREAD).next) == ("failed", ("guest",))


def test_a_function_may_resume_a_separate_run_itself(is_async):
    asks = step("a", [], lambda: THEIRS.interrupt("?"))
    guest = chain(asks, checkpointer=THEIRS.InMemorySaver())
    own = {"configurable": {"thread_id": "own"}, "tags": ["separate_run"]}

    def node(state):
        assert "__interrupt__" in guest.invoke({}, own)
        return {"log": guest.invoke(THEIRS.Command(resume="yes"), own)["log"]}

    assert invoke(around(OURS, node, Tally), is_async, {}, THREAD)["log"] == ["yes"]


def test_its_streams_hide_the_threads_secrets(is_async):
    class Vault(Tally, total=False):
        private: Annotated[str, Secret]

    guest = chain(step("4222-2222", [], lambda: "ok"), step("b", [], lambda: "to VISA-WXYZ"))
    builder = OURS.StateGraph(Vault).add_node("guest", guest, reads=["private"])
    graph, modes = builder.set_entry_point("guest").compile(), ["values", "updates", "tasks"]
    given = {"private": "VISA-WXYZ"}
    shown = repr(stream(graph, is_async, given, stream_mode=modes, subgraphs=True))
    assert "to ***" in shown and "VISA" not in shown and "'private': 'V" not in shown


def test_a_function_can_call_it_through_a_graph_of_one_node(is_async):
    ran = []
    guest = chain(step("a", ran), step("b", ran, lambda: THEIRS.interrupt("?")))
    inner = around(OURS, guest, Tally, saver=None)
    graph = around(OURS, lambda state: inner.invoke(state), Tally)
    invoke(graph, is_async, {"log": ["given"], "total": 100}, THREAD)
    result = invoke(graph, is_async, Command(resume="yes"), THREAD)
    assert (result, ran) == ({"log": ["given", "a", "yes"], "total": 102}, ["a", "b"])


def test_a_pause_in_a_subgraph_of_its_own(is_async):
    ran = []
    deep = chain(step("a", ran), step("b", ran, lambda: THEIRS.interrupt("?")))
    graph = around(OURS, around(THEIRS, deep, Tally, saver=None), Tally)
    assert len(invoke(graph, is_async, {"log": []}, THREAD)["__interrupt__"]) == 1
    assert invoke(graph, is_async, Command(resume="yes"), THREAD)["log"] == ["a", "yes"]
    assert ran == ["a", "b"]


def test_its_tasks_stream_and_a_timeout_applies():
    def program(lib):
        builder = lib.StateGraph(Tally).add_node("guest", chain(step("a", [])), timeout=30)
        graph = builder.add_edge(lib.START, "guest").compile()
        chunks = stream(graph, True, {"log": []}, stream_mode="tasks", subgraphs=True)
        return plain([(ns, task["name"], task.get("result")) for ns, task in chunks])

    assert same_on_both(program)[1] == [["guest:ID"], "a", None]
