"""Reading what a node returned, or a caller gave, into an outcome."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Container, Iterable, Mapping
from typing import Any

from stepwell.constants import END, INTERRUPT, START
from stepwell.engine.draft import Draft
from stepwell.engine.plan import ROOT, Action, Field, Plan
from stepwell.engine.state import unwrap
from stepwell.engine.task import Destination, Outcome, Write
from stepwell.errors import InvalidRouteError, InvalidUpdateError
from stepwell.journal.codec import ATOMS
from stepwell.journal.structure import attributes, clone, extends, is_model, is_record, same
from stepwell.types import Command, Overwrite, Send

INPUT, EDIT = "The input", "The edit"
_PAUSE = "interrupt"


def read(plan: Plan, returned: Any, source: str, filters: bool = False) -> Outcome:
    """`source` is a node, INPUT or EDIT. With `filters`, undeclared keys are left out."""
    if type(returned) is dict and plan.keys.issuperset(returned) and not plan.only_field:
        writes = [*returned.items()]
        return Outcome(writes, writes)
    if plan.split is not None and getattr(returned, "graph", None) != Command.PARENT:
        return Outcome.of(plan.split(returned.update if source is INPUT else returned))
    outcome = Outcome.of([])
    who = source if source in (INPUT, EDIT) else f"The update from {source!r}"
    unseen = plan.nodes[source].shape.hidden if source in plan.nodes else ()
    is_many = isinstance(returned, list | tuple) and any(map(_is_order, returned))
    for part in returned if is_many else [returned]:
        if not _is_order(part):
            _add_update(plan, outcome, part, who, filters, unseen)
        elif type(part).__name__ == "Send":
            outcome.goto = [*outcome.goto, *destinations(plan, part, who)]
        elif part.graph == Command.PARENT:
            outcome.parent = [*outcome.parent, Command(update=part.update, goto=part.goto)]
        elif part.graph is not None:
            raise InvalidUpdateError(
                f"{who} gave graph={part.graph!r}. Use Command.PARENT or None."
            )
        else:
            outcome.goto = [*outcome.goto, *destinations(plan, part.goto or (), who)]
            update = part.update
            for one in _split(update) if _is_pairs(plan, update) else [update]:
                _add_update(plan, outcome, one, who, filters, unseen)
    return outcome


def read_input(plan: Plan, given: Any, filters: bool) -> Outcome:
    outcome = read(plan, given, INPUT, filters)
    is_narrower = not isinstance(given, Command) and plan.input is not plan.state
    if is_narrower:
        outcome.writes[:] = [write for write in outcome.writes if write[0] in plan.input.names]
    if plan.coerces:
        coerce(plan, outcome)
    if is_narrower and plan.input.check is not None:
        plan.input.check(dict(outcome.writes))
    return outcome


def _is_order(value: Any) -> bool:
    """LangGraph's own count too, since tools and agents written for it return them."""
    cls = type(value)
    is_foreign = cls.__module__ == "langgraph.types" and cls.__name__ in ("Command", "Send")
    return is_foreign or isinstance(value, Command | Send)


@dataclasses.dataclass(frozen=True)
class Updates:
    """Several updates as the `update` of one command."""

    each: list[Any]


def _is_pairs(plan: Plan, update: Any) -> bool:
    if isinstance(update, Updates):
        return True
    return (
        isinstance(update, list | tuple)
        and not plan.only_field
        and all(isinstance(pair, tuple) and len(pair) == 2 for pair in update)
    )


def _split(update: Any) -> list[Any]:
    if not isinstance(update, Updates):
        return [dict([pair]) for pair in update]
    return [p for one in update.each for p in (_split(one) if isinstance(one, list) else [one])]


def _add_update(
    plan: Plan, outcome: Outcome, update: Any, who: str, filters: bool, unseen: Container[str]
) -> None:
    if update is None:
        return
    if plan.only_field:
        outcome.writes.append((ROOT, update))
        return
    for key, value in _items(plan, update, who):
        if key in unseen and _is_default(update, key, value):
            # An instance made from a state without this field says nothing about it.
            continue
        name = key if key in plan.fields else plan.state.aliases.get(key)
        name = name or plan.input.aliases.get(key)
        if name is not None:
            outcome.writes.append((name, value))
        elif key == _PAUSE and type(value) is bool and not filters:
            outcome.pauses = value
        elif not (filters or key in plan.ignored or (key == INTERRUPT and who is INPUT)):
            raise InvalidUpdateError(
                f"{who} has the key {key!r}, which no schema of the graph declares. "
                + suggest(key, plan.fields, "Add it to the state, or leave it out.")
            )


def _is_default(update: Any, name: str, value: Any) -> bool:
    if is_model(type(update)):
        return name not in update.model_fields_set
    if (field := getattr(update, "__dataclass_fields__", {}).get(name)) is None:
        return False
    return same(
        value, field.default_factory() if callable(field.default_factory) else field.default
    )


def _items(plan: Plan, update: Any, who: str) -> Iterable[tuple[Any, Any]]:
    cls = type(update)
    if isinstance(update, Mapping):
        return update.items()
    if is_model(cls):
        # A None that nobody set is no update: it would wipe out what other nodes have written.
        return [
            (name, value)
            for name, value in update
            if value is not None or name in update.model_fields_set
        ]
    if is_record(cls):
        held = attributes(update)
        return [(f.name, held[f.name]) for f in dataclasses.fields(update) if f.name in held]
    # No mask would know a secret that is cut short.
    shown = cls.__name__ if plan.secrets else f"{update!r:.200}"
    raise InvalidUpdateError(
        f"Expected dict, got {shown}. {who} must be a dict of the fields to change, an "
        "instance of the state's class, a Command, or None."
    )


def suggest(name: object, known: Iterable[str], otherwise: str) -> str:
    import difflib

    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else otherwise


def destinations(plan: Plan, targets: Any, who: str) -> list[Destination]:
    """Check that each target is a node, and leave out END."""
    found: list[Destination] = []
    for target in targets if isinstance(targets, list | tuple | set) else [targets]:
        if type(target) is Send and target.node in plan.targets:
            found.append(target)
            continue
        if type(target) is not Send and type(target).__name__ == "Send":
            target = Send(target.node, target.arg)
        name = target.node if isinstance(target, Send) else target
        if isinstance(name, str) and name in plan.nodes and name != START:
            found.append(target if isinstance(target, Send) else plan.nodes[name].name)
        elif isinstance(target, Send) or name != END:
            nodes = [node for node in plan.nodes if node != START]
            raise InvalidRouteError(
                f"{who} routes to {name!r}, which is not a node. "
                + suggest(name, nodes, "Give the name of a node, a Send to one, or END.")
            )
    return found


def coerce(plan: Plan, outcome: Outcome) -> None:
    """Put writes in their final form once, so that every reader of them sees the same ids."""
    for index, (name, value) in enumerate(outcome.writes):
        convert = plan.fields[name].coerce
        if convert is None or value is None or name in outcome.whole:
            continue
        is_overwrite, bare = unwrap(value)
        applied, shown = convert(bare)
        if applied is value:
            continue
        outcome.shown = _shown_as(outcome.shown, name, bare, shown)
        outcome.writes[index] = name, Overwrite(applied) if is_overwrite else applied


def _shown_as(writes: list[Write], name: str, written: Any, shown: Any) -> list[Write]:
    return [(key, shown if key == name and value is written else value) for key, value in writes]


def count_once(
    plan: Plan, action: Action, outcome: Outcome, draft: Draft, owns_values: bool
) -> None:
    """Do not hand a reducer what it already holds: a node often returns the list it was given."""
    is_whole = draft.is_returned
    writes: list[Write] = []
    for name, value in outcome.writes:
        given = draft.given.get(name, outcome)
        is_echo = value is given and (
            type(value) in (list, dict, set) or (is_whole and not action.sets(name, value))
        )
        if name not in plan.reducers or not (
            is_echo or (is_whole and _grew(action, plan.fields[name], value, given))
        ):
            writes.append((name, value))
            continue
        if outcome.shown is outcome.writes:
            outcome.shown = outcome.writes.copy()
        outcome.whole, field, size = (
            [*outcome.whole, name],
            plan.fields[name],
            draft.sizes.get(name),
        )
        if size is not None and len(value) > size and (owns_values or not is_echo):
            old, new = value[:size], value[size:]
            if not adds_on(field, old, new):
                writes.append((name, value))
                continue
            writes.append((name, field.coerce(new)[0] if field.coerce else new))
            value = old
        elif is_echo:
            continue
        elif size is None and (added := _added(value, given)) is not None:
            writes.append((name, added))
            continue
        if not draft.is_sent:
            outcome.edits = {**outcome.edits, name: value}
    outcome.writes = writes


def _grew(action: Action, field: Field, value: Any, given: Any) -> bool:
    """As by `state[key] += more`. A node that never read the field has given its own share."""
    if extends(value, given):
        return len(value) > len(given) or action.reads(field.name)
    is_counted = action.reads(field.name) and not action.sets(field.name, value)
    if field.reducer is not operator.add or not is_counted:
        return False
    if type(given) is str:
        return type(value) is str and value.startswith(given)
    return type(value) in (int, float) and type(given) in (int, float)


def _added(value: Any, given: Any) -> Any:
    """What turns a number or a text into `value`, or None if rounding leaves no such thing."""
    added = value[len(given) :] if type(given) is str else value - given
    return added if same(given + added, value) else None


def adds_on(field: Field, old: list[Any], new: list[Any]) -> bool:
    """Say whether a reducer keeps what a list has. One that takes the last write does not."""
    if field.is_pure or field.is_batch or not old:
        return True
    assert field.reducer is not None
    return not same(field.reducer(clone(old), clone(new)), field.reducer([], clone(new)))


def keep_edits(plan: Plan, outcome: Outcome, draft: Draft, assigned: Mapping[str, Any]) -> None:
    """Take in what a node did to its input. What it returns for a field comes first."""
    written = {name for name, _ in outcome.shown}
    edits = {n: v for n, v in draft.edited().items() if n in plan.reducers or n not in written}
    for name, value in assigned.items():
        is_same = type(value) in ATOMS and same(value, draft.given.get(name, ...))
        if name in plan.fields and name not in written and not is_same:
            edits[name] = value
    outcome.edits = {**edits, **outcome.edits}
