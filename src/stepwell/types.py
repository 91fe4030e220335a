"""The small values that programs pass to a graph and get back from it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import GenericAlias
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeAlias,
    TypeVar,
    Union,
)

from stepwell.constants import INTERRUPT
from stepwell.current import current

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.checkpoint.base import BaseCheckpointSaver

All: TypeAlias = Literal["*"]
Durability: TypeAlias = Literal["sync", "async", "exit"]
StreamMode: TypeAlias = Literal[
    "values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools"
]
StreamWriter: TypeAlias = Callable[[Any], None]
Checkpointer: TypeAlias = Union[bool, "BaseCheckpointSaver", None]

N = TypeVar("N")
OutputT = TypeVar("OutputT")

_NOT_TRANSIENT = (
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    OSError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)


def default_retry_on(error: Exception) -> bool:
    """Retry lost connections, HTTP 5xx, and whatever does not look like a bug."""
    if isinstance(error, ConnectionError):
        return True
    for library, name in (("httpx", "HTTPStatusError"), ("requests", "HTTPError")):
        if isinstance(error, getattr(sys.modules.get(library), name, ())):
            response = getattr(error, "response", None)
            return response is None or 500 <= response.status_code < 600
    return not isinstance(error, _NOT_TRANSIENT)


class RetryPolicy(NamedTuple):
    """When to run a failed node again. Intervals are in seconds."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        default_retry_on
    )


@dataclass(frozen=True, kw_only=True)
class CachePolicy:
    """Reuse a node's result for `ttl` seconds. The default key is the node's whole input."""

    key_func: Callable[..., str | bytes] | None = None
    ttl: float | None = None

    __class_getitem__: ClassVar[Any] = classmethod(GenericAlias)


@dataclass(frozen=True, kw_only=True)
class TimeoutPolicy:
    """Limits on one attempt of an async node: in all, and without a sign of progress."""

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    @classmethod
    def coerce(cls, value: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """Return a policy whose limits are positive numbers of seconds."""
        if value is None:
            return None
        given = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if given.refresh_on not in ("auto", "heartbeat"):
            raise ValueError("refresh_on must be 'auto' or 'heartbeat'.")
        if given.run_timeout is None and given.idle_timeout is None:
            raise ValueError("A TimeoutPolicy needs run_timeout, idle_timeout or both.")
        return cls(
            run_timeout=seconds(given.run_timeout, "run_timeout"),
            idle_timeout=seconds(given.idle_timeout, "idle_timeout"),
            refresh_on=given.refresh_on,
        )


def seconds(value: float | timedelta | None, name: str) -> float | None:
    if value is None:
        return None
    number = value.total_seconds() if isinstance(value, timedelta) else float(value)
    if not number > 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}.")
    return number


@dataclass(frozen=True, kw_only=True)
class TracePolicy:
    """Changes what callbacks are told about a node, not what the node sees."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


@dataclass(init=False, repr=False, unsafe_hash=True, slots=True)
class Send:
    """Run `node` in the next step with `arg` as its input."""

    node: str
    arg: Any
    timeout: TimeoutPolicy | None

    def __init__(
        self, /, node: str, arg: Any, *, timeout: float | timedelta | TimeoutPolicy | None = None
    ) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


NO_ANSWER: Any = object()


@dataclass(frozen=True, init=False, repr=False)
class Command(Generic[N]):
    """Update the state, choose the next nodes, or answer a question."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = None
    goto: Send | Sequence[Send | N] | N = ()
    resumes: bool = field(default=False, compare=False)
    """Whether `resume` was given, since `None` is an answer too."""

    def __init__(
        self,
        *,
        graph: str | None = None,
        update: Any = None,
        resume: Any = NO_ANSWER,
        goto: Send | Sequence[Send | N] | N = (),
        resumes: bool = True,
    ) -> None:
        if resume is NO_ANSWER:
            resume, resumes = None, False
        resumes = resumes or resume is not None
        vars(self).update(graph=graph, update=update, resume=resume, goto=goto, resumes=resumes)
        if len(Command.__bases__) == 1 and (module := sys.modules.get(_TOOL_MESSAGES)):
            # A LangChain tool passes on only results of this class, and turns others into text.
            # Inheriting from it at import would load LangChain into every program.
            Command.__bases__ = (Command.__bases__[0], module.ToolOutputMixin)

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("graph", "update", "resume", "goto")}
        return f"Command({', '.join(f'{k}={v!r}' for k, v in given.items() if v)})"


_TOOL_MESSAGES = "langchain_core.messages.tool"


@dataclass(slots=True)
class Overwrite:
    """Write `value` to a field without going through its reducer."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


@dataclass(slots=True)
class Interrupt:
    """A question that a paused node asks. Answer it with `Command(resume={id: answer})`."""

    value: Any
    id: str = "placeholder-id"
    response_schema: dict[str, Any] | None = field(default=None, kw_only=True)
    deadline: datetime | None = field(default=None, kw_only=True, repr=False)

    __class_getitem__: ClassVar[Any] = classmethod(GenericAlias)


def interrupt(
    value: Any,
    *,
    response_schema: dict[str, Any] | type | None = None,
    timeout: float | timedelta | None = None,
    default: Any = NO_ANSWER,
) -> Any:
    """Pause the run to ask `value`. On resume the node runs again, and this returns the answer.

    A class as `response_schema` validates the answer; a JSON schema only describes it. After
    `timeout` seconds an answer is refused, and the next resume returns `default`, or with none
    raises `InterruptTimeoutError` here.
    """
    return current("interrupt").ask(value, response_schema, seconds(timeout, "timeout"), default)


class PregelTask(NamedTuple):
    """One task of the step that follows a checkpoint."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Exception | str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: RunnableConfig | StateSnapshot | None = None
    result: Any = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: RunnableConfig | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]


class StateUpdate(NamedTuple):
    """One edit in `bulk_update_state`."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


@dataclass(frozen=True)
class GraphOutput(Generic[OutputT]):
    """What `invoke(..., version="v2")` returns."""

    value: OutputT
    interrupts: tuple[Interrupt, ...] = ()

    def _items(self) -> dict[str, Any]:
        value = self.value
        items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return {**items, INTERRUPT: self.interrupts} if self.interrupts else items

    def __getitem__(self, key: str) -> Any:
        return self.interrupts if key == INTERRUPT else self._items()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items()
