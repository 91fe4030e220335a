"""A graph among LangChain's runnables, callbacks and streams, beside LangGraph."""

import asyncio
import operator
import subprocess
import sys
import uuid
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepwell.graph import StateGraph
from tests.graph.both import same_on_both
from tests.graph.scripted import Scripted, collect, invoke, plain, stream

MODEL = Scripted()
HELLO = {"messages": [HumanMessage("hi", id="1")]}


class Count(TypedDict):
    """A number."""

    n: int


class Log(TypedDict):
    log: Annotated[list, operator.add]


@tool
def double(n: int):
    """Double it."""
    return 2 * n


def one(lib, node, state=Count, name="node", **options):
    return lib.StateGraph(state).add_node(name, node, **options).add_edge(lib.START, name).compile()


def plus_one(lib):
    return one(lib, lambda state: {"n": state["n"] + 1})


COMPOSED = {
    "graph | function": lambda graph: graph | (lambda state: state["n"]),
    "function | graph": lambda graph: (lambda state: {"n": 10 * state["n"]}) | graph,
    "runnable | graph | graph": lambda graph: RunnablePassthrough() | graph | graph,
    "dict | graph": lambda graph: {"n": lambda state: 5} | graph,
    "graph | dict": lambda graph: graph | {"a": graph, "b": RunnablePassthrough()},
    "pipe": lambda graph: graph.pipe(graph),
    "pick": lambda graph: graph.pick("n"),
    "bind": lambda graph: graph.bind(stream_mode="updates"),
    "fallback of another": lambda graph: RunnableLambda(lambda _: 1 / 0).with_fallbacks([graph]),
}


@pytest.mark.parametrize("compose", COMPOSED.values(), ids=COMPOSED)
def test_composition(compose, is_async):
    assert same_on_both(lambda lib: invoke(compose(plus_one(lib)), is_async, {"n": 1}))


def test_streaming_through_a_sequence(is_async):
    def program(lib):
        return stream(RunnablePassthrough() | plus_one(lib), is_async, {"n": 1})

    assert same_on_both(program) == [{"node": {"n": 2}}]


def test_batches():
    def program(lib):
        graph, given = one(lib, lambda state: {"n": 6 // state["n"]}), [{"n": n} for n in (2, 0, 3)]
        assert isinstance(graph, Runnable)
        return plain(
            [
                graph.batch(given, return_exceptions=True),
                asyncio.run(graph.abatch(given, {"max_concurrency": 2}, return_exceptions=True)),
                sorted(graph.batch_as_completed(given[::2]), key=lambda pair: pair[0]),
                graph.map().invoke(given[::2]),
            ]
        )

    assert same_on_both(program)[0] == [{"n": 3}, "ZeroDivisionError", {"n": 2}]


def test_retries_and_fallbacks(is_async):
    def program(lib):
        faults = [ValueError()] * 3

        def flaky(state):
            if faults:
                raise faults.pop()
            return {"n": -1}

        graph = one(lib, flaky)
        patient = graph.with_retry(stop_after_attempt=3, wait_exponential_jitter=False)
        runnables = graph.with_fallbacks([plus_one(lib)]), patient
        return [invoke(runnable, is_async, {"n": 1}) for runnable in runnables]

    assert same_on_both(program) == [{"n": 2}, {"n": -1}]


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
def test_as_tool(is_async):
    class Model(BaseModel):
        n: int

    def program(lib):
        graphs = plus_one(lib), one(lib, lambda state: {"n": state.n + 1}, Model)
        tools = [graph.as_tool(name="add", description="Add one.") for graph in graphs]
        return [(made.args, invoke(made, is_async, {"n": 1})) for made in tools]

    assert [result for _, result in same_on_both(program)] == [{"n": 2}] * 2


def test_with_config(is_async):
    def look(state, config):
        return {"log": [config["tags"], config["metadata"]["team"], config["configurable"]["k"]]}

    def program(lib):
        graph = one(lib, look, Log).with_config(tags=["a"], metadata={"team": "风控"})
        graph = graph.with_config({"configurable": {"k": 1}})
        return invoke(graph, is_async, {}, {"tags": ["b"], "configurable": {"k": 2}})

    assert same_on_both(program) == {"log": [["a", "b"], "风控", 2]}


def chat(lib):
    """A model, a router, a tool and a subgraph."""

    def talk(state):
        return {"messages": [MODEL.invoke(state["messages"])]}

    def work(state):
        return {"messages": [AIMessage(str(double.invoke({"n": 2})))]}

    def route(state):
        return "inner"

    builder = lib.StateGraph(lib.MessagesState).add_node(talk, metadata={"own": 1})
    builder.add_node("inner", one(lib, work, lib.MessagesState, "work"))
    return builder.add_edge(lib.START, "talk").add_conditional_edges("talk", route).compile()


def async_chat(lib):
    async def talk(state):
        await double.ainvoke({"n": 1})
        await MODEL.with_config(tags=["nostream"]).ainvoke("hidden")
        return {"messages": [await MODEL.with_config(tags=["said"]).ainvoke(state["messages"])]}

    return one(lib, talk, lib.MessagesState)


def called_subgraph(lib):
    inner = chat(lib)
    return one(lib, lambda state: inner.invoke(state), lib.MessagesState)


def runnable_nodes(lib):
    prompt = ChatPromptTemplate.from_messages([("placeholder", "{messages}")])
    chain = prompt | MODEL | StrOutputParser() | (lambda text: {"messages": [AIMessage(text)]})
    builder = lib.StateGraph(lib.MessagesState).add_node("chain", chain)
    builder.add_node("lambda", RunnableLambda(lambda state: {"messages": []}, name="named"))
    builder.add_node("parallel", {"messages": RunnableLambda(lambda state: [], name="none")})
    builder.add_edge(lib.START, "chain").add_edge("chain", "lambda")
    return builder.add_edge("lambda", "parallel").compile(name="chains")


def functional(lib):
    @lib.task
    def ask(messages):
        double.invoke({"n": 1})
        return MODEL.invoke(messages)

    @lib.entrypoint()
    def flow(given):
        return ask(given["messages"]).result().content

    return flow


def async_functional(lib):
    @lib.task
    async def ask(messages):
        return await MODEL.ainvoke(messages)

    async def node(state):
        return {"messages": [await ask(state["messages"])]}

    return one(lib, node, lib.MessagesState)


def routed_start(lib):
    def choose(state):
        return lib.Send("node", state)

    def node(state):
        return lib.Command(update={"messages": [AIMessage("sent")]})

    builder = lib.StateGraph(lib.MessagesState).add_node(node)
    return builder.add_conditional_edges(lib.START, choose).compile()


def paused(lib):
    builder = lib.StateGraph(lib.MessagesState).add_node("ask", lambda state: lib.interrupt("?"))
    graph = builder.add_edge(lib.START, "ask").compile(lib.InMemorySaver())
    return graph.with_config(configurable={"thread_id": "t"})


def failing_tool(lib):
    @tool
    def broken():
        """Fail."""
        raise ValueError("no")

    return one(
        lib, lambda state: broken.invoke({}), lib.MessagesState, error_handler=lambda state: {}
    )


SYNC = [chat, called_subgraph, runnable_nodes, functional, routed_start, paused]
ASYNC = [*SYNC, async_chat, async_functional]
RUNS = [pytest.param(build, False, id=build.__name__) for build in SYNC]
RUNS += [pytest.param(build, True, id=f"{build.__name__}-async") for build in ASYNC]
CONFIG = {
    "tags": ["top"],
    "metadata": {"team": "风控"},
    "configurable": {"model": "m", "user": "u"},
}

SEQUENCE = "RunnableSequence"
"""A chain that is a node keeps its own span, where LangGraph merges it with the node's."""


class Tree(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.paths, self.seen, self.sequences = {None: ()}, [], set()

    def start(self, serialized, given, *, run_id, parent_run_id, tags, metadata, **call):
        name = call.get("name") or serialized["name"]
        self.paths[run_id] = self.paths[parent_run_id]
        if name == SEQUENCE:
            self.sequences.add(run_id)
            return
        self.paths[run_id] += (name,)
        tags = sorted(tag for tag in tags if not tag.startswith("seq:step:"))
        self.seen.append(plain([self.paths[run_id], tags, metadata, given]))

    def end(self, output, *, run_id, **call):
        if run_id not in self.sequences:
            self.seen.append(plain([self.paths[run_id], "end", output]))

    on_chain_start = on_chat_model_start = on_tool_start = start
    on_chain_end = on_chain_error = on_tool_end = on_tool_error = end


@pytest.mark.parametrize(("build", "is_async"), RUNS)
def test_callbacks_have_the_same_parents_tags_and_metadata(build, is_async):
    def program(lib):
        tree = Tree()
        invoke(build(lib), is_async, HELLO, {**CONFIG, "callbacks": [tree]})
        return tree.seen

    assert len(same_on_both(program)) >= 4


def test_the_run_name_and_id_belong_to_the_graph_alone(is_async):
    def program(lib):
        tree, run_id = Tree(), uuid.uuid4()
        config = {"callbacks": [tree], "run_name": "mine", "run_id": run_id}
        invoke(plus_one(lib), is_async, {"n": 1}, config)
        return tree.paths[run_id], list(tree.paths.values())

    assert same_on_both(program)[0] == ("mine",)


def test_astream_events_of_a_model_in_a_chain():
    def program(lib):
        events = collect(runnable_nodes(lib).astream_events(HELLO, include_types=["chat_model"]))
        return [plain([event["event"], event["data"].get("chunk")]) for event in events]

    assert ["on_chat_model_stream", "AIMessageChunk(你好)"] in same_on_both(program)


@pytest.mark.parametrize("build", [build for build in ASYNC if build is not runnable_nodes])
def test_astream_events(build):
    def program(lib):
        events = collect(build(lib).astream_events(HELLO, CONFIG, version="v2"))
        seen = [plain([e["event"], len(e["parent_ids"]), e["name"], e["data"]]) for e in events]
        assert seen[-1][:2] == ["on_chain_end", 0]
        # The graph's chunks race with the events of nodes that are still running.
        return sorted(seen, key=lambda event: event[:2] == ["on_chain_stream", 0])

    same_on_both(program)


def test_a_nodes_start_is_heard_before_it_can_block_the_loop():
    heard = []

    async def work(state):
        assert heard.count(("on_chain_start", "work")) == state["n"] + 1
        assert heard.count(("on_chain_end", "work")) == state["n"]
        return {"n": state["n"] + 1}

    async def listen():
        async for event in builder.compile().astream_events({"n": 0}):
            heard.append((event["event"], event["name"]))

    builder = StateGraph(Count).add_node(work).set_entry_point("work")
    builder.add_conditional_edges("work", lambda state: "work" if state["n"] < 3 else "__end__")
    asyncio.run(listen())
    assert heard.count(("on_chain_end", "work")) == 3


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize(("build", "is_async"), RUNS)
def test_messages_and_tools_streams(build, is_async, subgraphs):
    def program(lib):
        options = {"stream_mode": ["messages", "tools", "updates"], "subgraphs": subgraphs}
        return plain(stream(build(lib), is_async, HELLO, CONFIG, **options))

    assert same_on_both(program)


def test_a_tool_error_is_streamed(is_async):
    chunks = same_on_both(
        lambda lib: plain(stream(failing_tool(lib), is_async, HELLO, stream_mode="tools"))
    )
    assert chunks[-1] == {"event": "tool-error", "tool_call_id": "ID", "message": "no"}


def test_a_graph_compiled_before_langchain_is_loaded_joins_a_chain():
    code = """
import sys
from stepwell.graph import START, StateGraph
graph = StateGraph(dict).add_node("a", lambda s: {"n": s["n"] + 1}).add_edge(START, "a").compile()
assert graph.invoke({"n": 0}) == {"n": 1} and "langchain_core" not in sys.modules
from langchain_core.runnables import RunnablePassthrough
assert (RunnablePassthrough() | graph).invoke({"n": 1}) == {"n": 2}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
