"""Refusing the pause of a LangGraph graph that a node's own code has called.

LangGraph takes such a call for a run of its own, and returns as if it had ended. Nothing could
resume it, so the node would go on without the answer.
"""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent

from stepwell.current import CURRENT
from stepwell.graph.foreign.guest import Inside

SEPARATE = "separate_run"
"""The tag by which a caller says that it deals with the pauses itself."""


class _Guard(GraphCallbackHandler):
    run_inline = raise_error = is_stepwells = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True

    def __init__(self) -> None:
        self._separate: set[UUID] = set()

    def on_chain_start(self, serialized: Any, inputs: Any, **call: Any) -> None:
        if SEPARATE in (call.get("tags") or ()):
            self._separate.add(call["run_id"])

    def on_chain_end(self, outputs: Any, **call: Any) -> None:
        self._separate.discard(call["run_id"])

    def on_chain_error(self, error: BaseException, **call: Any) -> None:
        self._separate.discard(call["run_id"])

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        if event.run_id not in self._separate and not isinstance(CURRENT.get(), Inside):
            raise RuntimeError(
                "A graph made by LangGraph has paused inside a function, where this thread could "
                "not resume it. Make it a node: add_node(name, agent). A function can call a "
                "Stepwell graph that has it as its one node. If it has a saver and a thread of its "
                f'own, and you resume it yourself, call it with the tag "{SEPARATE}".'
            )


GUARD = _Guard()
