"""Everything that Stepwell raises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from stepwell.types import Command, Interrupt


class GraphRecursionError(RecursionError):
    """The run took more steps than its `recursion_limit`."""


class InvalidUpdateError(Exception):
    """An update or a route was refused, and nothing of its step was committed."""


class UnstorableValueError(InvalidUpdateError, TypeError):
    """A value could not be stored so that it comes back exactly."""


class InvalidRouteError(InvalidUpdateError, ValueError, KeyError):
    """A route leads to no node. It is a `KeyError` too, as a miss in a path map is."""

    __str__ = Exception.__str__


class InvalidGraphError(ValueError):
    """`compile()` found structural mistakes. `problems` lists each with its fix."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n- ".join(["The graph cannot be compiled:", *self.problems])


class EmptyInputError(Exception):
    """There was no input, and no checkpoint to go on from."""


class ConcurrencyError(RuntimeError):
    """Another run holds the thread, took it over, or moved it past `expect_head`."""


class StorageError(RuntimeError):
    """The store could not be read or written. Its last good checkpoint stands."""


class CorruptRecordError(StorageError):
    """A stored record is damaged or missing."""


class FormatVersionError(StorageError):
    """The store was written by a newer Stepwell."""


class UnknownInterruptError(RuntimeError):
    """An answer names no open question. It is raised before anything is written."""

    def __init__(
        self,
        message: str,
        *,
        reason: Literal["not_pending", "empty_map", "ambiguous"] = "not_pending",
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class GraphBubbleUp(BaseException):
    """Control flow on its way out of a node; `except Exception` does not stop a pause."""


class GraphInterrupt(GraphBubbleUp):
    """A pause on its way from `interrupt()` to the top-level graph."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        return tuple(self.args[0])


class ParentCommand(GraphBubbleUp, Exception):
    """A `Command(graph=Command.PARENT)` on its way to the parent graph."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp, Exception):
    """The run stopped between two steps because `RunControl.request_drain()` was called."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Graph drained: {self.reason}"


class BudgetExceededError(GraphBubbleUp, Exception):
    """A limit of the run's or the thread's budget was reached. The thread can go on."""

    def __init__(self, span: str, measure: str, limit: float, used: float) -> None:
        super().__init__(span, measure, limit, used)
        self.span, self.measure, self.limit, self.used = span, measure, limit, used

    def __str__(self) -> str:
        option = "budget" if self.span == "run" else "thread_budget"
        return (
            f"The {self.span}'s limit of {self.limit:g} on {self.measure} is reached "
            f"({self.used:g} used). To go on, resume with a higher {option}=Budget(...)."
        )


class InterruptTimeoutError(TimeoutError):
    """Raised by `interrupt(timeout=...)`, inside the node, if it has no answer or default."""


class RulesError(ValueError):
    """Rules could not be read, do not fit their graph, or could not be applied to a state."""


class UndoneError(ValueError):
    """A replay or a fork would build on work that has been undone since."""


class VersionError(ValueError):
    """A thread cannot be brought to this version of its graph."""


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` receives: the node that failed, and its exception."""

    node: str
    error: BaseException


class NodeTimeoutError(Exception):
    """An attempt ran past its timeout. It is no `OSError`, so the default policy retries it."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = idle_timeout if kind == "idle" else run_timeout
        if self.timeout is None:
            raise ValueError(f"A timeout of kind {kind!r} needs {kind}_timeout.")
        super().__init__(
            f"Node {node!r} exceeded its {kind} timeout of {self.timeout:.3f}s "
            f"(elapsed: {elapsed:.3f}s)."
        )


class NodeCancelledError(Exception):
    """A node raised `asyncio.CancelledError` although nobody cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        super().__init__(message or f"Node {node!r} raised asyncio.CancelledError")
        self.node = node


def is_invalid_resume(error: BaseException) -> bool:
    """Say whether `error` came from an answer that its `response_schema` rejects."""
    return hasattr(error, "rejected_interrupt_id")
