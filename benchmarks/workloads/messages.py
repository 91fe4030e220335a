"""Chats and agents."""

from benchmarks.sample import workload
from benchmarks.workloads.shapes import (
    START,
    WITH_DELTA,
    chat_schema,
    chatbot,
    converse,
    history,
    increment,
    repeat,
    single,
    text,
    thread,
    tool_loop,
)

AGENTS = "in turn", "at once", "nodes", "sends"


@workload(20, "turns", peers=WITH_DELTA, waits=True)
def chat(run, n):
    """A conversation from its start, on SQLite."""
    app = chatbot(run, run.saver("sqlite"))
    with run.timing(n, "turn"):
        messages = converse(app, n)
    assert len(messages) == 2 * n


@workload(500, "messages", peers=WITH_DELTA, waits=True)
def long_chat(run, n):
    """Five more turns on a long conversation, on SQLite."""
    app = chatbot(run, run.saver("sqlite"))
    app.invoke({"messages": history(n)}, thread(), durability="sync")
    with run.timing(5, "turn"):
        messages = converse(app, 5)
    assert len(messages) == n + 11


@workload(300, "messages", peers=WITH_DELTA)
def revise_history(run, n):
    """Steps that edit a message in the middle, remove one there, or slide a window along."""
    from langchain_core.messages import AIMessage, RemoveMessage

    def edit(messages, step):
        return [AIMessage(f"edit {step}", id=messages[len(messages) // 2].id)]

    def remove(messages, step):
        return [RemoveMessage(messages[len(messages) // 2].id)]

    def window(messages, step):
        oldest = messages[0].id
        return [RemoveMessage(oldest), AIMessage(text(step), id=f"for {oldest}")]

    def revise(change):
        def node(state):
            return {**increment(state), "messages": change(state["messages"], state["n"])}

        app = repeat(run, chat_schema(run), node, steps).compile(run.saver())
        app.invoke({"messages": history(n + 1), "n": steps - 1}, thread())
        with run.timing(steps, "step", change.__name__):
            return app.invoke({"n": 0}, thread())["messages"]

    steps = min(n - 1, 15)
    assert revise(edit)[(n + 1) // 2].content == f"edit {steps - 1}"
    assert len(revise(remove)) == n - steps
    slid = revise(window)
    assert len(slid) == n + 1 and (slid[0].id, slid[-1].id) == (f"m{steps + 1}", f"for m{steps}")


@workload(300, "messages")
def agents_on_chat(run, n):
    """Three agents read a long chat: subgraphs in turn or at once, parallel nodes, or `Send`s."""
    from langchain_core.messages import AIMessage

    def agent(state):
        return {"messages": [AIMessage(state["messages"][-1].content[:10])]}

    schema, names, send = chat_schema(run), "abc", run.use("types").Send
    inner = single(run, schema, agent).compile()
    graphs = {part: run.use("graph").StateGraph(schema) for part in AGENTS}
    graphs["in turn"].add_sequence([(name, inner) for name in names]).add_edge(START, "a")
    for name in names:
        graphs["at once"].add_node(name, inner).add_edge(START, name)
        graphs["nodes"].add_node(name, agent).add_edge(START, name)
    graphs["sends"].add_node(agent).add_conditional_edges(
        START, lambda state: [send("agent", state) for _ in names]
    )
    for part, graph in graphs.items():
        app = graph.compile(run.saver())
        app.invoke({"messages": history(n)}, thread())
        with run.timing(3, "turn", part):
            messages = converse(app, 3)
        assert len(messages) == n + 15


@workload(300, "messages")
def retried_on_chat(run, n):
    """Calls, with no saver, of a node that has a retry policy and reads a long chat."""

    def node(state):
        return {"messages": [("ai", state["messages"][-1].content[:10])]}

    builder = run.use("graph").StateGraph(chat_schema(run)).add_edge(START, "node")
    app = builder.add_node(node, retry_policy=run.use("types").RetryPolicy()).compile()
    given = {"messages": history(n)}
    with run.timing(5, "call"):
        results = [app.invoke(given) for _ in range(5)]
    assert len(results[-1]["messages"]) == n + 1


def use_tools(run, app, calls):
    with run.timing(calls, "tool call"):
        messages = app.invoke({"messages": [("user", "Check the stock.")]}, thread())["messages"]
    answers = [message.content for message in messages if message.type == "tool"]
    assert answers == [f"{item} left" for item in range(calls)]


@workload(20, "tool calls", peers=WITH_DELTA)
def tool_agent(run, n):
    """A node that asks for one tool call at a time, and `ToolNode`."""
    use_tools(run, tool_loop(run, n, 1).compile(run.saver()), n)


@workload(30, "tool calls")
def parallel_tools(run, n):
    """One message with many tool calls."""
    use_tools(run, tool_loop(run, 1, n).compile(run.saver()), n)


@workload(15, "tool calls")
def react_agent(run, n):
    """`create_react_agent` with a LangChain chat model."""
    from benchmarks.workloads.scripted import ScriptedModel, stock

    create = run.use("prebuilt").create_react_agent
    use_tools(run, create(ScriptedModel(length=n), [stock], checkpointer=run.saver()), n)
