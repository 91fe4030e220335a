"""A graph or a node made by LangGraph itself, such as `create_agent` returns, as a node.

LangGraph runs it, through its public API, as a graph at the top. This package is imported only
once the program has imported LangGraph.
"""

from __future__ import annotations

from typing import Any

from stepwell import effects
from stepwell.effects import Machine
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.graph.foreign.guest import Guest
from stepwell.graph.foreign.visit import visit

_WANTS_SCOPE = (("scope", lambda scope: scope),)


def foreign_action(runnable: Any, name: str) -> Action:
    guest = Guest(runnable, name)

    def machine(scope: Scope, given: Any) -> Machine[Any]:
        return visit(guest, scope, given)

    return Action(
        name,
        lambda given, scope: effects.run(machine(scope, given)),
        lambda given, scope: effects.arun(machine(scope, given)),
        _WANTS_SCOPE,
        machine,
        runnable,
        is_graph=guest.is_graph,
    )
