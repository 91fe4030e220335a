"""Finding threads and steps in a store, and describing them with none of the program's code."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from stepwell.checkpoint.address import Address
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.listing import ThreadInfo
from stepwell.checkpoint.shown import Shown
from stepwell.checkpoint.steps import SHORT_ID, locate
from stepwell.engine.stored import Pending, pending
from stepwell.journal.codec import freeze
from stepwell.journal.reader import Head
from stepwell.journal.records import ENDING

_FIRST_PAGE, _PAGE = 128, 1024


def find_thread(saver: BaseCheckpointSaver, thread_id: str) -> ThreadInfo:
    if (found := saver.thread(thread_id)) is not None:
        return found
    like = [repr(one.thread_id) for one in saver.threads(prefix=thread_id, limit=3)]
    advice = f"Did you mean {' or '.join(like)}?" if like else "`stepwell threads` lists them."
    raise ValueError(f"The store has no thread {thread_id!r}. {advice}")


def each_thread(
    saver: BaseCheckpointSaver, status: str | None, **conditions: Any
) -> Iterator[ThreadInfo]:
    """A status may have hyphens for its spaces, which spares the shell's quotes."""
    conditions["status"] = status and status.replace("-", " ")
    page = saver.threads(limit=_FIRST_PAGE, **conditions)
    while page:
        yield from page
        page = saver.threads(limit=_PAGE, after=page[-1], **conditions)


def summary(thread: ThreadInfo) -> dict[str, Any]:
    described = thread._asdict()
    del described["cursor"]
    return described


def find_step(saver: BaseCheckpointSaver, thread_id: str, step: str | None) -> tuple[Address, Head]:
    """The checkpoint with this id, or with this number on the current branch, or the latest."""
    at: Address | None = Address(thread_id)
    if step is not None:
        is_number = len(step) < SHORT_ID and re.fullmatch(r"-?[0-9]+", step)
        at = _numbered(saver, thread_id, int(step)) if is_number else locate(saver, thread_id, step)
    if at is None or (head := saver.load(at)) is None:
        which = "yet" if step is None else f"{step!r}. `stepwell history` lists their ids"
        raise ValueError(f"Thread {thread_id!r} has no step {which}.")
    return at._replace(checkpoint_id=head.checkpoint.id), head


def _numbered(saver: BaseCheckpointSaver, thread_id: str, number: int) -> Address | None:
    wanted = None
    for head in saver.history(Address(thread_id)):
        if wanted in (None, head.checkpoint.id):
            if head.checkpoint.step == number:
                return Address(thread_id, "", head.checkpoint.id)
            wanted = head.checkpoint.parent
    return None


def questions(step: Pending, show: Shown) -> list[dict[str, Any]]:
    open_ids = {question.id for question in step.open_questions}
    return [
        {
            "id": question.id,
            "node": task.name,
            "value": show(freeze(question.value)),
            "response_schema": question.response_schema,
            "deadline": question.deadline,
        }
        for task in step.tasks
        for question in task.questions
        if question.id in open_ids
    ]


def describe(saver: BaseCheckpointSaver, thread_id: str, at: str | None = None) -> dict[str, Any]:
    """A thread as it is now, or as it was when an earlier step was stored."""
    thread = find_thread(saver, thread_id)
    _, head = find_step(saver, thread_id, at)
    show, step = Shown.of(saver, thread_id), pending(head, with_notes=head.is_latest)
    errors = [(task.name, task.stored_error) for task in step.tasks if task.stored_error]
    if cause := head.tree.get(ENDING, {}).get("error"):
        errors.insert(0, ("", cause["error"]))
    return summary(thread) | {
        "checkpoint_id": head.checkpoint.id,
        "step": head.checkpoint.step,
        "next": [task.name for task in [t for t in step.tasks if not t.is_done] or step.tasks],
        "values": show.state(head.tree | {name: freeze(v) for name, v in step.edits.items()}),
        "questions": questions(step, show),
        "errors": [{"node": node, "error": show.error(text)} for node, text in errors],
    }


def path_of(namespace: str) -> str:
    """A subgraph's place as "outer/inner", without the ids of the calls."""
    return "/".join(part.partition(":")[0] for part in namespace.split("|"))


def spelled(path: Iterable[object]) -> str:
    """A place in a state, as in `items[2].price`."""
    return "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path)[1:]
