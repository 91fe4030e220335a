import pytest

from stepwell.models import ModelConfigError, chat_model
from tests.model_server import ModelServer, rate_limit


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hunyuan:hy3", "set TOKENHUB_API_KEY"),
        ("qwen:qwen-plus", "set DASHSCOPE_API_KEY"),
        ("deepseek:deepseek-flash", "set DEEPSEEK_API_KEY"),
        ("GLM:glm-5.4", "set ZHIPUAI_API_KEY"),
        ("openai:gpt-5", "set OPENAI_API_KEY"),
        ("compatible:m", "COMPATIBLE_BASE_URL"),
        ("compatible:m@localhost:8000", "starts with http://"),
        ("deepseek-flash", "one of hunyuan, qwen"),
        ("deepseek:", "provider:model"),
        (None, "Set STEPWELL_MODEL"),
    ],
)
def test_what_is_missing_is_named(name, words):
    with pytest.raises(ModelConfigError, match=words):
        chat_model(name)


def test_the_configured_model_and_its_fallback(serve, monkeypatch):
    serve("deepseek", rate_limit())
    with ModelServer(["Hello."]) as local:
        monkeypatch.setenv("STEPWELL_MODEL", f"deepseek:m, compatible:qwen3:8b@{local.url}\n")
        assert chat_model(max_retries=0).invoke("Hi").content == "Hello."
    assert local.requests[0].body["model"] == "qwen3:8b"


def test_openais_account_reaches_no_other_provider(serve, monkeypatch):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer private\nX-Key: private")
    with pytest.raises(ModelConfigError, match="DEEPSEEK_API_KEY"):
        chat_model("deepseek:m")
    hosted = serve("deepseek", "Hello.")
    chat_model("deepseek:m", default_headers={"X-Team": "loans"}).invoke("Hi")
    with ModelServer(["Hello."]) as local:
        chat_model(local.name).invoke("Hi")
    assert "private" not in str([hosted.requests, local.requests])
    assert hosted.requests[0].headers["authorization"] == "Bearer key-of-deepseek"
    assert hosted.requests[0].headers["x-team"] == "loans"


def test_a_key_from_the_environment_goes_to_its_own_address_only(serve):
    serve("openai")
    serve("compatible")
    with ModelServer(["Hello.", "Hello."]) as other:
        with pytest.raises(ModelConfigError, match="OPENAI_API_KEY is not sent"):
            chat_model("openai:m", base_url=other.url)
        chat_model(f"openai:m@{other.url}", api_key="given").invoke("Hi")
        chat_model(other.name).invoke("Hi")
    sent = [request.headers["authorization"] for request in other.requests]
    assert sent == ["Bearer given", "Bearer none"]


def test_a_key_given_in_code_does_not_reach_the_fallbacks(serve):
    serve("deepseek", rate_limit())
    spare = serve("qwen", "Hello.")
    model = chat_model("deepseek:m", api_key="given", fallbacks=["qwen:m"], max_retries=0)
    model.invoke("Hi")
    assert spare.requests[0].headers["authorization"] == "Bearer key-of-qwen"
    assert "given" not in repr(model) and "key-of" not in repr(model)


def test_a_garbled_key_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "“sk-private”")
    with pytest.raises(ModelConfigError, match="Check DEEPSEEK_API_KEY") as caught:
        chat_model("deepseek:m")
    assert "private" not in str(caught.value)
