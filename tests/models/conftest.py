import os
from contextlib import ExitStack

import pytest

from stepwell.models.presets import PRESETS
from tests.model_server import ModelServer, Quirks

_HOSTED = {"auto_tool_choice_only": True, "unknown_fields": ("max_completion_tokens",)}
# Each provider at its strictest, which is in thinking mode.
QUIRKS = {
    "hunyuan": Quirks(needs_reasoning=True, response_formats=(), **_HOSTED),
    "qwen": Quirks(response_formats=(), **_HOSTED),
    "deepseek": Quirks(
        needs_reasoning=True, response_formats=("json_object",), text_content_only=True, **_HOSTED
    ),
    "glm": Quirks(response_formats=("json_object",), **_HOSTED),
    "openai": Quirks(unknown_fields=("max_tokens",)),
    "compatible": Quirks(unknown_fields=("max_completion_tokens",)),
}


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch):
    prefixes = ("STEPWELL_MODEL", *(preset.variables + "_" for preset in PRESETS.values()))
    for name in list(os.environ):
        if name.startswith(prefixes):
            monkeypatch.delenv(name)


@pytest.fixture
def serve(monkeypatch):
    """Start a server with a provider's quirks, and point that provider's preset at it."""
    with ExitStack() as stack:

        def start(provider, *script):
            server = stack.enter_context(ModelServer(script, quirks=QUIRKS[provider]))
            monkeypatch.setenv(f"{PRESETS[provider].variables}_BASE_URL", server.url)
            monkeypatch.setenv(f"{PRESETS[provider].variables}_API_KEY", f"key-of-{provider}")
            return server

        yield start


@pytest.fixture(params=PRESETS)
def provider(request):
    return request.param
