"""A node that LangGraph runs, from its input to its output, across any number of stops.

Each leg that stops short is recorded as a call, with LangGraph's checkpoints as its result. When
the node runs again it reads those records back, collects the answers, and starts the next leg.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any, NoReturn, cast

from langgraph import errors as their_errors
from pydantic import AfterValidator

from stepwell.effects import Machine
from stepwell.engine import calls
from stepwell.engine.contribution import Contribution
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome, Write
from stepwell.errors import GraphInterrupt, ParentCommand, UnstorableValueError
from stepwell.graph.foreign.guest import Guest
from stepwell.graph.foreign.leg import Leg
from stepwell.graph.foreign.progress import Progress, Question
from stepwell.journal.structure import extends, same
from stepwell.types import Command, Overwrite

_REFUSALS = (ValueError, LookupError, TypeError)
"""What code raises for an answer that it cannot use."""


class _Finished(Exception):
    """Keeps the last leg from being recorded: the node's own record follows at once."""


def visit(guest: Guest, scope: Scope, given: Any) -> Machine[Any]:
    progress, answers = None, dict[str, Any]()
    for number in count():
        leg = _Recorded(scope, number, Leg(guest, given, progress, answers))
        action = Action(scope.node.name, leg.run, leg.arun, (("scope", lambda scope: scope),))
        try:
            [progress] = yield from calls.each(scope, [("langgraph", action, None)])
        except _Finished:
            break
        except UnstorableValueError:
            if not isinstance(leg.stop, Exception):
                raise
        if leg.stop is not None:
            raise leg.stop
        assert progress is not None
        answers = _answers(scope, progress.questions)
    output = guest.output(leg.leg.values)
    if guest.is_graph:
        added = _Added(guest, given, leg.leg.writes, scope, output)
        scope.contributions += (cast("Contribution", added),)
    return output


@dataclass
class _Recorded:
    """Runs a leg, and returns its progress if it stops short."""

    scope: Scope
    number: int
    leg: Leg
    stop: BaseException | None = None
    """What to raise once the progress is recorded."""

    def run(self, _: None, scope: Scope) -> Progress:
        with self._catching():
            self.leg.run(scope)
        return self._progress()

    async def arun(self, _: None, scope: Scope) -> Progress:
        with self._catching():
            await self.leg.arun(scope)
        return self._progress()

    @contextmanager
    def _catching(self) -> Iterator[None]:
        try:
            yield
        except their_errors.ParentCommand as order:
            command = order.args[0]
            raise ParentCommand(Command(update=command.update, goto=command.goto)) from None
        except (Exception, GraphInterrupt) as error:
            self.stop = error

    def _progress(self) -> Progress:
        leg, stop = self.leg, self.stop
        if stop is None and leg.asked is None:
            raise _Finished
        checkpoints = leg.saver.export() if leg.saver else []
        answered = leg.earlier.questions if leg.earlier else []
        open_ids = leg.open_ids() if answered and isinstance(stop, _REFUSALS) else set()
        refused = [question for question in answered if question.their_id in open_ids]
        if stop is not None and refused and len(refused) == len(answered):
            # No step has finished, so there is nothing to keep.
            _reopen(self.scope, answered, stop)
            raise stop
        if stop is not None and not checkpoints:
            raise stop
        if stop is None and not leg.asked:
            self.stop = GraphInterrupt(())
        questions = [
            Question(f"{self.number}.{index}", asked.id, asked.value, asked.response_schema)
            for index, asked in enumerate((leg.asked or {}).values() if stop is None else ())
        ]
        if stop is not None and their_errors.is_invalid_resume(stop):
            _reopen(self.scope, questions := refused, stop)
        return Progress(checkpoints, questions, leg.writes)


def _ask(scope: Scope, question: Question, schema: Any) -> Any:
    """A scope of its own gives the question the same id whenever it is asked."""
    asker = Scope(scope.run, scope.task, scope.node, key=f"{scope.key}/{question.key}")
    return asker.ask(question.value, schema)


def _answers(scope: Scope, questions: list[Question]) -> dict[str, Any]:
    answers, pauses = {}, []
    for question in questions:
        try:
            answers[question.their_id] = _ask(scope, question, question.schema)
        except GraphInterrupt as pause:
            pauses.append(pause)
    calls.raise_first(pauses)
    return answers


def _refuse(answer: Any) -> NoReturn:
    raise ValueError


def _reopen(scope: Scope, questions: list[Question], error: BaseException) -> None:
    """A question is open again once a schema has refused its answer."""
    for question in questions:
        try:
            _ask(scope, question, Annotated[Any, AfterValidator(_refuse)])
        except ValueError as refusal:
            vars(error).update(vars(refusal))


@dataclass
class _Added:
    """Rewrites the output, which holds all that the graph was given, to what it added."""

    guest: Guest
    given: Any
    writes: list[Any]
    scope: Scope
    output: Any

    def is_output(self, returned: Any) -> bool:
        return returned is self.output

    def replace_in(self, outcome: Outcome, returned: Any) -> None:
        writes: list[Write] = []
        for name, final in outcome.writes:
            added = self._added(name, final) if name in self.scope.run.plan.reducers else None
            if added is not None:
                outcome.whole = [*outcome.whole, name]
            writes += [(name, value) for value in ([final] if added is None else added)]
        outcome.writes = writes

    def _added(self, name: str, final: Any) -> list[Any] | None:
        """None if the field was not handed over, so that all of its value is new."""
        run, draft, given = self.scope.run, self.scope.draft, self.given
        held = (run.state.values if draft is None else draft.given).get(name)
        if (novel := run.plan.fields[name].novel) is not None:
            return [novel(held or [], final)]
        if not run.plan.only_field:
            if name not in self.guest.inputs:
                return None
            given = given.get(name) if isinstance(given, dict) else getattr(given, name, None)
        if held is None or not (same(given, held) or extends(given, held)):
            return None
        if extends(final, held):
            return [final[len(held) :]]
        written = [value for key, value in self.writes if key == name]
        is_replaced = run.plan.only_field or any(isinstance(v, Overwrite) for v in written)
        return [Overwrite(final)] if is_replaced else written
