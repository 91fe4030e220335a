import asyncio
import logging
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepwell.controls import Secret
from stepwell.func import task
from stepwell.graph import START, StateGraph
from stepwell.types import Command, RetryPolicy, interrupt

CONFIG = {"configurable": {"thread_id": "t1"}}
QUICKLY = RetryPolicy(max_attempts=3, initial_interval=0, jitter=False, retry_on=Exception)
tracer = trace.get_tracer("user")


@pytest.fixture(scope="module")
def sdk():
    """A process can set its providers only once, so these are put in place and taken away."""
    exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "_TRACER_PROVIDER", provider)
        patch.setattr(metrics._internal, "_METER_PROVIDER", MeterProvider([reader]))
        yield exporter, reader


@pytest.fixture
def spans(sdk):
    sdk[0].clear()
    return sdk[0].get_finished_spans


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return (path(by_id[span.parent.span_id]) + " > " if span.parent else "") + span.name

    return sorted(map(path, spans))


class State(TypedDict, total=False):
    name: str
    card: Annotated[str, Secret]


def graph_of(label, saver=None, options=None, **nodes):
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node, **(options or {})).add_edge(START, name)
    return graph.compile(checkpointer=saver, name=label)


def own_span(state=None):
    tracer.start_span("own").end()


def ask_model(state, config=None):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    model = GenericFakeChatModel(messages=iter([AIMessage("hi", usage_metadata=usage)]))
    model.invoke("hello", config)


def test_parents_hold_across_threads_tasks_and_subgraphs(spans, call):
    inner = graph_of("inner", leaf=own_span)

    def wrapper(state):
        with tracer.start_as_current_span("around"):
            inner.invoke({})

    def threaded(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(inner.invoke, {}, config).result()
            pool.submit(ask_model, state, config).result()

    def tasks(state):
        task(own_span)().result()

    app = graph_of("outer", a=inner, b=wrapper, c=threaded, d=tasks, e=ask_model)
    with tracer.start_as_current_span("request"):
        call(app, "invoke", {})
    assert [p for p in paths(spans()) if p.endswith(("own", "chat"))] == [
        f"request > run outer > node {rest}"
        for rest in (
            "a > run inner > node leaf > own",
            "b > around > run inner > node leaf > own",
            "c > chat",
            "c > run inner > node leaf > own",
            "d > own",
            "e > chat",
        )
    ]
    chat = next(span for span in spans() if span.name == "chat")
    assert chat.attributes["gen_ai.usage.input_tokens"] == 7


def test_retries_nest_under_their_node_and_are_counted(sdk, spans, call, reopen):
    failures = [OSError("Ann"), OSError("Ann")]

    def flaky(state):
        if failures:
            raise failures.pop()

    name = uuid.uuid4().hex
    call(graph_of(name, reopen(), {"retry_policy": QUICKLY}, pay=flaky), "invoke", {}, CONFIG)
    node = f"run {name} > node pay"
    assert paths(spans())[1:] == [*[f"run {name} > commit"] * 2, node, *[f"{node} > retry pay"] * 2]
    ended = [span for span in spans() if span.name.endswith("pay")]
    assert [span.status.is_ok for span in ended] == [False, True, True]
    assert ended[-1].attributes["stepwell.thread_id"] == "t1"
    scopes = sdk[1].get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        metric.name: getattr(point, "count", None) or point.value
        for scope in scopes
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.attributes.get("stepwell.graph") == name
    }
    assert points == {
        "stepwell.run.duration": 1,
        "stepwell.node.duration": 1,
        "stepwell.node.retries": 2,
        "stepwell.commit.duration": 2,
    }


def test_a_pause_is_no_error_and_the_resumed_run_is_traced(spans, call, reopen):
    for given in ({}, Command(resume="Ann")):
        app = graph_of("g", reopen(), ask=lambda state: {"name": interrupt("who?")})
        call(app, "invoke", given, CONFIG)
    found = [span.attributes["stepwell.status"] for span in spans() if span.name != "commit"]
    assert found == ["waiting", "waiting", "completed", "completed"]
    assert all(span.status.is_ok for span in spans())


def test_a_cancelled_run_leaves_no_span_open(spans):
    async def main():
        began = asyncio.Event()

        async def slow(state):
            own_span()
            began.set()
            await asyncio.sleep(30)

        running = asyncio.create_task(graph_of("g", slow=slow).ainvoke({}))
        await began.wait()
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())
    assert paths(spans()) == ["run g", "run g > node slow", "run g > node slow > own"]
    assert spans()[-1].attributes["stepwell.status"] == "cancelled"


@pytest.mark.parametrize("is_asked", [False, True])
def test_values_show_only_if_asked_and_secrets_never(spans, caplog, monkeypatch, is_asked):
    monkeypatch.setenv("STEPWELL_TELEMETRY_VALUES", str(is_asked))
    caplog.set_level(logging.DEBUG, "stepwell.run")
    given = {"name": "Ann Lee", "card": "VISA-WXYZ"}

    def fail(state):
        raise ValueError(f"{state['name']} {state['card']}")

    graph = StateGraph(State).add_node("copy", lambda state: {"name": "Bo " + given["card"]})
    graph.add_node(fail, reads=["name", "card"]).add_edge(START, "copy").add_edge("copy", "fail")
    with pytest.raises(ValueError, match="Bo"):
        graph.compile().invoke(given)
    for text in ([s.to_json() for s in spans()], [vars(record) for record in caplog.records]):
        assert "ValueError" in str(text)
        assert "VISA" not in str(text)
        assert ("Bo ***" in str(text)) == is_asked


def test_logs_name_thread_node_and_step(caplog, call, reopen):
    caplog.set_level(logging.DEBUG, "stepwell.run")
    call(graph_of("g", reopen(), sub=graph_of("inner", leaf=lambda s: None)), "invoke", {}, CONFIG)
    records = [record for record in caplog.records if record.name == "stepwell.run"]
    assert {record.thread_id for record in records} == {"t1"}
    assert [(r.graph, r.node, r.step) for r in records if r.node] == [
        ("inner", "leaf", 1),
        ("g", "sub", 1),
    ]
    assert [r.status for r in records if r.levelname == "INFO"] == ["started", "completed"]


def test_nothing_is_loaded_until_a_provider_is_set():
    program = """
import sys
from stepwell.graph import START, StateGraph
app = StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a").compile()
app.invoke({})
assert not any(name.startswith("opentelemetry") for name in sys.modules)
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
app.invoke({})
assert "stepwell.controls.spans" not in sys.modules
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
app.invoke({})
assert "langchain_core" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stderr, done.stdout.count('"name": "node a"')) == ("", 1)
