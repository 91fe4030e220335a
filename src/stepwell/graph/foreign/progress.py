"""LangGraph's checkpoints as plain values, which the journal can hold and give back."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from langgraph import types as their_types
from langgraph.checkpoint.memory import InMemorySaver

from stepwell.journal.structure import clone
from stepwell.types import Send

Saved = dict[str, Any]


@dataclass
class Question:
    key: str
    """Gives it its id on the thread."""
    their_id: str
    value: Any
    schema: Any


@dataclass
class Progress:
    """Where a graph stopped short of its end."""

    checkpoints: list[Saved]
    questions: list[Question]
    writes: list[Any]
    """What its nodes have written to fields that the parent reduces."""


class _Copies:
    """LangGraph's own serializer would change some values, and refuse others."""

    def dumps_typed(self, value: Any) -> tuple[str, Any]:
        return "copy", clone(value)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return clone(data[1])


class Saver(InMemorySaver):
    """Lives for one leg, and is filled from the journal."""

    def __init__(self, checkpoints: list[Saved]) -> None:
        super().__init__(serde=_Copies())
        for saved in checkpoints:
            self._restore(saved)

    def export(self) -> list[Saved]:
        return [
            {
                "config": saved.parent_config or _without_id(saved.config),
                "checkpoint": _with_sends(saved.checkpoint, their_types.Send, Send),
                "metadata": saved.metadata,
                "writes": [
                    [task, channel, _with_sends(value, their_types.Send, Send)]
                    for task, channel, value in saved.pending_writes or ()
                    if not isinstance(value, BaseException)
                ],
            }
            for saved in self.list(None)
        ]

    def _restore(self, saved: Saved) -> None:
        checkpoint = _with_sends(saved["checkpoint"], Send, their_types.Send)
        versions = checkpoint["channel_versions"]
        config = self.put(saved["config"], checkpoint, saved["metadata"], versions)
        by_task = defaultdict(list)
        for task, channel, value in saved["writes"]:
            by_task[task].append((channel, _with_sends(value, Send, their_types.Send)))
        for task, writes in by_task.items():
            self.put_writes(config, writes, task)


def _without_id(config: Any) -> dict[str, Any]:
    return {"configurable": {**config["configurable"], "checkpoint_id": None}}


def _with_sends(value: Any, old: Any, new: Any) -> Any:
    if type(value) is old:
        return new(value.node, value.arg)
    if type(value) is dict:
        return {key: _with_sends(item, old, new) for key, item in value.items()}
    return [_with_sends(item, old, new) for item in value] if type(value) is list else value
