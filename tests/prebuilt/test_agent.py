"""create_react_agent beside LangGraph's."""

import asyncio
import dataclasses
import itertools
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.prebuilt.support import (
    THREAD,
    Scripted,
    agree,
    asking,
    call,
    contents,
    divide,
    package,
    plain,
)

HI = {"messages": [("user", "hi")]}
ONE = [[call("divide", a=4)]]
TWO = [[call("divide", a=4), call("divide", "2", a="x")], [call("divide", "3", a=1)]]


@tool(return_direct=True)
def finish():
    """End the chat."""
    return "finished"


class Answer(BaseModel):
    text: str


def converse(p, script=TWO, tools=(divide,), given=HI, config=None, **options):
    model = Scripted(script=script)
    return p.run(p.create_react_agent(model, list(tools), **options), given, config), model.seen


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("stream_mode", ["values", "updates"])
def test_the_loop(version, stream_mode, mode):
    def program(p):
        agent = p.create_react_agent(Scripted(script=TWO), [divide], version=version, name="clerk")
        result = p.run(agent, HI, stream_mode=stream_mode)
        return agent.name, sorted(map(repr, plain(result))) if stream_mode == "updates" else result

    agree(program, mode)


async def async_prompt(state):
    return [("system", "later"), *state["messages"]]


PROMPTS = [
    "你是客服。",
    "",
    SystemMessage("Be brief."),
    lambda state: f"{sorted(state)} {state['remaining_steps']}",
    lambda state, config, *, store, runtime: repr((config["configurable"]["user"], store)),
    RunnableLambda(lambda state: state["messages"][-1:]),
    ChatPromptTemplate([("system", "{remaining_steps} left"), ("placeholder", "{messages}")]),
    async_prompt,
    AIMessage("no"),
    3,
]


@pytest.mark.parametrize("prompt", PROMPTS)
def test_prompts(prompt, mode):
    config = {"configurable": {"user": "u"}}
    result = agree(lambda p: converse(p, [], config=config, prompt=prompt), mode, may_raise=True)
    is_bad = prompt in PROMPTS[-2:] or (prompt is async_prompt and mode == "sync")
    assert (result[0] == "raised") == is_bad


HOOKS = {
    "shown": lambda s: {"llm_input_messages": [*s["messages"][1:], ("user", "only this")]},
    "nothing shown": lambda s: {"llm_input_messages": []},
    "rewrite": lambda s: {"messages": [RemoveMessage(id="__remove_all__"), *s["messages"][-3:]]},
    "runnable": RunnableLambda(lambda s: {"messages": [("user", str(sorted(s)))]}),
}


@pytest.mark.parametrize("name", HOOKS)
def test_pre_model_hook(name, mode):
    def program(p):
        model = Scripted(script=ONE)
        options = {"pre_model_hook": HOOKS[name], "checkpointer": p.InMemorySaver(), "prompt": "P"}
        agent = p.create_react_agent(model, [divide], **options)
        return p.run(agent, HI, THREAD), model.seen, agent.get_state(THREAD).values

    agree(program, mode)


@pytest.mark.parametrize("answered", ["", "1", "12"])
def test_post_model_hook_answers_calls(answered, mode):
    def hook(state):
        calls = [c for c in state["messages"][-1].tool_calls if c["id"] in answered]
        return {"messages": [ToolMessage("refused", tool_call_id=c["id"]) for c in calls]}

    agree(lambda p: converse(p, post_model_hook=hook, response_format=Answer), mode)


def test_post_model_hook_lets_a_person_edit_a_call(mode):
    def program(p):
        def review(state):
            last = state["messages"][-1]
            if last.tool_calls:
                edited = [call("divide", a=p.interrupt(last.tool_calls[0]["args"]))]
                return {"messages": [AIMessage("", id=last.id, tool_calls=edited)]}
            return None

        options = {"post_model_hook": review, "checkpointer": p.InMemorySaver()}
        agent = p.create_react_agent(Scripted(script=ONE), [divide], **options)
        return p.run(agent, HI, THREAD), p.run(agent, p.Command(resume=10), THREAD)

    assert "5.0" in contents(agree(program, mode)[1])


@pytest.mark.parametrize("form", [Answer, ("Sum up.", Answer), {"title": "A", "type": "object"}])
@pytest.mark.parametrize("tools", [[], [divide]])
def test_response_format(form, tools, mode):
    result = agree(lambda p: converse(p, ONE if tools else [], tools, response_format=form), mode)
    assert "structured_response" in result[0]


@pytest.mark.parametrize("kind", ["dict", "model", "dataclass"])
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("has_hook", [False, True])
def test_state_schemas(kind, version, has_hook):
    def program(p):
        class Typed(p.AgentState):
            user: str

        class Model(p.AgentStatePydantic):
            user: str

        @dataclasses.dataclass
        class Data:
            messages: Annotated[list, p.add_messages]
            remaining_steps: p.RemainingSteps
            user: str

        def rename(runtime: p.ToolRuntime):
            """Rename."""
            answer = ToolMessage(repr(plain(runtime.state)), tool_call_id=runtime.tool_call_id)
            return p.Command(update={"user": "new", "messages": [answer]})

        def get(state, name):
            return state[name] if kind == "dict" else getattr(state, name)

        def hook(state):
            return {"llm_input_messages": get(state, "messages")[1:]}

        return converse(
            p,
            [[call("rename")]],
            [rename],
            {**HI, "user": "old"},
            state_schema={"dict": Typed, "model": Model, "dataclass": Data}[kind],
            version=version,
            prompt=lambda state: [("system", get(state, "user")), *get(state, "messages")],
            pre_model_hook=hook if has_hook else None,
        )

    # LangGraph's agent does not take a dataclass.
    result = program(package("stepwell")) if kind == "dataclass" else agree(program)
    assert result[0]["user"] == "new"


@pytest.mark.parametrize("is_async", [False, True])
def test_dynamic_model(is_async, mode):
    @dataclasses.dataclass
    class Context:
        tier: str

    def program(p):
        models = {"big": Scripted(script=ONE), "small": Scripted()}

        def choose(state, runtime):
            return models[runtime.context.tier].bind_tools([divide])

        async def achoose(state, runtime):
            return choose(state, runtime)

        options = {"context_schema": Context, "prompt": "P", "response_format": Answer}
        agent = p.create_react_agent(achoose if is_async else choose, [divide], **options)
        results = [p.run(agent, HI, context={"tier": tier}) for tier in models]
        return results, [model.seen for model in models.values()]

    result = agree(program, mode, may_raise=True)
    assert (result == ("raised", "RuntimeError")) == (is_async and mode == "sync")


SEARCH = {"type": "web_search"}
MODELS = {
    "bound": lambda m: (m.bind_tools([divide], tool_choice="any"), [divide]),
    "too few": lambda m: (m.bind_tools([divide]), [divide, finish]),
    "too many": lambda m: (m.bind_tools([divide]), []),
    "others": lambda m: (m.bind_tools([finish]), [divide]),
    "anthropic form": lambda m: (m.bind(tools=[{"name": "divide"}]), [divide]),
    "configured": lambda m: (m.with_config(tags=["a"]), [divide]),
    "provider's tool": lambda m: (m, [SEARCH, divide]),
    "only provider's": lambda m: (m, [SEARCH]),
    "fallbacks": lambda m: (Scripted(is_down=True).with_fallbacks([m]), [divide]),
    "retry": lambda m: (m.bind_tools([divide]).with_retry(), [divide]),
    "chain": lambda m: (RunnableLambda(lambda x: x) | m.bind_tools([divide]), [divide]),
    "unbound chain": lambda m: (RunnableLambda(lambda x: x) | m, [divide]),
    "function": lambda m: (RunnableLambda(lambda x: AIMessage("fixed")), []),
    "unknown name": lambda m: ("no-such-model", []),
}


@pytest.mark.parametrize("name", MODELS)
def test_forms_of_model(name):
    def program(p):
        model = Scripted(script=ONE)
        return p.create_react_agent(*MODELS[name](model)).invoke(HI), model.seen

    agree(program, may_raise=True)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("limit", [1, 2, 3, 4, 5])
def test_return_direct_and_remaining_steps(version, limit):
    turns = [ONE[0], [call("finish")], [call("finish"), call("divide", "2", a=1)], []]
    for turn in turns:
        options = {"version": version, "config": {"recursion_limit": limit}}
        agree(lambda p: converse(p, [turn] * 9, [divide, finish], **options), may_raise=True)  # noqa: B023


@pytest.mark.parametrize(
    "options",
    [
        lambda p: {"version": "v3"},
        lambda p: {"state_schema": p.MessagesState},
        lambda p: {"state_schema": p.AgentState, "response_format": Answer},
        lambda p: {"state_modifier": "old"},
        lambda p: {"interrupt_before": ["nowhere"]},
    ],
)
def test_bad_options(options):
    def program(p):
        with pytest.raises((ValueError, TypeError)) as caught:
            converse(p, **options(p))
        return isinstance(caught.value, ValueError)

    agree(program)


def test_an_unanswered_call_in_the_history_is_refused():
    def program(p):
        with pytest.raises(ValueError, match="do not have a corresponding ToolMessage") as caught:
            converse(p, given=asking(call("divide", "lost")))
        return "'lost'" in str(caught.value)

    assert agree(program)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("action", ["approve", "edit", "answer"])
def test_review_before_tools(version, action, mode):
    def program(p):
        options = {"interrupt_before": ["tools"], "checkpointer": p.InMemorySaver()}
        agent = p.create_react_agent(Scripted(script=ONE), [divide], version=version, **options)
        last = p.run(agent, HI, THREAD)["messages"][-1]
        if action == "edit":
            edited = AIMessage("", id=last.id, tool_calls=[call("divide", a=100)])
            agent.update_state(THREAD, {"messages": [edited]})
        elif action == "answer":
            answer = ToolMessage("by hand", tool_call_id="1")
            agent.update_state(THREAD, {"messages": [answer]}, as_node="tools")
        return agent.get_state(THREAD).next, p.run(agent, None, THREAD)

    expected = {"approve": "2.0", "edit": "50.0", "answer": "by hand"}[action]
    assert contents(agree(program, mode)[1])[2] == expected


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_handing_over_between_agents(version, mode):
    def program(p):
        def transfer(state: Annotated[dict, p.InjectedState], runtime: p.ToolRuntime):
            """Hand over."""
            answer = ToolMessage("moved", tool_call_id=runtime.tool_call_id)
            update = {**state, "messages": [*state["messages"], answer]}
            return p.Command(graph=p.Command.PARENT, goto="hotel", update=update)

        model = Scripted(script=[[call("transfer")]])
        flight = p.create_react_agent(model, [transfer], name="flight", version=version)
        hotel = p.create_react_agent(model, [], name="hotel")
        builder = p.StateGraph(p.MessagesState).add_node(flight).add_node(hotel)
        return p.run(builder.add_edge(p.START, "flight").compile(p.InMemorySaver()), HI, THREAD)

    assert contents(agree(program, mode)) == ["hi", "reply 0", "moved", "reply 1"]


def test_an_agent_as_a_tool_pauses_the_outer_one(mode):
    def program(p):
        def ask():
            """Ask."""
            return p.interrupt("sure?")

        inner = p.create_react_agent(Scripted(script=[[call("ask")]]), [ask])

        def expert():
            """Consult."""
            return "/".join(contents(inner.invoke(HI)))

        model = Scripted(script=[[call("expert"), call("divide", "2", a=1)]])
        agent = p.create_react_agent(model, [expert, divide], checkpointer=p.InMemorySaver())
        return p.run(agent, HI, THREAD), p.run(agent, p.Command(resume="yes"), THREAD)

    assert "hi/reply 0/yes/reply 1" in contents(agree(program, mode)[1])


def test_message_stream_and_events():
    def program(p):
        agent = p.create_react_agent(Scripted(script=ONE), [divide], prompt="P")

        async def events():
            return [
                (event["event"], event["name"], event["metadata"]["langgraph_node"])
                async for event in agent.astream_events(HI)
                if "chain" not in event["event"]
            ]

        chunks = agent.stream(HI, stream_mode="messages")
        return [(m, about["langgraph_node"]) for m, about in chunks], asyncio.run(events())

    agree(program)


def test_the_picture():
    def program(p):
        pictures = []
        for tools, pre, post, form in itertools.product(
            [[], [divide], [finish]], [None, HOOKS["shown"]], [None, HOOKS["shown"]], [None, Answer]
        ):
            options = {"pre_model_hook": pre, "post_model_hook": post, "response_format": form}
            graph = p.create_react_agent(Scripted(), tools, **options).get_graph()
            edges = sorted((edge.source, edge.target, edge.conditional) for edge in graph.edges)
            pictures.append((list(graph.nodes), edges))
        return pictures

    agree(program)
