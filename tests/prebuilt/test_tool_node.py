"""ToolNode beside LangGraph's."""

import asyncio
import dataclasses
import operator
import threading
from typing import Annotated, Any

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    tool,
)
from pydantic import BaseModel, model_validator

from tests.prebuilt.support import (
    THREAD,
    agree,
    asking,
    call,
    contents,
    divide,
    graph_of,
    outcome,
    package,
    plain,
)


def in_node(p, node, given, **options):
    """What `node` returns when it is called by another, whose state has a user."""
    found = []

    class State(p.MessagesState):
        user: str

    def caller(state):
        found.append(node.invoke(given))

    async def acaller(state):
        found.append(await node.ainvoke(given))

    app = graph_of(p, caller if p.mode == "sync" else acaller, State, **options)
    p.run(app, {"messages": [], "user": "graph's"})
    return found[0]


class Chat(BaseModel):
    messages: list


ONE = call("divide", a=4)
INPUTS = {
    "state": asking(ONE, call("divide", "2", a=9, b=3)),
    "model": Chat(**asking(ONE)),
    "messages": asking(ONE)["messages"],
    "calls": [ONE, call("divide", "2", a=1)],
    "sent": {"__type": "tool_call_with_context", "tool_call": ONE, "state": {}},
    "not last": {"messages": [*asking(ONE)["messages"], HumanMessage("well?")]},
    "no calls": asking(),
    "same ids": asking(ONE, call("divide", a=8)),
    "no id": asking(call("divide", None, a=1)),
    "unknown tool": asking(call("查询"), ONE),
    "bad arguments": asking(call("divide", a="四", b=[]), call("divide", "2")),
    "empty list": [],
    "empty state": {},
    "no ai message": {"messages": [HumanMessage("hi")]},
    "bare call": ONE,
    "text": "hi",
}


@pytest.mark.parametrize("name", INPUTS)
def test_input_forms(name, mode):
    agree(lambda p: in_node(p, p.ToolNode([divide]), INPUTS[name]), mode, may_raise=True)


def typed(error: ZeroDivisionError):
    return f"typed {error}"


def union(error: KeyError | ZeroDivisionError):
    return "union"


def anything(error: Exception):
    return repr([type(error).__name__, getattr(error, "tool_kwargs", None)])


def mistyped(error: str):
    return "never"


HANDLINGS = [
    *(True, False, None, "", "Try later.", ZeroDivisionError, KeyError, (), 5),
    *((KeyError, ArithmeticError), typed, union, anything, mistyped, lambda e: {"a": 1}),
]


@pytest.mark.parametrize("handling", HANDLINGS)
@pytest.mark.parametrize("args", [{"a": 1, "b": 0}, {"a": "x"}])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_error_handling(handling, args, is_wrapped):
    def program(p):
        wrap = (lambda request, execute: execute(request)) if is_wrapped else None
        node = p.ToolNode([divide], handle_tool_errors=handling, wrap_tool_call=wrap)
        return p.run(graph_of(p, node), asking(call("divide", **args)))

    agree(program, may_raise=True)


def test_default_handling_reports_arguments_and_raises_the_rest(mode):
    class Span(BaseModel):
        low: int
        high: int

        @model_validator(mode="after")
        def ordered(self):
            if self.low > self.high:
                raise ValueError("low is above high")
            return self

    @tool
    def count(spans: list[Span]):
        """Count."""

    given = asking(call("count", spans=[{"low": "x"}, {"low": 2, "high": 1}]))
    told = agree(lambda p: p.run(graph_of(p, p.ToolNode([count])), given), mode)
    assert "spans.0.high: Field required" in contents(told)[1]
    broken = asking(call("divide", a=1, b=0))
    raised = agree(lambda p: p.run(graph_of(p, p.ToolNode([divide])), broken), mode, True)
    assert raised == ("raised", "ZeroDivisionError")


def injected_tools(p):
    @tool
    def whole(state: Annotated[Any, p.InjectedState]):
        """Tool."""
        return repr(plain(state))

    @tool
    def user(x: int, name: Annotated[str, p.InjectedState("user")]):
        """Tool."""
        return name

    @tool
    def optional(name: Annotated[str | None, p.InjectedState("user")] = "nobody"):
        """Tool."""
        return name

    @tool
    def stored(store: Annotated[Any, p.InjectedStore()]):
        """Tool."""
        return type(store).__name__

    @tool
    def timely(rt: p.ToolRuntime):
        """Tool."""
        return repr([plain(rt.state), rt.tool_call_id, [t.name for t in rt.tools], rt.context])

    @tool
    def by_name(runtime=None):
        """Tool."""
        return type(runtime).__name__

    @tool
    def hidden(id: Annotated[str, InjectedToolCallId], name: Annotated[str, InjectedToolArg] = "-"):
        """Tool."""
        return id + name

    class OnlyX(BaseModel):
        x: int

    @tool(args_schema=OnlyX)
    def unlisted(x, runtime: p.ToolRuntime, name: Annotated[str, p.InjectedState("user")]):
        """Tool."""
        return f"{x} {runtime.tool_call_id} {name}"

    class Listed(OnlyX):
        name: Annotated[str, p.InjectedState("user")]

    class Custom(BaseTool):
        name: str = "custom"
        description: str = "Tool."
        args_schema: type[BaseModel] = Listed

        def _run(self, x, name):
            return name

    return [whole, user, optional, stored, timely, by_name, hidden, unlisted, Custom()]


STATES = {
    "dict": lambda one: {**asking(one), "user": "李雷"},
    "lacking": asking,
    "mistyped": lambda one: {**asking(one), "user": 5},
    "model": lambda one: Chat(**asking(one)),
    "messages": lambda one: asking(one)["messages"],
    "calls": lambda one: [one],
}


@pytest.mark.parametrize("form", STATES)
def test_injection(form):
    def program(p):
        node = p.ToolNode(injected_tools(p))
        forged = {"x": 1, "name": "forged", "state": {}, "id": "forged"}
        return {
            name: outcome(in_node, p, node, STATES[form](call(name, **forged)))
            for name in node.tools_by_name
        }

    assert agree(program)["stored"] == ["raised", "ValueError"]


def test_the_model_sees_no_injected_parameter():
    shown = agree(lambda p: {t.name: t.args for t in injected_tools(p) if t.name != "by_name"})
    assert {name for args in shown.values() for name in args} == {"x"}


@pytest.mark.parametrize("marks", ["own", "langgraph"])
@pytest.mark.parametrize("kind", ["dict", "model", "dataclass"])
@pytest.mark.parametrize("is_sent", [False, True])
@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_runtime_state_and_store_in_a_graph(marks, kind, is_sent, mode):
    @dataclasses.dataclass
    class Context:
        tenant: str

    def program(p):
        m = p if marks == "own" else package(marks)
        fields = {
            "messages": Annotated[list, p.add_messages],
            "notes": Annotated[list, operator.add],
        }
        base = {"dict": p.MessagesState, "model": BaseModel, "dataclass": object}[kind]
        schema = type(base)("State", (base,), {"__annotations__": fields})
        schema = dataclasses.dataclass(schema) if kind == "dataclass" else schema

        @tool
        def note(
            runtime: m.ToolRuntime[Context, Any],
            store: Annotated[Any, m.InjectedStore],
            notes: Annotated[list, m.InjectedState("notes")],
            config: RunnableConfig,
        ):
            """Take a note."""
            store.put(("notes",), "k", {"tenant": runtime.context.tenant})
            seen = [
                runtime.store.get(("notes",), "k").value,
                type(runtime.state).__name__,
                runtime.execution_info.thread_id,
                runtime.config["configurable"]["thread_id"],
                config["metadata"]["langgraph_node"],
                p.get_config()["metadata"]["lc_tool_call_id"],
                p.get_store() is store,
                notes,
            ]
            answer = ToolMessage("noted", tool_call_id=runtime.tool_call_id)
            return m.Command(update={"messages": [answer], "notes": [seen]})

        builder = p.StateGraph(schema, context_schema=Context).add_node(p.ToolNode([note]))
        to = [p.Send("tools", [call("note")])] if is_sent else "tools"
        builder.add_conditional_edges(p.START, lambda _: to)
        app = builder.compile(p.InMemorySaver(), store=p.InMemoryStore())
        return p.run(app, {**asking(call("note")), "notes": ["a"]}, THREAD, context=Context("t1"))

    assert agree(program, mode)["notes"][1][0] == {"tenant": "t1"}


def said(id="1", **more):
    return ToolMessage("ok", tool_call_id=id, **more)


RETURNS = {
    "update": lambda p: p.Command(update={"messages": [said(name="x")], "user": "u"}, goto="a"),
    "unanswered": lambda p: p.Command(update={"user": "u"}),
    "other id": lambda p: p.Command(update={"messages": [said("9")]}),
    "goto": lambda p: p.Command(goto="a"),
    "parent": lambda p: p.Command(graph=p.Command.PARENT, goto="a", update={"user": "u"}),
    "parent sends": lambda p: p.Command(graph=p.Command.PARENT, goto=[p.Send("a", 1)]),
    "list update": lambda p: p.Command(update=[said()]),
    "dict message": lambda p: p.Command(
        update={"messages": [{"role": "tool", "content": "x", "tool_call_id": "1"}]}
    ),
    "wipe": lambda p: p.Command(update={"messages": [RemoveMessage(id="__remove_all__")]}),
    "model update": lambda p: p.Command(update=Chat(messages=[said()])),
    "message": lambda p: said("9"),
    "several": lambda p: [p.Command(update={"user": "u"}), said(), said("9")],
    "none answers": lambda p: [p.Command(goto="a")],
    "two answer": lambda p: [said(), said()],
    "texts": lambda p: ["a", "b"],
    "blocks": lambda p: [{"type": "text", "text": "a"}],
    "data": lambda p: {"城市": None},
}


@pytest.mark.parametrize("name", RETURNS)
@pytest.mark.parametrize("form", ["lacking", "messages"])
def test_what_a_tool_may_return(name, form):
    def program(p):
        def give():
            """Give."""
            return RETURNS[name](p)

        given = asking(call("give"), call("divide", "2", a=1))
        given = given["messages"] if form == "messages" else given
        return in_node(p, p.ToolNode([give, divide]), given)

    agree(program, may_raise=True)


def test_own_messages_key_and_a_state_that_is_a_list(mode):
    def program(p):
        fields = {"__annotations__": {"chat": Annotated[list, p.add_messages]}}
        schema = type(p.MessagesState)("State", (p.MessagesState,), fields)
        keyed = graph_of(p, p.ToolNode([divide], messages_key="chat"), schema)
        listed = graph_of(p, p.ToolNode([divide]), Annotated[list, p.add_messages])
        return [
            p.run(keyed, {"chat": asking(ONE)["messages"]}),
            p.run(listed, asking(ONE)["messages"]),
        ]

    agree(program, mode)


def test_kinds_of_tools(mode):
    @tool(response_format="content_and_artifact")
    def report():
        """Report."""
        return "two rows", {"rows": [1, 2]}

    async def fetch(url: str):
        """Fetch."""
        return url

    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    tools = [
        report,
        fetch,
        Tool("upper", str.upper, "Shout."),
        StructuredTool(name="json", args_schema=schema, func=lambda **given: given),
    ]
    calls = [call("report"), call("upper", "2", text="a"), call("json", "3", q="x")]
    calls += [call("fetch", "4", url="u")] if mode == "async" else []
    agree(lambda p: p.run(graph_of(p, p.ToolNode(tools)), asking(*calls)), mode)
    only_async = asking(call("fetch", url="u"))
    raised = agree(lambda p: graph_of(p, p.ToolNode(tools)).invoke(only_async), may_raise=True)
    assert raised == ("raised", "NotImplementedError")


@pytest.mark.parametrize("where", ["node", "inside", "alone"])
def test_calls_overlap_and_keep_their_order(where, mode):
    barrier, p = threading.Barrier(3, timeout=20), package("stepwell", mode)

    def meet(n: int):
        """Wait for the others."""
        barrier.wait()
        return n

    node, given = p.ToolNode([meet]), asking(*(call("meet", str(n), n=n) for n in range(3)))
    runnable = graph_of(p, node) if where == "node" else node
    result = in_node(p, node, given) if where == "inside" else p.run(runnable, given)
    assert contents(result)[-3:] == ["0", "1", "2"]


def retrying(request, execute):
    try:
        return execute(request)
    except ZeroDivisionError:
        return execute(request.override(tool_call={**request.tool_call, "args": {"a": 1}}))


def editing(request, execute):
    request.tool_call["args"]["b"] = 4
    return execute(request)


WRAPPERS = {
    "retry": retrying,
    "edit": editing,
    "answer": lambda r, _: said(r.tool_call["id"], name=repr((r.tool is None, len(r.state)))),
    "other tool": lambda r, execute: execute(r.override(tool=divide.model_copy())),
    "raise": lambda r, _: {}[r.tool_call["name"]],
}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("b", [0, 1])
def test_interceptors(name, b, mode):
    def program(p):
        node = p.ToolNode([divide], wrap_tool_call=WRAPPERS[name])
        given = asking(call("divide", a=2, b=b), call("unknown", "2", a=6))
        return p.run(graph_of(p, node), given)["messages"][1:]

    agree(program, mode, may_raise=True)


def test_async_interceptor_can_replace_the_state(mode):
    def program(p):
        async def wrap(request, execute):
            message = await execute(request.override(state={"user": "other"}))
            return p.Command(update={"messages": [message, AIMessage("wrapped")]})

        def who(runtime: p.ToolRuntime, state: Annotated[dict, p.InjectedState]):
            """Say."""
            return [runtime.state.get("user"), state.get("user"), 0]

        return p.run(graph_of(p, p.ToolNode([who], awrap_tool_call=wrap)), asking(call("who")))

    assert ("wrapped" in contents(agree(program, mode))) == (mode == "async")


@pytest.mark.parametrize("handling", [True, "oops"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_pause_or_a_rejected_answer_is_never_an_error_message(handling, is_wrapped, mode):
    def program(p):
        def ask():
            """Ask."""
            return p.interrupt("how many?", response_schema=int)

        wrap = (lambda request, execute: execute(request)) if is_wrapped else None
        node = p.ToolNode([ask], handle_tool_errors=handling, wrap_tool_call=wrap)
        app = graph_of(p, node, checkpointer=p.InMemorySaver())
        paused = p.run(app, asking(call("ask")), THREAD)
        with pytest.raises(ValueError, match="valid integer"):
            p.run(app, p.Command(resume="many"), THREAD)
        return paused, p.run(app, p.Command(resume=3), THREAD)

    assert contents(agree(program, mode)[1]) == ["", "3"]


def test_a_graph_inside_a_tool_can_pause_and_command_the_parent(mode):
    def program(p):
        def inner(state):
            update = {"messages": [ToolMessage(p.interrupt("sure?"), tool_call_id="1")]}
            return p.Command(graph=p.Command.PARENT, update=update)

        def delegate():
            """Delegate."""
            return graph_of(p, inner).invoke({"messages": []})

        node = p.ToolNode([delegate], handle_tool_errors=True)
        app = graph_of(p, node, checkpointer=p.InMemorySaver())
        return p.run(app, asking(call("delegate")), THREAD), p.run(
            app, p.Command(resume="y"), THREAD
        )

    assert contents(agree(program, mode)[1]) == ["", "y"]


@pytest.mark.parametrize("stream_mode", ["tools", "custom", "messages", "updates"])
def test_streams(stream_mode, mode):
    def program(p):
        def work(n: int, runtime: p.ToolRuntime):
            """Work."""
            runtime.emit_output_delta("half")
            runtime.stream_writer("going")
            return 1 / n

        app = graph_of(p, p.ToolNode([work], handle_tool_errors=True))

        async def collect(given):
            return [chunk async for chunk in app.astream(given, stream_mode=stream_mode)]

        chunks = []
        for given in (asking(call("work", n=1)), asking(call("work", n=0))):
            is_sync = mode == "sync"
            chunks += (
                app.stream(given, stream_mode=stream_mode)
                if is_sync
                else asyncio.run(collect(given))
            )
        return [chunk[0] for chunk in chunks] if stream_mode == "messages" else chunks

    assert agree(program, mode)


def test_callbacks_see_the_tool_under_its_node(mode):
    class Listener(BaseCallbackHandler):
        def __init__(self):
            self.names, self.tools = {}, []

        def on_chain_start(self, serialized, inputs, *, run_id, name=None, **_):
            self.names[run_id] = name

        def on_tool_start(self, serialized, text, *, parent_run_id, metadata, tags, inputs, **_):
            marks = metadata["langgraph_node"], metadata["lc_tool_call_id"], "mine" in tags
            self.tools.append((self.names[parent_run_id], inputs, marks))

    def program(p):
        config = {"callbacks": [listener := Listener()], "tags": ["mine"]}
        p.run(graph_of(p, p.ToolNode([divide])), asking(ONE), config)
        return listener.tools

    assert agree(program, mode) == [["tools", {"a": 4}, ["tools", "1", True]]]


def test_a_subclass_may_override_invoke():
    def program(p):
        class Counting(p.ToolNode):
            def invoke(self, input, config=None, **options):
                return {"messages": [*super().invoke(input, config)["messages"], "counted"]}

        return graph_of(p, Counting([divide])).invoke(asking(ONE))

    assert contents(agree(program))[-1] == "counted"


def test_as_a_step_of_a_chain_with_fallbacks(mode):
    def program(p):
        spare = RunnableLambda(lambda state: {"messages": [said(name=repr(state["error"]))]})
        node = p.ToolNode([divide]).with_fallbacks([spare], exception_key="error")
        return [p.run(graph_of(p, node), asking(call("divide", a=1, b=b))) for b in (0, 1)]

    agree(program, mode)


def test_alone_with_a_runtime_given_by_hand(mode):
    def program(p):
        def who(runtime: p.ToolRuntime[str]):
            """Say."""
            return runtime.context

        config = {"configurable": {"__pregel_runtime": p.Runtime(context="me")}}
        return p.run(p.ToolNode([who]), asking(call("who")), config)

    assert contents(agree(program, mode)) == ["me"]


@pytest.mark.parametrize("name", INPUTS)
def test_tools_condition(name):
    agree(lambda p: p.tools_condition(INPUTS[name]), may_raise=True)
