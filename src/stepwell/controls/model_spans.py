"""A span and metrics for each LangChain model call, by OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from opentelemetry import context, trace

from stepwell.controls.spans import Timed, context_of, has_span, meter, timer
from stepwell.controls.telemetry import Observer
from stepwell.current import CURRENT
from stepwell.engine.run import Run
from stepwell.engine.scope import BY_NAMESPACE, Scope

_CALLS = timer("gen_ai.client.operation.duration", "A model call")
_TOKENS = meter.create_histogram(
    "gen_ai.client.token.usage",
    "{token}",
    "Tokens into and out of a model call",
    explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
)


class ModelSpans(BaseCallbackHandler):
    run_inline = is_stepwells = True

    def __init__(self, observer: Observer, root: Run) -> None:
        self._observer, self._root = observer, root
        self.open: dict[UUID, Timed] = {}

    def on_llm_start(self, serialized: Any, prompts: Any, **call: Any) -> None:
        self._start("text_completion", call)

    def on_chat_model_start(self, serialized: Any, messages: Any, **call: Any) -> None:
        self._start("chat", call)

    def _start(self, operation: str, call: dict[str, Any]) -> None:
        given, above = call.get("metadata") or {}, context.get_current()
        scope = CURRENT.get() or BY_NAMESPACE.get(given.get("langgraph_checkpoint_ns", ""))
        if isinstance(scope, Scope):
            # A run of its own inside a node inherits this handler, and has another.
            if scope.run.root is not self._root:
                return
            above = above if has_span(above) else context_of(scope)
        model = given.get("ls_model_name") or ""
        labels = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": given.get("ls_provider") or "",
            "gen_ai.request.model": model,
        }
        self.open[call["run_id"]] = Timed.start(
            f"{operation} {model}".strip(), above, _CALLS, labels, {}, kind=trace.SpanKind.CLIENT
        )

    def on_llm_end(self, response: Any, **call: Any) -> None:
        if (timed := self.open.pop(call["run_id"], None)) is None:
            return
        first = next((one for choices in response.generations for one in choices), None)
        usage = getattr(getattr(first, "message", None), "usage_metadata", None) or {}
        for way in ("input", "output"):
            if (count := usage.get(f"{way}_tokens")) is not None:
                timed.span.set_attribute(f"gen_ai.usage.{way}_tokens", count)
                _TOKENS.record(count, timed.labels | {"gen_ai.token.type": way})
        timed.end()

    def on_llm_error(self, error: BaseException, **call: Any) -> None:
        if (timed := self.open.pop(call["run_id"], None)) is not None:
            timed.note(error, self._observer.message(self._root, error))
            timed.end()
