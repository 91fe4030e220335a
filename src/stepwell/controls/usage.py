"""Telling a meter of every LangChain model call in a run."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from stepwell.controls.budget import Meter


class Usage(BaseCallbackHandler):
    run_inline = raise_error = is_stepwells = True

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._models: dict[UUID, str] = {}

    def on_llm_start(self, serialized: Any, prompts: Any, **call: Any) -> None:
        self.meter.model_starting()
        self._models[call["run_id"]] = (call.get("metadata") or {}).get("ls_model_name", "")

    def on_chat_model_start(self, serialized: Any, messages: Any, **call: Any) -> None:
        self.on_llm_start(serialized, messages, **call)

    def on_llm_end(self, response: Any, **call: Any) -> None:
        self._count(response, self._models.pop(call["run_id"], ""))

    def on_llm_error(self, error: BaseException, **call: Any) -> None:
        self._models.pop(call["run_id"], None)

    def _count(self, response: Any, asked_for: str) -> None:
        first = next((one for choices in response.generations for one in choices), None)
        message = getattr(first, "message", None)
        usage = getattr(message, "usage_metadata", None)
        if usage is None and (raw := (response.llm_output or {}).get("token_usage")):
            usage = {
                "input_tokens": raw["prompt_tokens"],
                "output_tokens": raw["completion_tokens"],
            }
        answered_by = getattr(message, "response_metadata", {}).get("model_name", "")
        self.meter.model_ended(asked_for or answered_by, usage)
