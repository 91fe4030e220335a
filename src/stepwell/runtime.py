"""What a node can learn about the run that it is part of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from stepwell.config import ambient_config
from stepwell.current import CURRENT, current

if TYPE_CHECKING:
    from stepwell.store.base import BaseStore

ContextT = TypeVar("ContextT", default=Any)


def _ignore(*_: Any) -> None:
    """Stand in for a writer or a heartbeat that nobody listens to."""


class RunControl:
    """Asks one run to stop at its next step boundary. Any thread may call it."""

    def __init__(self) -> None:
        self.drain_reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        self.drain_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Where a task stands: its thread, checkpoint and attempt."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **overrides: Any) -> ExecutionInfo:
        return replace(self, **overrides)


@dataclass(frozen=True, kw_only=True)
class Runtime(Generic[ContextT]):
    """Handed to a node that has a `runtime` parameter."""

    context: ContextT = None  # type: ignore[assignment]
    store: BaseStore | None = None
    stream_writer: Callable[[Any], None] = _ignore
    heartbeat: Callable[[], None] = _ignore
    previous: Any = None
    execution_info: ExecutionInfo | None = None
    server_info: Any = None
    control: RunControl | None = None

    @property
    def idempotency_key(self) -> str:
        """Hand this to a payment or shipping API: it is the same on every attempt of this task."""
        if self.execution_info is None:
            raise RuntimeError("Only the runtime of a running node has an idempotency key.")
        return self.execution_info.task_id

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    def override(self, **overrides: Any) -> Runtime[ContextT]:
        return replace(self, **overrides)

    def merge(self, other: Runtime[ContextT]) -> Runtime[ContextT]:
        """Return this runtime with every value that `other` sets."""
        given = {f.name: v for f in fields(other) if (v := getattr(other, f.name)) is not f.default}
        return replace(self, **given)

    def patch_execution_info(self, **overrides: Any) -> Runtime[ContextT]:
        if self.execution_info is None:
            raise RuntimeError("This runtime has no execution_info to patch.")
        return replace(self, execution_info=self.execution_info.patch(**overrides))


def given_runtime(config: Any) -> Any:
    """The one in LangGraph's place for it, where programs put one to try a node by itself."""
    return config.get("configurable", {}).get("__pregel_runtime") if config else None


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """Return the running node's `Runtime`. `context_schema` only types the result."""
    given: Runtime[ContextT] | None = None if CURRENT.get() else given_runtime(ambient_config())
    return given or current("get_runtime").runtime
