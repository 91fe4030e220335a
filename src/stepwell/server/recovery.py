"""Telling from the journal how far a run has come, so that another attempt repeats nothing."""

import copy
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Literal, NamedTuple

from stepwell.checkpoint import listing
from stepwell.checkpoint.address import Address
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.constants import START
from stepwell.engine.control import Control
from stepwell.engine.run import Run as EngineRun
from stepwell.errors import ConcurrencyError
from stepwell.graph.compiled import AnyGraph
from stepwell.journal.records import Checkpoint, seq_of
from stepwell.runtime import RunControl
from stepwell.server.orders import Order
from stepwell.server.tables import Run


class Standing(NamedTuple):
    """A thread as its journal has it."""

    seq: int = 0
    status: str = ""
    due: float | None = None


def standing(saver: BaseCheckpointSaver, thread_id: str) -> Standing:
    row = saver.backend.thread(thread_id)
    return (
        Standing()
        if row is None
        else Standing(row.seq, listing.status_of(saver.desk, row), row.due)
    )


def progress(
    graph: AnyGraph, run: Run, order: Order, now: Standing
) -> Literal["none", "some", "paused", "all"]:
    if not run.attempt or now.seq <= run.base:
        return "none"
    saver = graph.checkpointer
    assert isinstance(saver, BaseCheckpointSaver)
    head = saver.load(Address(run.thread_id))
    if head is None or (head.checkpoint.next == [START] and not head.notes):
        return "none"
    is_newer = seq_of(head.checkpoint.id) > run.base
    if is_newer:
        past = (one.checkpoint for one in saver.history(Address(run.thread_id)))
        since = takewhile(lambda record: seq_of(record.id) > run.base, past)
        if not any(record.metadata.get("run_id") == run.run_id for record in since):
            return "none"
    if now.status not in ("crashed", "cancelled", "running"):
        return "all"
    return "paused" if is_newer and _is_breakpoint(graph, order, head.checkpoint) else "some"


def _is_breakpoint(graph: AnyGraph, order: Order, record: Checkpoint) -> bool:
    """Going on from a checkpoint passes its breakpoint, which only a person may decide."""

    def meets(names: Iterable[str], stops: Collection[str]) -> bool:
        return any(name != START and (stops == "*" or name in stops) for name in names)

    before = order.options.get("interrupt_before") or graph.interrupt_before_nodes
    after = order.options.get("interrupt_after") or graph.interrupt_after_nodes
    coming = [getattr(target, "node", str(target)) for target in record.next]
    is_step = record.source == "loop" and bool(coming)
    return is_step and (meets(coming, before) or meets(record.nodes, after))


class Permit(RunControl):
    """Lets an attempt begin only on the journal that it has looked at."""

    def __init__(self, seq: int) -> None:
        super().__init__()
        self.seq = seq


class _Fence(Control):
    """A worker may freeze between its look and its claim, while another does the whole run."""

    rank = -1

    def loaded(self, run: EngineRun) -> None:
        permit = run.settings.control
        if isinstance(permit, Permit) and run.log and run.log.session.thread.seq != permit.seq:
            raise ConcurrencyError("The thread moved on before this attempt claimed it.")


def fenced(graph: AnyGraph) -> AnyGraph:
    plan = copy.copy(graph.plan)
    plan.controls = (*plan.controls, _Fence())
    return graph.copy({"plan": plan})


def roll_back(saver: BaseCheckpointSaver, run: Run) -> None:
    """Take all that a run wrote out of the journal."""
    if not run.base:
        saver.delete_thread(run.thread_id)
        return
    with saver.holding(run.thread_id) as session:
        if session.seq > run.base:
            kept = saver.records(run.thread_id, run.base)
            saver.rewrite(session, ((ns, one.seq, one.record) for ns, one in kept))
