"""The providers, and turning a model's name into an address and a key."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit


class ModelConfigError(ValueError):
    """A model's name, address or key is missing or wrong."""


@dataclass(frozen=True)
class Preset:
    """What a provider accepts in all of its modes, thinking included."""

    variables: str  # the start of its environment variables' names
    base_url: str | None
    # The strongest `response_format`.
    json: Literal["json_schema", "json_object"] | None = None
    # Whether it takes `tool_choice="required"`.
    forces_tools: bool = False
    # Whether every assistant turn of a tool loop must carry `reasoning_content`.
    needs_reasoning: bool = False


PRESETS = {
    "hunyuan": Preset("TOKENHUB", "https://tokenhub.tencentmaas.com/v1", needs_reasoning=True),
    "qwen": Preset("DASHSCOPE", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "deepseek": Preset("DEEPSEEK", "https://api.deepseek.com", "json_object", needs_reasoning=True),
    "glm": Preset("ZHIPUAI", "https://open.bigmodel.cn/api/paas/v4", "json_object"),
    "openai": Preset("OPENAI", "https://api.openai.com/v1", "json_schema", forces_tools=True),
    "compatible": Preset("COMPATIBLE", None, "json_schema", forces_tools=True),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    base_url: str
    api_key: str = field(repr=False)


def resolve(name: str, base_url: str | None = None, api_key: str | None = None) -> Endpoint:
    """Read "provider:model" or "provider:model@URL"."""
    # Models' own names may hold ":" and "@".
    name, *url_in_name = re.split(r"@(?=https?://)", name.strip(), maxsplit=1)
    provider, _, model = (part.strip() for part in name.partition(":"))
    provider = provider.lower()
    if provider not in PRESETS or not model:
        raise ModelConfigError(
            f'Cannot read the model name {name!r}. Write "provider:model", where the provider is '
            f"one of {', '.join(PRESETS)}; for your own server, "
            '"compatible:model@http://host:port/v1".'
        )
    if base_url and url_in_name:
        raise ModelConfigError(f"{name!r} has an address both after its @ and in base_url=.")
    preset = PRESETS[provider]
    own_url = _variable(preset, "BASE_URL") or _variable(preset, "API_BASE") or preset.base_url
    url = base_url or next(iter(url_in_name), own_url) or ""
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ModelConfigError(
            f"{name!r} needs an address that starts with http:// or https://. Write "
            f'"{name}@http://host:port/v1", or set {preset.variables}_BASE_URL.'
        )
    at_home = own_url is not None and url.rstrip("/") == own_url.rstrip("/")
    return Endpoint(provider, model, url, _key(name, preset, at_home, api_key))


def _key(name: str, preset: Preset, at_home: bool, given: str | None) -> str:
    """The key in the environment belongs to the provider's own address, and goes nowhere else."""
    variable = f"{preset.variables}_API_KEY"
    key = (given or "").strip() or (_variable(preset, "API_KEY") if at_home else "")
    if not re.fullmatch(r"[!-~]*", key):
        # The HTTP library's own error would quote the key.
        raise ModelConfigError(
            f"The key for {name!r} holds a space or a non-ASCII character. "
            f"Check {'api_key=' if given else variable}."
        )
    if key:
        return key
    if preset.base_url is None:
        return "none"  # The client insists on a key, and local servers ignore it.
    if at_home:
        raise ModelConfigError(f"{name!r} needs a key: set {variable}, or pass api_key=.")
    raise ModelConfigError(
        f"{name!r} was given another address than its provider's, where {variable} is not sent. "
        f"Put the address in {preset.variables}_BASE_URL instead, or pass api_key=."
    )


def _variable(preset: Preset, suffix: str) -> str:
    return os.environ.get(f"{preset.variables}_{suffix}", "").strip()
