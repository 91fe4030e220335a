"""A graph or a node made by LangGraph itself, such as `create_agent` returns, as a node."""

from __future__ import annotations

from typing import Any

from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope


def foreign_action(runnable: Any, name: str) -> Action:
    is_graph = hasattr(runnable, "get_state")

    def options(scope: Scope) -> dict[str, Any]:
        config = scope.config
        given = {k: v for k, v in config["configurable"].items() if not k.startswith("checkpoint_")}
        context = {"context": scope.run.settings.context} if is_graph else {}
        return {"config": {**config, "configurable": given}, **context}

    return Action(
        name,
        lambda state, options: runnable.invoke(state, **options),
        lambda state, options: runnable.ainvoke(state, **options),
        (("options", options),),
        source=runnable,
        is_graph=is_graph,
    )
