import asyncio
from typing import Annotated

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.context import count_tokens, masked, summarizer
from stepwell.graph import START, MessagesState, StateGraph, add_messages

THREAD = {"configurable": {"thread_id": "1"}}


class Chat(MessagesState):
    summary: str


class ChatModel(BaseModel):
    messages: Annotated[list, add_messages] = []
    summary: str = ""


def writer(requests):
    def write(messages):
        requests.append(messages[-1].text)
        return AIMessage(f"summary {len(requests)}")

    return RunnableLambda(write)


def build(model, saver=None, schema=Chat):
    graph = StateGraph(schema)
    graph.add_node("summarize", summarizer(model, max_tokens=100))
    graph.add_node("reply", lambda state: {"messages": [AIMessage("Noted.")]})
    return graph.add_edge(START, "summarize").add_edge("summarize", "reply").compile(saver)


@pytest.mark.parametrize("schema", [Chat, ChatModel])
def test_old_turns_roll_into_the_summary_and_stay_in_history(tmp_path, schema):
    requests, said = [], [f"这是第{n}个问题。" for n in range(12)]
    for text in said:
        with SqliteSaver.from_conn_string(str(tmp_path / "chat.db")) as saver:
            app = build(writer(requests), saver, schema)
            state = app.invoke({"messages": [HumanMessage(text)]}, THREAD)
            history = list(app.get_state_history(THREAD))
    assert state["summary"] == f"summary {len(requests)}"
    assert 1 < len(requests) < 6
    assert "summary 1" in requests[1]
    kept = [message.text for message in state["messages"]]
    assert kept[0] in said
    assert all((text in kept) != (text in "".join(requests)) for text in said)
    assert {m.text for step in history for m in step.values.get("messages", [])} >= set(said)


def test_a_long_backlog_is_summarised_in_parts_and_calls_stay_with_results():
    messages = [SystemMessage("Be brief."), HumanMessage("Check all.")]
    for n in range(30):
        call = {"name": "check", "args": {"pump": f"P{n}x"}, "id": f"c{n}"}
        messages += [AIMessage("", tool_calls=[call]), ToolMessage("fine", tool_call_id=f"c{n}")]
    requests = []
    state = asyncio.run(build(writer(requests)).ainvoke({"messages": messages}))
    assert [m.type for m in state["messages"]] == ["system", "human", "ai", "tool", "ai"]
    assert all(f"P{n}x" in "".join(requests) for n in range(29))
    assert max(map(count_tokens, requests)) < 130


@pytest.mark.parametrize(
    "reply", [AIMessage(" "), AIMessage("They sp", response_metadata={"finish_reason": "length"})]
)
def test_a_failed_summary_removes_nothing(tmp_path, reply):
    with SqliteSaver.from_conn_string(str(tmp_path / "chat.db")) as saver:
        app = build(RunnableLambda(lambda _: reply), saver)
        with pytest.raises(ValueError, match="no message was removed"):
            app.invoke({"messages": [HumanMessage("Hello there.") for _ in range(30)]}, THREAD)
        assert len(app.get_state(THREAD).values["messages"]) == 30


def test_the_summary_is_not_streamed_to_the_user():
    app = build(GenericFakeChatModel(messages=iter(["SUMMARY"] * 9)))
    messages = [HumanMessage("Hello there.") for _ in range(30)]
    streamed = [m.text for m, _ in app.stream({"messages": messages}, stream_mode="messages")]
    assert "".join(streamed) == "Noted."


def test_masking_needs_nothing_but_the_thread_after_a_restart(tmp_path):
    for text, answer in [("My number is 13800138000", "Noted."), ("Ring me", "Ringing [PHONE_1].")]:
        model = masked(GenericFakeChatModel(messages=iter([answer])))
        graph = StateGraph(MessagesState).add_edge(START, "reply")
        graph.add_node("reply", lambda state, m=model: {"messages": m.invoke(state["messages"])})
        with SqliteSaver.from_conn_string(str(tmp_path / "chat.db")) as saver:
            events = graph.compile(saver).stream(
                {"messages": [HumanMessage(text)]}, THREAD, stream_mode="messages"
            )
            streamed = "".join(message.text for message, _ in events)
    assert streamed == "Ringing 13800138000."


def test_a_masked_bound_model_streams_each_token_once():
    model = masked(GenericFakeChatModel(messages=iter(["a b"])).bind(x=1))
    builder = StateGraph(MessagesState).add_node("n", lambda s: {"messages": model.invoke("hi")})
    chunks = builder.add_edge(START, "n").compile().stream({"messages": []}, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "a b"
