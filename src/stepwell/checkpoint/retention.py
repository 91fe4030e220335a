"""Taking things out of a thread's history: old checkpoints, or one field."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs, to_builtins

from stepwell.checkpoint.address import checked_thread_id
from stepwell.checkpoint.listing import Age, cutoff
from stepwell.journal.records import Checkpoint, Record, Steered, Written, seq_of, task_id

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

Records = dict[int, Record]


def _by_namespace(saver: BaseCheckpointSaver, thread_id: str) -> dict[str, Records]:
    spaces: dict[str, Records] = defaultdict(dict)
    for ns, stored in saver.records(thread_id):
        spaces[ns][stored.seq] = stored.record
    return spaces


def _checkpoints(records: Records) -> dict[int, Checkpoint]:
    return {seq: record for seq, record in records.items() if isinstance(record, Checkpoint)}


def prune(
    saver: BaseCheckpointSaver,
    thread_id: object,
    keep_last: int | None = None,
    older_than: Age | None = None,
) -> int:
    """Drop the checkpoints that neither condition keeps, and say how many. The latest stays."""
    if keep_last is None and older_than is None:
        raise ValueError("Say what to prune: give keep_last, older_than or both.")
    if keep_last is not None and keep_last < 1:
        raise ValueError("keep_last must be at least 1. To drop everything, delete the thread.")
    with saver.holding(checked_thread_id(thread_id)) as session:
        spaces = _by_namespace(saver, session.thread_id)
        top = list(_checkpoints(spaces[""]).items())
        since = math.inf if older_than is None else cutoff(older_than) * 1e6
        old = [seq for seq, record in top[: -(keep_last or 1)] if record.at < since]
        if old:
            cut = next(seq for seq, _ in top if seq > old[-1])
            kept = _kept(spaces, cut)
            named = [record.shape for seq, record in top if seq <= cut and record.shape]
            dict(top)[cut].shape = named[-1] if named else ""
            ids = {one.id for records in kept.values() for one in _checkpoints(records).values()}
            for ns, records in kept.items():
                _stand_alone(saver, session.thread_id, ns, records, ids)
            saver.rewrite(session, ((n, *pair) for n, rs in kept.items() for pair in rs.items()))
        return sum(seq <= old[-1] for seq, _ in top) if old else 0


def _kept(spaces: dict[str, Records], cut: int) -> dict[str, Records]:
    """A subgraph call goes with its task. A subgraph that keeps state keeps its state at `cut`."""
    kept: dict[str, Records] = {}
    tasks: set[str] = set()
    for ns in sorted(spaces, key=lambda ns: ":" in ns):
        records, checkpoints = spaces[ns], _checkpoints(spaces[ns])
        if ":" in ns:
            if ns.split(":")[1].partition("|")[0] in tasks:
                kept[ns] = records
            continue
        start = max((seq for seq in checkpoints if seq <= cut), default=0)
        kept[ns] = {seq: record for seq, record in records.items() if seq >= start}
        tasks.update(_task_ids(kept[ns]))
    return kept


def _task_ids(records: Records) -> Iterator[str]:
    checkpoint, count = "", 0
    for record in records.values():
        if isinstance(record, Checkpoint):
            checkpoint, count = record.id, 0
        if isinstance(record, Checkpoint | Steered):
            for target in record.next if isinstance(record, Checkpoint) else record.goto:
                yield getattr(target, "id", "") or task_id(checkpoint, count)
                count += 1


def _stand_alone(
    saver: BaseCheckpointSaver, thread_id: str, ns: str, records: Records, ids: set[str]
) -> None:
    """Give the whole state to each checkpoint that builds on one that goes."""
    checkpoints = _checkpoints(records)
    cut_off = {
        record.id
        for record in checkpoints.values()
        if (record.parent and record.parent not in ids)
        or any(change[0] == "copy" and change[3] not in ids for change in record.changes)
    }
    if cut_off:
        for head in saver.reader(thread_id, ns).history(max(cut_off), lambda c: c.id in cut_off):
            record = checkpoints[seq := seq_of(head.checkpoint.id)]
            record.changes = [["set", [k], to_builtins(tree)] for k, tree in head.tree.items()]
            record.base = seq
            if record.parent not in ids:
                record.parent, record.results = "", []
    for seq, record in checkpoints.items():
        if record.base != seq:
            record.base = checkpoints[seq_of(record.parent)].base


def erase_field(saver: BaseCheckpointSaver, thread_id: object, field: str) -> None:
    """Remove a field from every state and update, and its key from whatever else was stored."""
    with saver.holding(checked_thread_id(thread_id)) as session:
        if session.seq:
            stored = saver.records(session.thread_id)
            session.thread.metadata.pop(field, None)
            saver.rewrite(session, ((ns, s.seq, _without(field, s.record)) for ns, s in stored))


def _without(field: str, part: Any) -> Any:
    if isinstance(part, list):
        return [_without(field, item) for item in part if not _writes(field, item)]
    if isinstance(part, dict):
        return {key: _without(field, item) for key, item in part.items() if key != field}
    if not isinstance(part, Struct) or isinstance(part, Written):
        return part
    new = {name: _without(field, value) for name, value in structs.asdict(part).items()}
    for name in new.keys() & {"writes", "edits", "whole", "shared"}:
        new[name] = [item for item in new[name] if item != field]
    if isinstance(part, Checkpoint):
        # These are keyed by node, or addressed by position: what looks like the key there is not.
        new |= {"routes": part.routes, "joins": part.joins, "changes": _changes(field, part)}
    return type(part)(**new)


def _writes(field: str, item: Any) -> bool:
    return isinstance(item, Written) and item.field == field


def _changes(field: str, record: Checkpoint) -> list[Any]:
    changes = []
    for verb, path, *rest in record.changes:
        if verb == "copy":
            if names := [name for name in path if name != field]:
                changes.append([verb, names, *rest])
        elif not path[0].startswith("__") or path[0] == "__root__":
            if path[0] != field:
                changes.append([verb, path, *rest])
        elif field not in path:
            changes.append([verb, path, *_without(field, rest)])
    return changes
