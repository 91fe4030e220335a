"""Holding a node to the fields that it says it writes."""

from __future__ import annotations

from stepwell.engine.control import Control
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome
from stepwell.errors import InvalidUpdateError


class _Contracts(Control):
    """A node with a contract works on copies, so all that it did is in its outcome."""

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        node, draft = scope.node, scope.draft
        if node.writes is None:
            return
        given = {} if draft is None else draft.given
        # Handing back a field as it was given, as in `return state`, is no write.
        untouched = set() if draft is None else given.keys() - draft.edited().keys()
        outcome.writes = [
            (name, value)
            for name, value in outcome.writes
            if name in node.writes
            or not (name in untouched and value is given[name] and _is_echo(scope, name))
        ]
        if strays := ({name for name, _ in outcome.writes} | outcome.edits.keys()) - node.writes:
            raise InvalidUpdateError(
                f"The node {node.name!r} wrote {', '.join(map(repr, sorted(strays)))}, but "
                f"declares writes={sorted(node.writes)}. Leave it alone, or declare it."
            )


def _is_echo(scope: Scope, name: str) -> bool:
    """Through a reducer, even the same value would change the field."""
    return name not in scope.run.plan.reducers


CONTRACTS = _Contracts()
