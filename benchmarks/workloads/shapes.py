"""Graphs and data that several workloads share."""

import functools
import random
from typing import Annotated, TypedDict

START, END = "__start__", "__end__"
# LangGraph runs both with its plain reducer and with DeltaChannel, and its better time counts.
WITH_DELTA = ("langgraph", "langgraph+delta")


class Count(TypedDict):
    n: int


def thread(name="main", **more):
    return {"configurable": {"thread_id": name}, "recursion_limit": 10**7, **more}


def awaitable(function):
    async def call(state):
        return function(state)

    return call


def repeat(run, schema, node, steps, is_async=False):
    """A graph that runs `node` until the field `n` reaches `steps`."""

    def again(state):
        return "work" if state["n"] < steps else END

    def again_on_model(state):
        return "work" if state.n < steps else END

    router = again if issubclass(schema, dict) else again_on_model
    wrap = awaitable if is_async else lambda function: function
    builder = run.use("graph").StateGraph(schema).add_node("work", wrap(node))
    return builder.add_edge(START, "work").add_conditional_edges("work", wrap(router))


def increment(state):
    return {"n": state["n"] + 1}


def counter(run, steps, is_async=False):
    return repeat(run, Count, increment, steps, is_async)


def single(run, schema, node):
    return run.use("graph").StateGraph(schema).add_node("work", node).add_edge(START, "work")


@functools.cache
def text(seed, length=400):
    """Mixed English and Chinese, different for each seed."""
    words = "the order was shipped on Monday and a refund is due 客户 申请 贷款 已经 批准 请 核对"
    return " ".join(random.Random(seed).choices(words.split(), k=length // 2))[:length]


def history(length):
    from langchain_core.messages import AIMessage, HumanMessage

    kinds = HumanMessage, AIMessage
    return [kinds[i % 2](f"{i} {text(i % 100)}", id=f"m{i}") for i in range(length)]


def reducing(run, reducer):
    """The reducer, as a DeltaChannel if the contender is the one that uses those."""
    if not run.contender.endswith("+delta"):
        return reducer
    return run.use("channels").DeltaChannel(
        lambda old, writes: functools.reduce(reducer, writes, old)
    )


def chat_schema(run):
    module = run.use("graph.message")
    reducer = module.add_messages
    if run.contender.endswith("+delta"):
        reducer = run.use("channels").DeltaChannel(module._messages_delta_reducer)

    class Chat(TypedDict):
        messages: Annotated[list, reducer]
        n: int

    return Chat


def chatbot(run, saver):
    from langchain_core.messages import AIMessage

    def reply(state):
        return {"messages": [AIMessage(text(len(state["messages"]) % 100))]}

    return single(run, chat_schema(run), reply).compile(saver)


def converse(app, turns):
    for turn in range(turns):
        result = app.invoke({"messages": [("user", text(turn % 100))]}, thread(), durability="sync")
    return result["messages"]


def tool_loop(run, rounds, width):
    from benchmarks.workloads.scripted import next_move, stock

    prebuilt, builder = run.use("prebuilt"), run.use("graph").StateGraph(chat_schema(run))
    builder.add_node("model", lambda s: {"messages": [next_move(s["messages"], rounds, width)]})
    builder.add_node("tools", prebuilt.ToolNode([stock])).add_edge("tools", "model")
    return builder.add_edge(START, "model").add_conditional_edges("model", prebuilt.tools_condition)
