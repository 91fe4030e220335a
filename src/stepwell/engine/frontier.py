"""What runs next. The work here follows the nodes that ran, never the size of the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from stepwell.engine.plan import Node, Plan
from stepwell.engine.task import Destination, Task


class Frontier:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.tasks: list[Task] = []
        self.joins: dict[str, list[str]] = {}
        """The sources that have finished, for each join that still waits."""
        self.deferred: list[str] = []

    def advance(self, finished: Iterable[Task]) -> None:
        """Replace the tasks with those that the finished ones lead to."""
        targets: list[Destination] = []
        for task in finished:
            outcome, node = task.outcome, self.plan.nodes[task.name]
            assert outcome is not None
            if outcome.goto:
                targets += outcome.goto
            if outcome.is_handled:
                continue
            if node.successors:
                targets += node.successors
            if outcome.routes:
                targets += outcome.routes
            if node.joins:
                targets += self._joined(node)
        if len(targets) == 1 and not self.joins and not self.deferred:
            to = targets[0]
            self.tasks = [Task(to) if type(to) is str else Task(to.node, 0, to)]  # type: ignore[union-attr, arg-type]
        else:
            self.tasks = []
            if targets or self.joins or self.deferred:
                self.add(targets)

    def _joined(self, node: Node) -> Iterator[str]:
        for join in node.joins:
            seen = sorted({*self.joins.get(join.name, ()), node.name})
            self.joins = {**self.joins, join.name: seen}
            if join.sources.issubset(seen):
                yield join.target

    def add(self, targets: Sequence[Destination]) -> None:
        """Plan more tasks beside those that are planned already."""
        sent = [task for task in self.tasks if task.send is not None]
        pulled = {task.name: task for task in self.tasks if task.send is None}
        for target in targets:
            if not isinstance(target, str):
                sent.append(Task(target.node, 0, target))
            elif self.plan.nodes[target].is_deferred and target not in pulled:
                self.deferred = sorted({*self.deferred, target})
            elif target not in pulled:
                pulled[target] = Task(target)
        if not pulled:
            pulled, self.deferred = {name: Task(name) for name in self.deferred}, []
        if self.joins:
            self.joins = {n: seen for n, seen in self.joins.items() if self._waits(n, pulled)}
        self.tasks = [*sent, *(pulled[name] for name in sorted(pulled))]
        for index, task in enumerate(self.tasks):
            task.index = index

    def _waits(self, name: str, starting: dict[str, Task]) -> bool:
        join = self.plan.joins.get(name)
        return join is not None and not (
            join.target in starting and join.sources.issubset(self.joins[name])
        )
