"""What it costs to watch a run: streams, callbacks and traces."""

import functools

from benchmarks.sample import workload
from benchmarks.workloads.shapes import (
    Count,
    chat_schema,
    counter,
    increment,
    repeat,
    single,
    thread,
    tool_loop,
)


@workload(50, "steps")
def stream(run, n):
    """The loop on InMemorySaver, in each stream mode."""
    writer = run.use("config").get_stream_writer

    def node(state):
        writer()({"at": state["n"]})
        return increment(state)

    expected = {"values": n + 1, "updates": n, "custom": n, "tasks": 2 * n}
    expected |= {"checkpoints": n + 2, "debug": 3 * n + 2}
    app = repeat(run, Count, node, n).compile(run.saver())
    for mode, count in expected.items():
        with run.timing(n, "step", mode):
            chunks = list(app.stream({"n": 0}, thread(mode), stream_mode=mode))
        assert len(chunks) == count


@workload(300, "messages")
def stream_long_chat(run, n):
    """Ten steps that each add a message to a long history, with its values streamed."""
    from benchmarks.workloads.shapes import history

    def node(state):
        return {**increment(state), "messages": [("ai", "Noted.")]}

    app = repeat(run, chat_schema(run), node, 10).compile()
    given = {"messages": history(n), "n": 0}
    with run.timing(10, "step"):
        lengths = [len(c["messages"]) for c in app.stream(given, thread(), stream_mode="values")]
    assert lengths == list(range(n, n + 11))


@workload(300, "tokens")
def tokens(run, n):
    """A LangChain model's tokens, through the stream mode `messages`."""

    from benchmarks.workloads.scripted import ScriptedModel

    model, given = ScriptedModel(length=n), {"messages": [("user", "Speak.")]}

    def speak(state):
        return {"messages": [model.invoke(state["messages"])]}

    async def aspeak(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def listen():
        return [chunk async for chunk, _ in async_app.astream(given, stream_mode="messages")]

    app, async_app = (single(run, chat_schema(run), node).compile() for node in (speak, aspeak))
    with run.timing(n, "token", "sync"):
        chunks = [chunk for chunk, _ in app.stream(given, stream_mode="messages")]
    chunks += run.time_async(listen(), n, "token", "async")
    assert "".join(chunk.content for chunk in chunks) == "字" * 2 * n


@workload(20, "tool calls")
def stream_tools(run, n):
    """An agent's tool calls, through the stream mode `tools`."""
    app = tool_loop(run, n, 1).compile()
    with run.timing(n, "tool call"):
        chunks = list(app.stream({"messages": ["Check the stock."]}, thread(), stream_mode="tools"))
    assert [chunk["event"] for chunk in chunks] == ["tool-started", "tool-finished"] * n


@workload(100, "steps")
def callbacks(run, n):
    """The loop with a LangChain callback handler, and through `astream_events`."""

    from langchain_core.callbacks import BaseCallbackHandler

    started = []

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **details):
            started.append(details["name"])

    async def listen():
        return [event async for event in async_app.astream_events({"n": 0}, thread(), version="v2")]

    app, async_app = counter(run, n).compile(), counter(run, n, is_async=True).compile()
    with run.timing(n, "step", "handler"):
        app.invoke({"n": 0}, thread(callbacks=[Listener()]))
    events = run.time_async(listen(), n, "step", "events")
    ended = [event["name"] for event in events if event["event"] == "on_chain_end"]
    assert started.count("work") == ended.count("work") == n


@functools.cache
def span_exporter():
    """A process can set its provider only once."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@workload(200, "steps")
def opentelemetry(run, n):
    """A span for each node. LangGraph makes none, so its node opens one, the cheapest way."""
    from opentelemetry import trace

    exporter = span_exporter()
    exporter.clear()
    tracer = trace.get_tracer(__name__)

    def traced(state):
        with tracer.start_as_current_span("node work"):
            return increment(state)

    app = repeat(run, Count, increment if run.package == "stepwell" else traced, n).compile()
    with run.timing(n, "step"):
        app.invoke({"n": 0}, thread())
    assert sum(span.name == "node work" for span in exporter.get_finished_spans()) == n
