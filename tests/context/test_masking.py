import asyncio
import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel

from stepwell.context import mask, masked, unmask
from stepwell.models import chat_model
from tests.model_server import ModelServer, call

PERSONAL = {
    "EMAIL": [
        "li.wei+shop@example.com.cn",
        "13800138000@example.com",
        "ａｂ＠ｅｘａｍｐｌｅ．ｃｏｍ",
    ],
    "PHONE": [
        *("13800138000", "138 0013 8000", "138-0013-8000", "+86 138 0013 8000", "+8613800138000"),
        *("008613800138000", "１３８００１３８０００", "010-12345678", "0755-1234 5678"),
        *("（021）12345678", "(415) 555-0132", "415.555.0132", "+1 (415) 555-0132"),
        *("+44 20 7946 0958", "020 7946 0958", "07700 900123", "+852 2123 4567"),
    ],
    "CARD": [
        *("4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005"),
        *("6222020200112233445", "6222 0202 0011 2233 445"),
    ],
    "ID": [
        *("11010519491231002X", "11010519491231002x", "110105 19491231 002X", "110105491231002"),
        *("440524188001010014", "078-05-1120", "E12345678", "A123456(3)", "A123456789"),
    ],
}
VALUES = [(kind, value) for kind, values in PERSONAL.items() for value in values]


@pytest.mark.parametrize("frame", ["{}", "请记下{}谢谢", "It is {}.", '{{"v": "{}"}}', "1、{}，2"])
def test_each_kind_is_masked_and_restored(frame):
    for kind, value in VALUES:
        hidden, mapping = mask(frame.format(value))
        assert hidden == frame.format(f"[{kind}_1]")
        assert unmask(hidden, json.loads(json.dumps(mapping))) == frame.format(value)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-14 12:30:45+08:00",
        "Order 20260114000123, ¥1,299.50, 共12345678元",
        "at 1768392000 or 1768392000123",
        "0.4111111111111111 and +12.3456789",
        "v1.2.3 on 192.168.100.200, @decorator",
        "2019 2020 2021 2022",
    ],
)
def test_ordinary_numbers_stay(text):
    assert mask(text) == (text, {})


def test_neighbouring_values_are_masked_apart():
    hidden, _ = mask(
        "13800138000 13900139000/a@example.com,b@example.com 4111 1111 1111 1111 12/29"
    )
    assert hidden == "[PHONE_1] [PHONE_2]/[EMAIL_1],[EMAIL_2] [CARD_1] 12/29"


def test_a_labelled_number_is_masked_wherever_it_stands():
    hidden, mapping = mask(["打62345678吧", "电话：62345678"])
    assert hidden == ["打[PHONE_1]吧", "电话：[PHONE_1]"]
    assert mask("13800138000 or 62345678", mapping)[0] == "[PHONE_2] or [PHONE_1]"
    assert mapping == {"[PHONE_1]": "62345678"}


def test_a_field_name_is_a_label():
    assert mask({"phone": "4155550132", "n": "7"})[0] == {"phone": "[PHONE_1]", "n": "7"}


@pytest.mark.parametrize("written", ["PHONE_1", "【PHONE_1】", r"\[PHONE\_1\]"])
def test_a_misspelt_placeholder_is_restored(written):
    assert unmask(f"打{written}吧 [PHONE_12]", {"[PHONE_1]": "110"}) == "打110吧 [PHONE_12]"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*(v for _, v in VALUES), "[PHONE_1]", "ID_1", " ", "好", "7", "[", "\\"])
    ).map("".join)
)
def test_masking_loses_nothing(text):
    assert unmask(*mask(text)) == text


def test_nested_data_is_masked_in_a_copy():
    @dataclass(frozen=True)
    class Customer:
        phone: int

    data = {"a@example.com": (Customer(13800138000), 1.5, None, True)}
    assert mask(data)[0] == {"[EMAIL_1]": (Customer("[PHONE_1]"), 1.5, None, True)}
    assert data["a@example.com"][0].phone == 13800138000


def test_a_message_is_masked_but_for_its_plumbing():
    image = {"type": "image", "base64": "AA/13800138000/AA"}
    lookup = {"name": "find", "args": {"id": "11010519491231002X"}, "id": "call_13800138000"}
    message = AIMessage(
        [image, {"type": "text", "text": "13800138000"}],
        tool_calls=[lookup],
        additional_kwargs={"reasoning_content": "Try 13800138000"},
    )
    hidden, mapping = mask(message)
    assert hidden.content == [image, {"type": "text", "text": "[PHONE_1]"}]
    assert hidden.tool_calls[0] == {**message.tool_calls[0], "args": {"id": "[ID_1]"}}
    assert hidden.additional_kwargs == {"reasoning_content": "Try [PHONE_1]"}
    assert unmask(hidden, mapping) == message


class Dial(BaseModel):
    """Ring a number."""

    phone: str


class Scripted(BaseChatModel):
    """Always rings the first phone number; streams one character at a time."""

    seen: list = []
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        chunks = [chunk.message for chunk in self._stream(messages, **kwargs)]
        whole = chunks[0] + chunks[1:]
        reply = AIMessage(whole.content, tool_calls=whole.tool_calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, tools=()):
        self.seen.append(messages)
        for character in "Ringing [PHONE_1] now, PHONE_1":
            yield ChatGenerationChunk(message=AIMessageChunk(character))
        for at, character in enumerate('{"phone": "[PHONE_1]"}' if tools else ""):
            head = {} if at else {"name": "Dial", "id": "c1"}
            part = {"args": character, "index": 0, **head}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[part]))


async def collect(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda model, messages: [model.invoke(messages)],
    "ainvoke": lambda model, messages: [asyncio.run(model.ainvoke(messages))],
    "stream": lambda model, messages: list(model.stream(messages)),
    "astream": lambda model, messages: asyncio.run(collect(model.astream(messages))),
}


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_the_model_sees_placeholders_and_the_caller_real_values(way, streams):
    inner = Scripted(disable_streaming=not streams)
    messages = [HumanMessage("我的手机13800138000"), ToolMessage("a@example.com", tool_call_id="x")]
    first, *rest = WAYS[way](masked(inner).bind_tools([Dial]), messages)
    reply = sum(rest, first)
    assert [message.text for message in inner.seen[0]] == ["我的手机[PHONE_1]", "[EMAIL_1]"]
    assert reply.text == "Ringing 13800138000 now, 13800138000"
    assert [call["args"] for call in reply.tool_calls] == [{"phone": "13800138000"}]


def test_text_streams_before_the_reply_ends():
    pieces = [chunk.text for chunk in masked(Scripted()).stream("13800138000") if chunk.text]
    assert pieces[:2] == ["Ringing ", "13800138000"]


def test_structured_output_is_restored():
    inner = Scripted()
    assert masked(inner).with_structured_output(Dial).invoke("13800138000").phone == "13800138000"
    assert inner.seen[0][0].text == "[PHONE_1]"


@pytest.mark.parametrize("way", WAYS)
def test_nothing_personal_crosses_the_wire_in_a_tool_loop(way):
    messages = [HumanMessage("请打13800138000")]
    with ModelServer([call("Dial", phone="[PHONE_1]"), "Rang [PHONE_1]."]) as server:
        model = masked(chat_model(server.name)).bind_tools([Dial])
        first, *rest = WAYS[way](model, messages)
        reply = sum(rest, first)
        [dial] = reply.tool_calls
        messages += [reply, ToolMessage("13800138000 answered", tool_call_id=dial["id"])]
        assert model.invoke(messages).text == "Rang 13800138000."
    assert dial["args"] == {"phone": "13800138000"}
    assert reply.usage_metadata["total_tokens"] > 0
    assert "13800138000" not in json.dumps([request.body for request in server.requests])
