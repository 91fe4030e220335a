"""OpenTelemetry spans and metrics for runs, nodes, retries and commits."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from opentelemetry import context, metrics, trace

from stepwell.constants import START
from stepwell.controls.telemetry import Observer, status_after, thread_of
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.settings import join_callbacks
from stepwell.engine.task import Task

_tracer = trace.get_tracer("stepwell")
meter = metrics.get_meter("stepwell")


def timer(name: str, description: str) -> metrics.Histogram:
    # The default buckets are meant for milliseconds.
    bounds = [size * 10.0**power for power in range(-4, 3) for size in (1, 2.5, 5)]
    return meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=bounds
    )


_RUNS = timer("stepwell.run.duration", "A call of a graph, to its end or its pause")
_NODES = timer("stepwell.node.duration", "A node and its routers, with all its retries")
_COMMITS = timer("stepwell.commit.duration", "Waiting for a write to the store")
_RETRIES = meter.create_counter("stepwell.node.retries", "{retry}", "Attempts after the first")


@dataclass(slots=True)
class Timed:
    """A span that is open, and the histogram that its length goes to."""

    span: trace.Span
    began: int
    histogram: metrics.Histogram | None
    labels: dict[str, str]
    """The attributes with few enough values for a metric."""
    error: BaseException | None = None
    ended: int | None = None

    @classmethod
    def start(
        cls,
        name: str,
        above: context.Context,
        histogram: metrics.Histogram | None,
        labels: dict[str, str],
        more: dict[str, Any],
        began: int | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> Timed:
        began = began or time.time_ns()
        span = _tracer.start_span(name, above, kind, labels | more, start_time=began)
        return cls(span, began, histogram, labels)

    def note(self, error: BaseException | None, message: str | None) -> None:
        """Say how it has gone so far. The stack has lines of code in it, but no values."""
        self.error, self.ended = error, time.time_ns()
        if error is not None and status_after(error) == "failed" and self.span.is_recording():
            event = {
                "exception.type": type(error).__name__,
                "exception.stacktrace": "".join(traceback.format_tb(error.__traceback__)),
            }
            self.span.add_event("exception", event | _known({"exception.message": message}))

    def end(self, status: str | None = None) -> None:
        ending = {"stepwell.status": status or status_after(self.error)}
        if status_after(self.error) == "failed":
            ending["error.type"] = type(self.error).__name__
            self.span.set_status(trace.StatusCode.ERROR)
        ended = self.ended or time.time_ns()
        self.span.set_attributes(ending)
        self.span.end(ended)
        if self.histogram is not None:
            self.histogram.record((ended - self.began) / 1e9, self.labels | ending)


class Spans(Observer):
    """Parents travel in the contexts that user code runs in, never in the driver's own."""

    def __init__(self) -> None:
        super().__init__()
        self._asked = time.time_ns()
        self._runs: dict[Run, tuple[Timed, dict[Task, Timed]]] = {}
        self._retries: dict[Scope, Timed] = {}
        self._models: Any = None

    def started(self, run: Run) -> None:
        above = _read(run.context)
        if run.parent is not None and (run.is_its_node or not has_span(above)):
            above = context_of(run.parent)
        name, began = run.plan.name, self._asked if run.parent is None else None
        labels = {"stepwell.graph": name}
        more = _place(run) | _known({"stepwell.actor": run.settings.actor})
        timed = Timed.start(f"run {name}", above, _RUNS, labels, more, began)
        self._runs[run] = timed, {}
        run.context = _with_span(run.context, timed.span, above)
        # A program that has not loaded LangChain has no model to hear from.
        if self._models is None and run.parent is None and "langchain_core" in sys.modules:
            from stepwell.controls.model_spans import ModelSpans

            self._models, config = ModelSpans(self, run), run.settings.config
            callbacks = join_callbacks(config.get("callbacks"), [self._models])
            run.settings.config = {**config, "callbacks": callbacks}

    def attempt_started(self, scope: Scope) -> None:
        run, task = scope.run, scope.task
        if task.name == START or run not in self._runs:
            return
        nodes, above = self._runs[run][1], _read(run.context)
        labels = {"stepwell.graph": run.plan.name, "stepwell.node": task.name}
        more = _place(run) | {"stepwell.task_id": scope.id, "stepwell.attempt": scope.attempt}
        if (first := nodes.get(task)) is None:
            timed = nodes[task] = Timed.start(f"node {task.name}", above, _NODES, labels, more)
        else:
            name = f"{'retry' if scope.failure is None else 'error handler'} {task.name}"
            under = trace.set_span_in_context(first.span, above)
            timed = self._retries[scope] = Timed.start(name, under, None, labels, more)
            if scope.attempt > 1:
                _RETRIES.add(1, labels)
        scope.context = _with_span(scope.context or run.context, timed.span, above)

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None:
        run, task = scope.run, scope.task
        nodes = self._runs[run][1] if run in self._runs else {}
        retry, node = self._retries.pop(scope, None), nodes.get(task)
        if (timed := retry or node) is None:
            return
        timed.note(error, self.message(run, error))
        if (update := self.update(scope)) is not None:
            timed.span.set_attribute("stepwell.update", update)
        if retry is not None:
            retry.end()
        if node is not None:
            node.error, node.ended = timed.error, timed.ended
            # After a failure a retry may follow, so the span stays open until the run moves on.
            if status_after(error) != "failed" and nodes.pop(task, None) is not None:
                node.end()

    def step_starting(self, run: Run, tasks: Sequence[Task]) -> None:
        _end_all(self._runs[run][1])

    def stored(self, run: Run, began_ns: int) -> None:
        if run in self._runs:
            labels = {"stepwell.graph": run.plan.name}
            Timed.start("commit", _read(run.context), _COMMITS, labels, _place(run), began_ns).end()

    def ended(self, run: Run, status: str, error: BaseException | None) -> None:
        if run not in self._runs:
            return
        timed, nodes = self._runs.pop(run)
        if run.parent is None and self._models is not None:
            _end_all(self._models.open)
        _end_all(nodes)
        timed.note(error, self.message(run, error))
        timed.end(status)


def _end_all(spans: dict[Any, Timed]) -> None:
    """One that has not said how it went was abandoned."""
    for key in list(spans):
        if (timed := spans.pop(key, None)) is not None:
            timed.end(None if timed.ended else "cancelled")


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _place(run: Run) -> dict[str, Any]:
    place = {"thread_id": thread_of(run), "namespace": run.ns or None, "step": run.step}
    return {f"stepwell.{name}": value for name, value in _known(place).items()}


def _read(variables: Context) -> context.Context:
    """From a copy, since a context cannot be entered by two threads."""
    return variables.copy().run(context.get_current)


def _with_span(variables: Context, span: trace.Span, above: context.Context) -> Context:
    variables = variables.copy()
    variables.run(context.attach, trace.set_span_in_context(span, above))
    return variables


def has_span(found: context.Context) -> bool:
    return trace.get_current_span(found).get_span_context().is_valid


def context_of(scope: Scope) -> context.Context:
    return _read(scope.context or scope.top.context or scope.run.context)
