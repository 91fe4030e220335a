"""Which checkpoint a config names, and the configs and metadata that describe one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

from stepwell.journal.bare import is_text
from stepwell.journal.codec import thaw
from stepwell.journal.records import Checkpoint

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

Config: TypeAlias = Union["RunnableConfig", Mapping[str, Any], str]
"""A config, or just a thread id."""

_MAX_THREAD_ID = 512
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Address(NamedTuple):
    thread_id: str
    ns: str = ""
    checkpoint_id: str | None = None

    @classmethod
    def of(cls, config: Config | None) -> Address:
        given = as_config(config).get("configurable") or {}
        if given.get("thread_id") is None:
            raise ValueError(
                "Checkpointer requires a thread_id. Pass a thread id as the config, or "
                '{"configurable": {"thread_id": ...}}.'
            )
        checkpoint_id = given.get("checkpoint_id")
        return cls(
            checked_thread_id(given["thread_id"]),
            given.get("checkpoint_ns") or "",
            str(checkpoint_id) if checkpoint_id else None,
        )

    def config(self, checkpoint_id: str, parents: Mapping[str, str]) -> RunnableConfig:
        given: dict[str, Any] = {
            "thread_id": self.thread_id,
            "checkpoint_ns": self.ns,
            "checkpoint_id": checkpoint_id,
        }
        if parents:
            given["checkpoint_map"] = {**parents, self.ns: checkpoint_id}
        return {"configurable": given}

    def parent_config(self, checkpoint: Checkpoint) -> RunnableConfig | None:
        return self.config(checkpoint.parent, checkpoint.parents) if checkpoint.parent else None


def as_config(config: Config | None) -> Mapping[str, Any]:
    if isinstance(config, str):
        return {"configurable": {"thread_id": config}}
    if config is not None and not isinstance(config, dict | Mapping):
        raise TypeError(f"A config is a dict or a thread id as a string, not {config!r}.")
    return config or {}


def checked_thread_id(given: object) -> str:
    thread_id = str(given)
    if len(thread_id) > _MAX_THREAD_ID or "\0" in thread_id or not is_text(thread_id):
        raise ValueError(
            f"A thread id is text of at most {_MAX_THREAD_ID} characters, without NUL; "
            f"got {thread_id[:40]!r}."
        )
    return thread_id


def metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    own = {"source": checkpoint.source, "step": checkpoint.step, "parents": checkpoint.parents}
    actor = {} if checkpoint.actor is None else {"actor": checkpoint.actor}
    return {**own, **thaw(checkpoint.metadata), **own, **actor}


def matches(checkpoint: Checkpoint, wanted: Mapping[str, Any]) -> bool:
    found = metadata(checkpoint)
    return all(found.get(key) == value for key, value in wanted.items())


def timestamp(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat()
