import pytest
from langchain_core import exceptions

from stepwell.models import chat_model
from tests.model_server import Reply, call, rate_limit, refusal, silence
from tests.models.shared import APPROVE, WAYS, Verdict, every_way, look_up


@every_way
def test_a_rate_limit_is_retried(serve, ask):
    serve("deepseek", rate_limit(), rate_limit(), "Hello.")
    assert ask(chat_model("deepseek:m"), "Hi").content == "Hello."


def test_the_retry_waits_as_long_as_it_is_told(serve):
    # Longer than the client's own first back-off, of at most half a second.
    server = serve("hunyuan", rate_limit(0.7), "Hello.")
    chat_model("hunyuan:m").invoke("Hi")
    assert server.requests[1].time - server.requests[0].time >= 0.7


def test_retries_end(serve):
    server = serve("glm", *[rate_limit()] * 4)
    with pytest.raises(exceptions.ModelRateLimitError):
        chat_model("glm:m").invoke("Hi")
    assert len(server.requests) == 4


def test_a_timeout_is_retried(serve):
    # On a busy machine, a request that is answered may time out too.
    serve("qwen", silence(), *["Hello."] * 3)
    assert chat_model("qwen:m", timeout=0.5).invoke("Hi").content == "Hello."


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (refusal(), exceptions.ModelRefusalError),
        (Reply("Content Exists Risk", status=400), exceptions.ModelInvalidRequestError),
        (Reply("Wrong key", status=401), exceptions.ModelAuthenticationError),
    ],
)
def test_a_refusal_is_neither_retried_nor_taken_to_a_fallback(serve, reply, error):
    first, spare = serve("deepseek", reply), serve("qwen")
    with pytest.raises(error):
        chat_model("deepseek:m,qwen:m").with_structured_output(Verdict).invoke("Hi")
    assert (len(first.requests), len(spare.requests)) == (1, 0)


@every_way
def test_tools_and_structured_output_go_through_fallbacks(serve, ask):
    serve("openai", rate_limit(), rate_limit())
    serve("glm", *[Reply("Down", status=503)] * 2)
    serve("deepseek", APPROVE, call("look_up", order="A1"))
    last = chat_model("deepseek:m")
    model = chat_model("openai:m", fallbacks=["glm:m", last], max_retries=0)
    assert ask(model.with_structured_output(Verdict), "Decide.") == Verdict(**APPROVE)
    forced = model.bind_tools([look_up], tool_choice="look_up")
    assert ask(forced, "A1?").tool_calls[0]["args"] == {"order": "A1"}


@pytest.mark.parametrize(
    "fault",
    [
        silence(),
        rate_limit(retry_after=3600),
        Reply("Pay 1000 yuan.", breaks="close"),
        Reply("Pay 1000 yuan.", breaks="stall"),
    ],
    ids=["silence", "long wait", "stream closed", "stream stalled"],
)
@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_an_outage_goes_to_the_fallback(serve, fault, way):
    serve("deepseek", fault)
    serve("qwen", "Hello.")
    spare = chat_model("qwen:m")
    model = chat_model("deepseek:m", fallbacks=[spare], timeout=0.2, max_retries=0, streaming=True)
    assert WAYS[way](model, "Hi").content == "Hello."
