"""Saying why, for the audit trail."""

from __future__ import annotations

from typing import Any

from stepwell.engine.scope import current_scope
from stepwell.journal.codec import freeze_at


def explain(reason: str, **details: Any) -> None:
    """Record why the running node or router decides as it does. The audit trail shows it."""
    scope = current_scope("explain")
    entry = {"node": scope.task.name, "reason": reason, **details}
    if (mask := scope.run.mask) is not None:
        entry = mask.value(entry)
    scope.mark("why", freeze_at("the reason given to explain()", entry))
