"""From the arguments of a call to a run that is ready to start."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from stepwell.checkpoint.address import Config, as_config
from stepwell.config import ambient_config, is_overheard
from stepwell.controls import telemetry
from stepwell.controls.budget import Meter
from stepwell.controls.secrets import Mask, secrets_of
from stepwell.controls.undo import Cancel
from stepwell.current import CURRENT
from stepwell.engine import nested
from stepwell.engine.control import engage
from stepwell.engine.events import Events
from stepwell.engine.outcome import suggest
from stepwell.engine.plan import Plan
from stepwell.engine.run import Run
from stepwell.engine.scope import BY_NAMESPACE, Scope
from stepwell.engine.settings import Settings, join_callbacks, merge_configs
from stepwell.engine.sink import Sink
from stepwell.graph.shape import keyed_shape
from stepwell.graph.streaming import one_of, printer
from stepwell.journal.structure import is_record
from stepwell.types import Durability

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

_CONTROL_OPTIONS = frozenset({"budget", "thread_budget", "cancel"})
_OTHER_OPTIONS = _CONTROL_OPTIONS | {
    "stream_mode",
    "print_mode",
    "output_keys",
    "subgraphs",
    "debug",
}
_GUARDS = ("expect_head", "on_busy", "durability", "actor", "budget", "thread_budget")
_ADDRESS_KEYS = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")
_TRACING = any(
    os.environ.get(f"{prefix}_TRACING{suffix}", "").lower() == "true"
    for prefix in ("LANGSMITH", "LANGCHAIN")
    for suffix in ("", "_V2")
)


def prepare(
    graph: AnyGraph,
    given: Any,
    config: Config | None,
    options: Mapping[str, Any],
    sinks: Sequence[Sink] = (),
    scope: Scope | None = None,
) -> Run:
    """`scope` is given if the graph is itself a node. Otherwise a calling task is looked for."""
    settings, passed = Settings(), as_config(config)
    ambient: Any = scope.config if scope is not None else ambient_config()
    if scope is None and (ambient or passed):
        scope = _calling_scope(graph, passed)
    if scope is None and ambient and CURRENT.get():
        ambient = _unaddressed(ambient)
    if scope is None and passed and _is_of_other_thread(passed.get("configurable") or {}):
        passed = _unaddressed(passed)
    if ambient or passed or graph.config:
        settings.config = merge_configs(ambient, graph.config, passed)
    _inherit(settings, graph, scope)
    if "langgraph.callbacks" in sys.modules:
        settings.guard = _pause_guard()
    if options:
        _take_options(settings, graph.plan, options)
    run = Run.of(graph.plan, settings)
    if options and (keys := options.get("output_keys")) is not None:
        _show_only(run, keys)
    if scope is not None:
        nested.attach(run, scope, given)
    if secrets := secrets_of(graph.plan):
        _hide_secrets(run, secrets)
    if (
        graph.budget
        or graph.thread_budget
        or (options and not _CONTROL_OPTIONS.isdisjoint(options))
    ):
        _add_controls(run, graph, options)
    if scope is None:
        telemetry.observe(run)
    above = scope.run.events if scope is not None else None
    if graph.debug or options.get("debug") or options.get("print_mode"):
        sinks = [*sinks, printer(options)]
    heard = [sink for sink in above.sinks if sink.subgraphs] if above else []
    if sinks or heard:
        run.events = Events(run, sinks, heard)
        run.gate = next((sink for sink in sinks if sink.is_live), run.gate)
    _watch(run, sinks)
    return run


def _show_only(run: Run, keys: Any) -> None:
    run.single_key, run.output_keys = (keys, [keys]) if isinstance(keys, str) else (None, keys)
    for key in set(run.output_keys) - run.plan.keys:
        fix = suggest(key, run.plan.keys, "Name fields of the state.")
        raise ValueError(f"Key {key} not in channels. {fix}")


def prepare_edit(
    top: AnyGraph, plan: Plan, saver: Any, config: Mapping[str, Any], options: Mapping[str, Any]
) -> Run:
    settings = Settings()
    settings.config, settings.saver, settings.store = config, saver, top.store
    _take_options(settings, plan, options)
    run = Run.of(plan, settings)
    if secrets := secrets_of(top.plan):
        _hide_secrets(run, secrets)
    return run


def cancelling(graph: AnyGraph, undoes: bool, options: Mapping[str, Any]) -> Any:
    if not graph.checkpointer:
        raise ValueError("No checkpointer set, so there is no thread to cancel.")
    return {**options, "cancel": Cancel(undoes)}


@cache
def _pause_guard() -> Any:
    from stepwell.graph.foreign.guard import GUARD

    return GUARD


def _hide_secrets(run: Run, names: frozenset[str]) -> None:
    mask = run.mask or Mask()
    assert isinstance(mask, Mask)
    mask.names |= names
    run.mask = mask
    engage(run, mask)


def _add_controls(run: Run, graph: AnyGraph, options: Mapping[str, Any]) -> None:
    if "cancel" in options:
        engage(run, options["cancel"])
    spans = {"run": "budget", "thread": "thread_budget"}
    given = {span: options.get(name) or getattr(graph, name) for span, name in spans.items()}
    if budgets := {span: budget for span, budget in given.items() if budget is not None}:
        from stepwell.controls.usage import Usage

        engage(run, meter := Meter(run, budgets))
        config = run.settings.config
        callbacks = join_callbacks(config.get("callbacks"), [Usage(meter)])
        run.settings.config = {**config, "callbacks": callbacks}


def _calling_scope(graph: AnyGraph, passed: Mapping[str, Any]) -> Scope | None:
    given = passed.get("configurable") or {}
    scope = CURRENT.get() or (
        BY_NAMESPACE.get(given["checkpoint_ns"]) if "checkpoint_ns" in given else None
    )
    if not isinstance(scope, Scope) or (scope.task.is_done and CURRENT.get() is None):
        return None
    if "thread_id" in given:
        # A call that names a thread of its own is a run of its own.
        theirs = scope.run.settings.config.get("configurable", {}).get("thread_id")
        has_own_saver = graph.checkpointer not in (None, True, False)
        is_elsewhere = has_own_saver and graph.checkpointer is not scope.run.settings.saver
        if has_own_saver and (
            given["thread_id"] != theirs or (is_elsewhere and "checkpoint_ns" not in given)
        ):
            return None
    return scope


def _is_of_other_thread(given: Mapping[str, Any]) -> bool:
    """Say whether it is a copy of a node's config, with another thread's id put in."""
    scope = BY_NAMESPACE.get(given["checkpoint_ns"]) if "checkpoint_ns" in given else None
    return scope is not None and given.get("thread_id") != scope.config["configurable"].get(
        "thread_id"
    )


def _unaddressed(config: Mapping[str, Any]) -> dict[str, Any]:
    given = config.get("configurable", {})
    return {**config, "configurable": {k: v for k, v in given.items() if k not in _ADDRESS_KEYS}}


def _inherit(settings: Settings, graph: AnyGraph, scope: Scope | None) -> None:
    saver = graph.checkpointer
    settings.store, settings.cache, settings.step_timeout = (
        graph.store,
        graph.cache,
        graph.step_timeout,
    )
    settings.pause_before, settings.pause_after = (
        graph.interrupt_before_nodes,
        graph.interrupt_after_nodes,
    )
    if scope is None:
        if saver is True:
            raise RuntimeError("checkpointer=True cannot be used for root graphs. Give it a saver.")
        settings.saver = saver or None
        # No other process could look at a store that is in this one's memory.
        if saver and saver.backend.blocking:
            settings.shape = keyed_shape(graph)
        return
    above = scope.run.settings
    settings.saver = None if saver is False else above.saver
    settings.is_persistent = saver is True
    settings.store = graph.store if above.store is None else above.store
    settings.cache = graph.cache if above.cache is None else above.cache
    settings.context, settings.control = above.context, above.control
    settings.durability, settings.actor = above.durability, above.actor


def _take_options(settings: Settings, plan: Plan, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if value is None:
            continue
        if name == "context":
            schema = plan.context_schema
            is_raw = isinstance(value, dict) and isinstance(schema, type) and is_record(schema)
            settings.context = schema(**value) if is_raw else value
        elif name in ("interrupt_before", "interrupt_after"):
            for node in () if value == "*" else value:
                if node not in plan.targets:
                    fix = suggest(node, plan.targets, "Name nodes of the graph, in a list.")
                    raise ValueError(f"Interrupt node `{node}` not found. {fix}")
            if value:
                setattr(settings, name.replace("interrupt", "pause"), value)
        elif name == "durability":
            settings.durability = one_of(name, value, get_args(Durability))
        elif name == "on_busy":
            settings.waits = one_of(name, value, ("raise", "wait")) == "wait"
        elif name in ("control", "actor", "expect_head"):
            if name != "control" and not isinstance(value, str):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
            setattr(settings, name, value)
        elif name == "version":
            one_of(name, value, ("v1", "v2"))
        elif name not in _OTHER_OPTIONS and (meant := suggest(name, _GUARDS, "")):
            # LangChain passes on keywords of its own, so only a near miss is refused.
            raise TypeError(f"There is no option {name!r}. {meant}")


def _watch(run: Run, sinks: Sequence[Sink]) -> None:
    config = run.settings.config
    callbacks, is_traced = config.get("callbacks"), _is_tracing()
    for handler in getattr(callbacks, "handlers", callbacks) if callbacks else ():
        is_traced |= not hasattr(handler, "is_stepwells")
    if not is_traced and (run.events is None or run.events.modes.isdisjoint(("messages", "tools"))):
        return
    from stepwell.engine import tracing

    feeds = {"messages": tracing.MessageFeed, "tools": tracing.ToolFeed}
    if added := [
        feed(sink) for sink in sinks for mode, feed in feeds.items() if mode in sink.modes
    ]:
        run.settings.config = {**config, "callbacks": join_callbacks(callbacks, added)}
    run.watchers = tracing.Watchers(is_traced, run.events.sinks if run.events else ())


def _is_tracing() -> bool:
    module = sys.modules.get("langchain_core.tracers.context")
    is_on = _TRACING if module is None else bool(module._tracing_v2_is_enabled())
    return is_on or ("langchain_core" in sys.modules and is_overheard())
