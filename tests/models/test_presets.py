import json
from typing import TypedDict

import pytest
from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from stepwell.models import chat_model
from tests.model_server import Reply, call, malformed_call, refusal
from tests.models.shared import APPROVE, Verdict, every_way, look_up, refund


@every_way
def test_a_tool_loop_with_reasoning_and_usage(serve, provider, ask):
    thinking = Reply(calls=[("look_up", {"order": "订单1"})], reasoning="先查订单，再回答。")
    server = serve(provider, thinking, "已经发货了。")
    model = chat_model(f"{provider}:m", max_tokens=50).bind_tools([look_up])
    history = [
        HumanMessage([{"type": "text", "text": "你好"}]),
        AIMessage("A turn that another model wrote."),
        HumanMessage("订单1到哪了？"),
    ]
    first = ask(model, history)
    answer = ask(model, [*history, first, look_up.invoke(first.tool_calls[0])])
    assert answer.content == "已经发货了。"
    assert answer.usage_metadata["output_tokens"] == 6
    *_, turn, result = server.requests[1].messages
    assert result["content"] == "订单1 已发货"
    assert turn.get("reasoning_content") == (None if provider == "openai" else thinking.reasoning)
    assert server.requests[1].headers["authorization"] == f"Bearer key-of-{provider}"


@every_way
def test_structured_output(serve, provider, ask):
    server = serve(provider, APPROVE)
    model = chat_model(f"{provider}:m").with_structured_output(Verdict)
    assert ask(model, "Decide.") == Verdict(**APPROVE)
    request = server.requests[0]
    assert request.schema_name == "Verdict" if provider == "openai" else '"reject"' in request.text


class Picked(TypedDict):
    decision: str


@pytest.mark.parametrize(
    "schema",
    [Picked, {"type": "object", "properties": {"decision": {}}, "required": ["decision"]}],
)
def test_schemas_that_give_dicts(serve, schema):
    serve("qwen", f"Here it is:\n```json\n{json.dumps(APPROVE)}\n```", {"other": 1})
    model = chat_model("qwen:m").with_structured_output(schema, method="function_calling")
    assert model.invoke("Decide.") == APPROVE
    with pytest.raises(OutputParserException, match="lacks decision"):
        model.invoke("Decide.")


@pytest.mark.parametrize("provider", ["deepseek", "openai"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ({"decision": "maybe"}, OutputParserException),
        ('{"decision": "approve", "reason": "only if', OutputParserException),
        (Reply(json.dumps(APPROVE), finish_reason="length"), OutputParserException),
        (refusal(), ModelRefusalError),
        (Reply(finish_reason="content_filter"), ModelRefusalError),
    ],
)
def test_an_unusable_structured_reply_is_an_error(serve, provider, stream, reply, error):
    serve(provider, reply, reply)
    model = chat_model(f"{provider}:m", streaming=stream)
    with pytest.raises(error):
        model.with_structured_output(Verdict).invoke("Decide.")
    result = model.with_structured_output(Verdict, include_raw=True).invoke("Decide.")
    assert result["parsed"] is None and isinstance(result["parsing_error"], error)


@pytest.mark.parametrize("choice", ["refund", "any"])
def test_a_forced_tool_choice(serve, provider, choice):
    server = serve(provider, call("refund", order="A1"), call("refund", order="A1"))
    model = chat_model(f"{provider}:m").bind_tools([look_up, refund], tool_choice=choice)
    question = HumanMessage("Money back, please.")
    for _ in range(2):
        assert model.invoke([question]).tool_calls[0]["args"] == {"order": "A1"}
    first, second = server.requests
    assert first.body == second.body
    assert "tool_choice" in first.body or "must answer by calling" in first.text
    if provider != "openai":
        assert first.tools == (["refund"] if choice == "refund" else ["look_up", "refund"])


def test_tool_choice_none_and_unknown(serve):
    server = serve("glm", "No tools.")
    model = chat_model("glm:m")
    model.bind_tools([refund], tool_choice="none").invoke("Hi")
    assert server.requests[0].tools == []
    with pytest.raises(ValueError, match="'refnud' is not a bound tool"):
        model.bind_tools([refund], tool_choice="refnud").invoke("Hi")


def test_tools_together_with_a_response_format(serve):
    serve("deepseek", call("look_up", order="A1"))
    model = chat_model("deepseek:m").bind_tools([look_up], response_format=Verdict)
    assert model.invoke("Decide.").tool_calls[0]["name"] == "look_up"


@every_way
@pytest.mark.parametrize(
    "arguments", ['{"order": A1', '{"order": "A1', '{"order": "A1\\', '{"order": ["{A1"]', "A1"]
)
def test_a_malformed_call_is_not_run_and_the_conversation_goes_on(serve, ask, arguments):
    server = serve("compatible", malformed_call("refund", arguments), "Sorry.")
    model = chat_model("compatible:m").bind_tools([refund])
    bad = ask(model, "Refund A17.")
    assert bad.tool_calls == []
    complaint = ToolMessage("Not JSON.", tool_call_id=bad.invalid_tool_calls[0]["id"])
    assert ask(model, ["Refund A17.", bad, complaint]).content == "Sorry."
    sent = server.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent)["malformed_arguments"].startswith(arguments)
