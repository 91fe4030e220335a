"""A thread's state as clients see it. Every state leaves through here, with its secrets masked."""

from collections.abc import Iterator, Mapping
from typing import Any

from stepwell.checkpoint.audit import AuditEntry
from stepwell.checkpoint.shown import scrubbed
from stepwell.constants import INTERRUPT
from stepwell.controls.secrets import Mask
from stepwell.graph.compiled import AnyGraph
from stepwell.server.wire import plain
from stepwell.types import PregelTask, StateSnapshot


class View:
    def __init__(self, graph: AnyGraph) -> None:
        self.graph = graph
        inner = (one.plan.secrets for _, one in graph.get_subgraphs(recurse=True))
        self.secrets = frozenset(graph.plan.secrets).union(*inner)

    def mask(self, *snapshots: StateSnapshot) -> Any:
        """A function that makes a value of these snapshots plain and safe to show."""
        if not self.secrets:
            return plain
        mask = Mask(self.secrets)
        for snapshot in snapshots:
            for values in _all_values(snapshot):
                mask.learn_from(values)
        return lambda value: mask.value(plain(value))

    def input(self, given: Any) -> Any:
        mask = Mask(self.secrets)
        mask.learn_from(given)
        return mask.value(given)

    def state(self, snapshot: StateSnapshot, show: Any = None) -> dict[str, Any]:
        show = show or self.mask(snapshot)
        return {
            "values": show(snapshot.values),
            "next": list(snapshot.next),
            "tasks": [self._task(task, show) for task in snapshot.tasks],
            "metadata": show(snapshot.metadata or {}),
            "created_at": snapshot.created_at,
            "checkpoint": place(snapshot.config),
            "parent_checkpoint": snapshot.parent_config and place(snapshot.parent_config),
            "interrupts": show(snapshot.interrupts),
        }

    def _task(self, task: PregelTask, show: Any) -> dict[str, Any]:
        inner = task.state
        error = task.error if isinstance(task.error, str | None) else repr(task.error)
        return {
            "id": task.id,
            "name": task.name,
            "path": plain(task.path),
            "error": error and show(scrubbed(error)),
            "interrupts": show(task.interrupts),
            "checkpoint": place(inner) if isinstance(inner, dict) else None,
            "state": self.state(inner, show) if isinstance(inner, StateSnapshot) else None,
            "result": show(task.result),
        }

    def read(self, config: Any) -> tuple[StateSnapshot, Any]:
        """A snapshot and its mask, which knows the secrets of running subgraphs too."""
        snapshot = self.graph.get_state(config, subgraphs=bool(self.secrets))
        return snapshot, self.mask(snapshot)

    def output(self, thread_id: str) -> Any:
        """What `invoke` would return for the thread as it stands."""
        snapshot, show = self.read(thread_id)
        values, plan = snapshot.values, self.graph.plan
        if isinstance(values, dict) and not plan.only_field:
            values = {name: values[name] for name in plan.output.names if name in values}
        if snapshot.interrupts:
            values = {
                **(values if isinstance(values, dict) else {}),
                INTERRUPT: snapshot.interrupts,
            }
        return show(values)

    def audit(self, thread_id: str) -> list[dict[str, Any]]:
        past = self.graph.get_state_history(thread_id) if self.secrets else ()
        show = self.mask(*past)
        return [show(_entry(entry)) for entry in self.graph.get_audit_trail(thread_id)]


def _entry(entry: AuditEntry) -> dict[str, Any]:
    return {
        **vars(entry),
        "changes": [change._asdict() for change in entry.changes],
        "answers": [answer._asdict() for answer in entry.answers],
        "errors": [scrubbed(error) for error in entry.errors],
    }


def _all_values(snapshot: StateSnapshot) -> Iterator[Any]:
    yield snapshot.values
    for task in snapshot.tasks:
        yield task.result
        if isinstance(task.state, StateSnapshot):
            yield from _all_values(task.state)


def place(config: Mapping[str, Any]) -> dict[str, Any]:
    given = config["configurable"]
    found = {
        "thread_id": given["thread_id"],
        "checkpoint_ns": given.get("checkpoint_ns", ""),
        "checkpoint_id": given.get("checkpoint_id"),
    }
    return found | (
        {"checkpoint_map": given["checkpoint_map"]} if "checkpoint_map" in given else {}
    )
