"""Questions and their answers, under the ids that Stepwell will derive when the nodes run again.

LangGraph keeps a task's last question, and the list of the answers before it. It repeats a
question of a subgraph or a `@task` in every task above the one that asked it.
"""

from __future__ import annotations

from collections.abc import Iterator

from stepwell.engine.questions import _question_id
from stepwell.journal.codec import Tree, freeze
from stepwell.journal.records import Question
from stepwell.transfer.from_langgraph.outline import ANSWERS, ASKED
from stepwell.transfer.from_langgraph.tasks import Tasks, Work
from stepwell.transfer.from_langgraph.values import Values
from stepwell.types import Interrupt


class Asking:
    def __init__(self, tasks: Tasks, values: Values) -> None:
        self._tasks, self._values = tasks, values

    def questions(self, task: Work) -> list[tuple[str, Question]]:
        """Those that are open, or the last of a task that has finished. Each has its former id."""
        if task.is_done:
            # Which of its questions that was is not stored, so the id must match none of them.
            return [_question(f"{task.id}/past/{n}", q) for n, q in enumerate(self._asked(task))]
        found = []
        for seed, work in self._askers(task):
            below = {q.id for inner in self._below(work) for q in self._asked(inner)}
            own = [q for q in self._asked(work) if q.id not in below]
            found += [_question(f"{seed}/{len(self._answers(work))}", q) for q in own[:1]]
        return found

    def answers(self, task: Work) -> dict[str, Tree]:
        return {
            _question_id(f"{seed}/{number}"): freeze(answer)
            for seed, work in self._askers(task)
            for number, answer in enumerate(self._answers(work))
        }

    def _askers(self, work: Work) -> Iterator[tuple[str, Work]]:
        """All that is unfinished in `work`, each with what its questions' ids are made from."""
        if work.is_done:
            return
        yield f"{work.scope}/", work
        if work.handler is not None:
            yield f"{work.id}/handling", work.handler
        heads = {step.ns: step for step in work.subgraphs}.values()
        for inner in (*work.calls, *(task for head in heads for task in self._tasks.of[head])):
            yield from self._askers(inner)

    def _below(self, work: Work) -> list[Work]:
        return [*work.calls, *(task for step in work.subgraphs for task in self._tasks.of[step])]

    def _asked(self, work: Work) -> list[Interrupt]:
        return list(self._values.value(work.writer.signals.get(ASKED, ())))

    def _answers(self, work: Work) -> list[object]:
        return list(self._values.value(work.writer.signals.get(ANSWERS, ())))


def _question(seed: str, asked: Interrupt) -> tuple[str, Question]:
    return asked.id, Question(
        _question_id(seed), freeze(asked.value), freeze(asked.response_schema)
    )
