"""The step after a checkpoint, as far as its notes tell it."""

from __future__ import annotations

from msgspec import Struct

from stepwell.journal.records import (
    Answered,
    Asked,
    Checkpoint,
    Failed,
    Finished,
    Note,
    Question,
    Reopened,
    Steered,
    Target,
)


class Failure(Struct, frozen=True):
    node: str
    error: str


def node_of(target: Target) -> str:
    return target if isinstance(target, str) else target.node


class Attempt:
    def __init__(self, after: Checkpoint) -> None:
        self.after = after
        self.tasks = list(map(node_of, after.next))
        self.finished: set[int] = set()
        self.failures: list[Failure] = []
        self.asked: dict[int, list[Question]] = {}
        self.answers: dict[str, Answered] = {}

    def take(self, note: Note) -> None:
        if isinstance(note, Finished):
            self.finished.add(note.result.task)
        elif isinstance(note, Failed):
            self.failures.append(Failure(self.tasks[note.task], note.error))
            if not note.keeps_result:
                self.finished.discard(note.task)
        elif isinstance(note, Asked):
            self.asked[note.task] = note.questions
        elif isinstance(note, Answered):
            self.answers |= dict.fromkeys(note.answers, note)
        elif isinstance(note, Reopened):
            self.answers.pop(note.question, None)
        elif isinstance(note, Steered):
            self.tasks += map(node_of, note.goto)

    @property
    def unfinished(self) -> list[str]:
        left = [name for task, name in enumerate(self.tasks) if task not in self.finished]
        return list(dict.fromkeys(left or self.tasks))

    @property
    def open_questions(self) -> list[tuple[str, Question]]:
        """Each with the node that asks it."""
        return [
            (self.tasks[task], question)
            for task, questions in self.asked.items()
            for question in questions
            if task not in self.finished and question.id not in self.answers
        ]
