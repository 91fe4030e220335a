"""Questions, their ids, and matching answers to them.

An id is derived from the task, the call within it, and how many questions that call has asked
before, so a node that runs again asks under the same ids. Its last 8 digits are a checksum, which
tells a map of answers from an answer that happens to be a dict.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Any
from zlib import crc32

from stepwell.errors import GraphInterrupt, InterruptTimeoutError, UnknownInterruptError
from stepwell.journal.codec import Tree, freeze_at, thaw
from stepwell.journal.records import EXPIRED, FORMAT, FORMER, Answered, Reopened
from stepwell.types import NO_ANSWER, Interrupt

if TYPE_CHECKING:
    from stepwell.engine.run import Run
    from stepwell.engine.scope import Scope

NEXT_ASKED = "*"
"""Stands for the id of a question that is about to be asked."""
_FORMER_ID = re.compile("[0-9a-f]{32}")


def derived_id(seed: str) -> str:
    digits = blake2b(seed.encode(errors="replace"), digest_size=16).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _question_id(seed: str) -> str:
    digits = blake2b(seed.encode(errors="replace"), digest_size=12).hexdigest()
    return f"{digits}{crc32(digits.encode()):08x}"


def is_question_id(key: object) -> bool:
    if not isinstance(key, str) or len(key) != 32 or not key.isascii():
        return False
    return key[24:] == f"{crc32(key[:24].encode()):08x}"


def named_ids(resume: Any) -> list[str]:
    return [key for key in resume if is_question_id(key)] if isinstance(resume, dict) else []


def ask(
    scope: Scope, value: Any, schema: Any, timeout: float | None, default: Any, topic: str = ""
) -> Any:
    """With a `topic`, an answer counts only while the question is about that very topic."""
    root = scope.run.root
    phase = "routing" if scope.task.outcome else "handling" if scope.failure else ""
    question = _question_id(f"{scope.id}/{phase}/{scope.count('ask' + phase)}{topic}")
    if NEXT_ASKED in root.answers and question not in root.answers:
        record_answers(root, {question: root.answers.pop(NEXT_ASKED)})
    adapter = None if schema is None or isinstance(schema, dict) else _adapter(schema)
    described = schema if adapter is None else adapter.json_schema()
    asked = Interrupt(value, question, response_schema=described)
    if question not in root.answers:
        if scope.run.mask is not None:
            asked.value = scope.run.mask.value(value)
        if root.log is not None:
            asked.value = thaw(freeze_at("the value given to interrupt()", asked.value))
        if timeout is not None:
            asked.deadline = _deadline(scope, question, timeout)
        raise GraphInterrupt((asked,))
    if root.answers[question] == EXPIRED:
        if default is NO_ANSWER:
            raise InterruptTimeoutError(
                f"The question from {scope.node.name!r} was not answered in time."
            )
        return default
    answer = thaw(root.answers[question])
    if adapter is None:
        return answer
    try:
        return adapter.validate_python(answer)
    except ValueError as error:
        error.rejected_interrupt_id = question  # type: ignore[attr-defined]
        del root.answers[question]
        assert root.log is not None
        root.log.note(Reopened(FORMAT, question))
        raise


def _deadline(scope: Scope, question: str, timeout: float) -> datetime:
    """Asking again does not start the clock again."""
    earlier = (q for task in scope.run.root.frontier.tasks for q in task.questions)
    found = next((q.deadline for q in earlier if q.id == question), None)
    return found or datetime.now(UTC) + timedelta(seconds=timeout)


def _adapter(schema: Any) -> Any:
    from stepwell.engine.adapters import adapter

    return adapter(schema)


def record_answers(root: Run, answers: dict[str, Tree]) -> None:
    assert root.log is not None
    root.log.note(Answered(FORMAT, answers, time.time_ns() // 1000, root.settings.actor))
    root.answers.update(answers)


def overdue(questions: Iterable[Interrupt]) -> dict[str, Tree]:
    now = datetime.now(UTC)
    return {q.id: EXPIRED for q in questions if q.deadline is not None and q.deadline <= now}


def refuse_late(answers: Collection[str], late: Collection[str], pending: Collection[str]) -> None:
    if missed := [key for key in answers if key in late]:
        raise UnknownInterruptError(
            f"The deadline of the question {', '.join(missed)} has passed, so the answer is "
            "refused. Resume with invoke(None, config) to go on without one.",
            interrupt_ids=missed,
            pending_ids=[key for key in pending if key not in late],
        )


def under_present_ids(resume: Any, books: Mapping[str, Tree]) -> Any:
    """On a thread from LangGraph, a dict whose keys all look like its ids is a map of answers."""
    if FORMER not in books or not isinstance(resume, dict):
        return resume
    if not all(isinstance(key, str) and _FORMER_ID.fullmatch(key) for key in resume):
        return resume
    present = {books[FORMER].get(key, key): answer for key, answer in resume.items()}
    unknown = [key for key in present if not is_question_id(key)]
    if unknown or len(present) < len(resume):
        raise UnknownInterruptError(
            f"No open question on this thread has the id {', '.join(unknown or resume)}, or one "
            "is named twice. Read the ids from get_state(config).interrupts.",
            interrupt_ids=unknown,
        )
    return present


def match(resume: Any, open_ids: Collection[str]) -> dict[str, Tree]:
    """Say which question each answer is for. A lone answer to no question has `NEXT_ASKED`."""
    named, pending = named_ids(resume), list(open_ids)
    if named:
        if unknown := [str(key) for key in resume if key not in open_ids]:
            raise UnknownInterruptError(
                f"No open question on this thread has the id {', '.join(unknown)}. It may have "
                "been answered already, abandoned, or asked on another thread. "
                f"Open now: {', '.join(pending) or 'none'}.",
                reason="not_pending",
                interrupt_ids=unknown,
                pending_ids=pending,
            )
        return {key: freeze_at("the answer", answer) for key, answer in resume.items()}
    if len(pending) > 1:
        raise UnknownInterruptError(
            "When there are multiple pending interrupts, you must specify the interrupt id when "
            f"resuming: Command(resume={{id: answer}}). Open now: {', '.join(pending)}.",
            reason="empty_map" if type(resume) is dict and not resume else "ambiguous",
            pending_ids=pending,
        )
    return {pending[0] if pending else NEXT_ASKED: freeze_at("the answer", resume)}
