"""What requests may hold. A field that is not named here is refused."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from stepwell.types import Durability

_INTERNAL = re.compile(r"__|checkpoint_(id|ns|map)$")
# A RemoteGraph passes on these of the run that calls it. This run has its own.
_CALLERS = re.compile(r"langgraph_|(run|assistant|graph)_id$|__pregel_durability$")


def _without_nul(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("it cannot hold the character NUL")
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _without_nul(item)
    return value


def _public(given: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in given.items() if not _CALLERS.match(key)}
    if internal := [key for key in kept if _INTERNAL.match(key)]:
        raise ValueError(f"{internal[0]!r} is set by the server, and not by a request")
    return kept


ID_PATTERN = r"^[^\x00-\x1f\x7f/]+$"
Id = Annotated[str, Field(min_length=1, max_length=256, pattern=ID_PATTERN)]
Text = Annotated[str, Field(max_length=10_000), AfterValidator(_without_nul)]
Object = dict[str, Any]
Metadata = Annotated[Object, AfterValidator(_without_nul)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
Nodes = Literal["*"] | list[str]
Mode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


class Page(Body):
    limit: Limit = 10
    offset: Offset = 0
    sort_order: Literal["asc", "desc"] | None = None

    def of(self, found: list[dict[str, Any]], sort_by: str | None) -> list[dict[str, Any]]:
        found.sort(
            key=lambda one: one[sort_by or "created_at"] or "", reverse=self.sort_order != "asc"
        )
        return found[self.offset : self.offset + self.limit]


class Config(Body):
    configurable: Annotated[Object, AfterValidator(_public)] | None = None
    tags: list[str] | None = None
    metadata: Metadata | None = None
    recursion_limit: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    run_name: Text | None = None


class Place(Body):
    thread_id: Id | None = None
    checkpoint_ns: Text | None = None
    checkpoint_id: Text | None = None
    checkpoint_map: dict[Text, Text] | None = None


class AtCheckpoint(Body):
    checkpoint: Place | None = None
    checkpoint_id: Id | None = None

    def place(self) -> dict[str, Any]:
        given = self.checkpoint.given() if self.checkpoint else {}
        given |= {"checkpoint_id": self.checkpoint_id} if self.checkpoint_id else {}
        return {name: value for name, value in given.items() if value}


class SendBody(Body):
    node: str
    input: Any = None


class CommandBody(Body):
    update: Object | list[tuple[str, Any]] | None = None
    resume: Any = None
    goto: str | SendBody | list[str | SendBody] | None = None


class RunSettings(Body):
    """What a run and a cron have in common."""

    input: Any = None
    metadata: Metadata | None = None
    config: Config | None = None
    context: Object | None = None
    interrupt_before: Nodes | None = None
    interrupt_after: Nodes | None = None
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback"] | None = None
    stream_mode: Mode | list[Mode] | None = None
    stream_subgraphs: bool | None = None
    stream_resumable: bool | None = Field(None, description="Every stream is resumable.")
    durability: Durability | None = None
    checkpoint_during: bool | None = None


class RunBody(RunSettings, AtCheckpoint):
    assistant_id: Id
    command: CommandBody | None = None
    if_not_exists: Literal["reject", "create"] | None = None
    on_completion: Literal["delete", "keep"] | None = None
    on_disconnect: Literal["continue", "cancel"] | None = None
    after_seconds: Annotated[float, Field(ge=0, le=10 * 365 * 86400)] | None = None
    strict_resume: bool | None = Field(None, description="A stale answer is always refused.")


class BatchedRun(RunBody):
    thread_id: Id | None = None


class CronChange(RunSettings):
    schedule: Text | None = None
    timezone: Text | None = None
    end_time: AwareDatetime | None = None
    enabled: bool | None = None
    on_run_completed: Literal["delete", "keep"] | None = None


class CronBody(CronChange):
    assistant_id: Id
    schedule: Text
