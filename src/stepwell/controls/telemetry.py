"""Logs and traces of runs. This finds out whether anything listens, and imports nothing if not."""

from __future__ import annotations

import os
import sys
from typing import Any

from stepwell.engine.control import Control, engage
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

LOGGER = "stepwell.run"
_INFO = 20
_LONGEST_VALUE = 4000

_loaded = sys.modules.get
_logger: Any = None


def observe(run: Run) -> None:
    """Give a top-level run the controls that report on it, if anything listens."""
    global _logger
    if _logger is None and (get_logger := getattr(_loaded("logging"), "getLogger", None)):
        _logger = get_logger(LOGGER)
    # OpenTelemetry's public getters search the environment, at several times the cost of all this.
    # Should these names go, every run is observed through the API's providers that do nothing.
    tracing, metering = _loaded("opentelemetry.trace"), _loaded("opentelemetry.metrics._internal")
    if (tracing is not None and getattr(tracing, "_TRACER_PROVIDER", True) is not None) or (
        metering is not None and getattr(metering, "_METER_PROVIDER", True) is not None
    ):
        from stepwell.controls.spans import Spans

        engage(run, Spans())
    if _logger is not None and _logger.isEnabledFor(_INFO):
        from stepwell.controls.logs import Logs

        engage(run, Logs())


class Observer(Control):
    """Reports on one top-level run and its subgraphs."""

    is_inherited = True

    def __init__(self) -> None:
        self.shows_values = os.environ.get("STEPWELL_TELEMETRY_VALUES", "").lower() in ("1", "true")

    def message(self, run: Run, error: BaseException | None) -> str | None:
        """An error's text often quotes the state, so it counts as a value."""
        if not self.shows_values or error is None:
            return None
        return str(error if run.mask is None else run.mask.error(error))[:_LONGEST_VALUE]

    def update(self, scope: Scope) -> str | None:
        outcome, mask = scope.task.outcome, scope.run.mask
        if not self.shows_values or outcome is None:
            return None
        update = {**outcome.edits, **dict(outcome.writes)}
        return repr(update if mask is None else mask.value(update))[:_LONGEST_VALUE]


def thread_of(run: Run) -> str | None:
    given = run.settings.config.get("configurable", {}).get("thread_id")
    return None if given is None else str(given)


def status_after(error: BaseException | None) -> str:
    """Of an attempt, a model call or a run. Pausing and stopping are no failures."""
    if error is None or isinstance(error, ParentCommand):
        return "completed"
    if isinstance(error, GraphInterrupt):
        return "waiting"
    is_failure = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
    return "failed" if is_failure else "cancelled"
