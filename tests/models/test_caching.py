import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import HumanMessage

from stepwell.cache.memory import InMemoryCache
from stepwell.cache.sqlite import SqliteCache
from stepwell.models import chat_model
from tests.model_server import ModelServer, Reply, malformed_call, rate_limit, refusal
from tests.models.shared import APPROVE, WAYS, Verdict, look_up


@pytest.mark.parametrize("streaming", [False, True])
def test_a_conversation_is_replayed_from_a_file(serve, provider, streaming, tmp_path):
    thinking = Reply(calls=[("look_up", {"order": "A1"})], reasoning="查一下")
    server = serve(provider, thinking, APPROVE)

    def converse(ask):
        cache = SqliteCache(path=str(tmp_path / "cache.db"))
        model = chat_model(f"{provider}:m", cache=cache, streaming=streaming)
        first = ask(model.bind_tools([look_up]), "A1?")
        history = [HumanMessage("A1?"), first, look_up.invoke(first.tool_calls[0])]
        return first, ask(model.with_structured_output(Verdict), history)

    (fresh, verdict), (cached, again) = converse(WAYS["invoke"]), converse(WAYS["ainvoke"])
    assert len(server.requests) == 2
    assert verdict == again == Verdict(**APPROVE)
    assert cached.tool_calls == fresh.tool_calls
    assert cached.additional_kwargs == fresh.additional_kwargs
    assert cached.response_metadata["cached"] and cached.usage_metadata["total_tokens"] == 0


def test_each_hit_is_a_new_message(serve):
    serve("glm", "Hello.")
    model = chat_model("glm:m", cache=InMemoryCache())
    replies = [model.invoke("Hi") for _ in range(3)]
    ids = [reply.id for reply in replies if reply.id]
    assert len(ids) == len(set(ids))
    assert {reply.content for reply in replies} == {"Hello."}


def test_any_difference_in_the_request_is_a_miss():
    cache = InMemoryCache()
    with ModelServer(lambda _: "One.") as one, ModelServer(["Two."]) as two:
        model = chat_model(one.name, cache=cache)
        for _ in range(2):
            model.invoke("Hi")
            model.invoke("Hi!")
            model.invoke("Hi", temperature=1)
            model.bind_tools([look_up]).invoke("Hi")
            assert chat_model(two.name, cache=cache).invoke("Hi").content == "Two."
    assert len(one.requests) == 4


@pytest.mark.parametrize(
    "bad", [refusal(), malformed_call("look_up"), Reply("Hel", finish_reason="length"), ""]
)
def test_a_failed_reply_is_not_kept(serve, bad):
    serve("glm", bad, "Hello.")
    model = chat_model("glm:m", cache=InMemoryCache())
    model.invoke("Hi")
    assert model.invoke("Hi").content == "Hello."


def test_a_reply_that_fails_its_schema_is_asked_for_again_through_fallbacks(serve):
    serve("deepseek", *[rate_limit()] * 3)
    serve("glm", {"decision": "maybe"}, APPROVE)
    model = chat_model("deepseek:m,glm:m", cache=InMemoryCache(), max_retries=0)
    decide = model.with_structured_output(Verdict)
    with pytest.raises(OutputParserException):
        decide.invoke("Decide.")
    assert decide.invoke("Decide.") == decide.invoke("Decide.") == Verdict(**APPROVE)
