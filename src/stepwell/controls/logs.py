"""A run's progress as log records, each with its thread, node and step."""

from __future__ import annotations

import logging
import time
from typing import Any

from stepwell.constants import START
from stepwell.controls.telemetry import LOGGER, Observer, status_after, thread_of
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope

_log = logging.getLogger(LOGGER)


class Logs(Observer):
    def __init__(self) -> None:
        super().__init__()
        self._began: dict[Run | Scope, float] = {}

    def started(self, run: Run) -> None:
        self._began[run] = time.monotonic()
        self._say(logging.INFO if run.parent is None else logging.DEBUG, run, None, "started", {})

    def attempt_started(self, scope: Scope) -> None:
        self._began[scope] = time.monotonic()

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None:
        status, began = status_after(error), self._began.pop(scope, None)
        level = logging.WARNING if status == "failed" else logging.DEBUG
        if _log.isEnabledFor(level) and (scope.node.name != START or error is not None):
            details = self._ending(scope.run, began, error)
            details |= {"attempt": scope.attempt, "update": self.update(scope)}
            self._say(level, scope.run, scope.node.name, status, details)

    def ended(self, run: Run, status: str, error: BaseException | None) -> None:
        level = logging.ERROR if status_after(error) == "failed" else logging.INFO
        details = self._ending(run, self._began.pop(run, None), error)
        self._say(level if run.parent is None else logging.DEBUG, run, None, status, details)

    def _ending(self, run: Run, began: float | None, error: BaseException | None) -> dict[str, Any]:
        details: dict[str, Any] = {"seconds": began and round(time.monotonic() - began, 6)}
        if error is not None and status_after(error) == "failed":
            details |= {"error_type": type(error).__name__, "error": self.message(run, error)}
        return details

    def _say(
        self, level: int, run: Run, node: str | None, status: str, details: dict[str, Any]
    ) -> None:
        fields: dict[str, Any] = {"graph": run.plan.name, "thread_id": thread_of(run), "node": node}
        fields |= {"step": run.step, "namespace": run.ns or None}
        fields |= {name: value for name, value in details.items() if value is not None}
        # As reprs, so that an id with a line break in it cannot pass for another record.
        text = " ".join(f"{name}={value!r}" for name, value in fields.items() if value is not None)
        extra = {**fields, "status": status}
        _log.log(level, "%s %s: %s", "node" if node else "run", status, text, extra=extra)
