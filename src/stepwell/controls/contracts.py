"""Holding a node to the fields that it says it writes."""

from __future__ import annotations

from stepwell.engine.control import Control
from stepwell.engine.outcome import read
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome, Write
from stepwell.errors import InvalidUpdateError
from stepwell.types import Command


class _Contracts(Control):
    """A node with a contract works on copies, so all that it did is in its outcome."""

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        node, draft = scope.node, scope.draft
        if (allowed := node.writes) is None:
            return
        given = {} if draft is None else draft.given
        # Handing back a field as it was given, as in `return state`, is no write. Through a
        # reducer, though, even the same value would change it.
        plan = scope.run.plan
        untouched = given.keys() - draft.edited().keys() - plan.reducers.keys() if draft else set()

        def counts(write: Write) -> bool:
            name, value = write
            return name in allowed or not (name in untouched and value is given[name])

        outcome.writes = list(filter(counts, outcome.writes))
        names = {name for name, _ in outcome.writes}
        for command in outcome.parent:
            upward = read(plan, Command(update=command.update), node.name, filters=True)
            names |= {name for name, _ in filter(counts, upward.writes)}
        if strays := (names | outcome.edits.keys()) - allowed:
            raise InvalidUpdateError(
                f"The node {node.name!r} wrote {', '.join(map(repr, sorted(strays)))}, but "
                f"declares writes={sorted(allowed)}. Leave it alone, or declare it."
            )


CONTRACTS = _Contracts()
