"""Bringing threads from LangGraph's SQLite and PostgreSQL savers.

A thread is read twice. The first pass takes its outline (`outline`): the checkpoints, and which
tasks each has. The second takes one state at a time, oldest first, and writes records (`convert`).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.transfer import arrival
from stepwell.transfer.arrival import Moved, Unmovable
from stepwell.transfer.from_langgraph.convert import Converter
from stepwell.transfer.from_langgraph.outline import Outline
from stepwell.transfer.from_langgraph.program import Program
from stepwell.transfer.from_langgraph.source import Source
from stepwell.transfer.from_langgraph.values import Values

__all__ = ["Program", "Source", "bring_threads"]


def bring_threads(
    source: Source, saver: BaseCheckpointSaver, thread_ids: Iterable[str], program: Program
) -> Iterator[Moved]:
    for thread_id in thread_ids:
        try:
            with source.snapshot():
                moved = _bring(source, saver, thread_id, program)
        except Unmovable as error:
            moved = Moved(thread_id, "failed", str(error))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            # Other versions and other channels leave other shapes. That must not stop the rest.
            moved = Moved(thread_id, "failed", f"its data has an unknown layout ({error!r})")
        yield moved


def _bring(source: Source, saver: BaseCheckpointSaver, thread_id: str, program: Program) -> Moved:
    values = Values(program)
    outline = Outline(source.checkpoints(thread_id), values)
    if arrival.is_taken(saver, thread_id):
        # Each imported checkpoint's id ends in a digest of the whole thread as it was then.
        found = (getattr(one.record, "id", "") for _, one in saver.records(thread_id))
        if not next(filter(None, found), "").endswith(outline.digest):
            raise arrival.conflict()
        return Moved(thread_id, "skipped")
    converter = Converter(source, thread_id, outline, values, program)
    arrival.store(saver, converter.summary(), converter.entries())
    return Moved(thread_id, "moved")
