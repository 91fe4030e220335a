"""Turning whatever a program gives as a node or a router into an action."""

from __future__ import annotations

import functools
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.graph.schema import is_schema
from stepwell.types import StreamWriter

_COROUTINE, _GENERATOR, _ASYNC_GENERATOR = 0x80, 0x20, 0x200

INJECTED: dict[str, Callable[[Scope], Any]] = {
    "config": Scope.lend_config,
    "runtime": lambda scope: scope.runtime,
    "writer": lambda scope: scope.write,
    "store": lambda scope: scope.run.settings.store,
    "previous": lambda scope: scope.run.previous(),
}
_TYPES = {
    "config": ("RunnableConfig",),
    "store": ("BaseStore", "stepwell.store"),
    "writer": ("StreamWriter", str(StreamWriter)),
}
_WANTS_CONFIG = (("config", Scope.lend_config),)


def name_of(thing: Any) -> str:
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    if not isinstance(thing, types.FunctionType) and hasattr(thing, "get_name"):
        return str(thing.get_name())
    return str(getattr(thing, "__name__", type(thing).__name__))


def is_runnable(thing: Any) -> bool:
    module = sys.modules.get("langchain_core.runnables.base")
    return module is not None and isinstance(thing, module.Runnable)


def returned_action(returned: Any) -> Action | None:
    """A node that returns a runnable has it run on the same input."""
    is_data = returned is None or type(returned).__module__ in ("builtins", "stepwell.types")
    return None if is_data or not is_runnable(returned) else to_action(returned, name_of(returned))


def to_action(thing: Any, name: str) -> Action:
    """Graphs and prebuilt nodes say themselves how they run, in a method `as_action`."""
    if type(thing) is types.FunctionType:
        code = thing.__code__
        is_simple = code.co_argcount == 1 and not code.co_kwonlyargcount and not thing.__dict__
        if is_simple and not code.co_flags & (_GENERATOR | _ASYNC_GENERATOR):
            if code.co_flags & _COROUTINE:
                return Action(name, None, thing, source=thing)
            return Action(name, thing, source=thing)
    elif hasattr(type(thing), "as_action"):
        return typing.cast("Action", thing.as_action(name))
    elif is_runnable(thing):
        return _of_runnable(thing, name)
    elif isinstance(thing, dict):
        from langchain_core.runnables import RunnableParallel

        return _of_runnable(RunnableParallel(thing), name)
    if not callable(thing):
        raise TypeError(
            f"The node {name!r} must be a function, a runnable or a compiled graph, not "
            f"{type(thing).__name__}."
            + (" Call .compile() on it first." if hasattr(thing, "compile") else "")
        )
    return _of_callable(thing, name)


def _of_runnable(runnable: Any, name: str) -> Action:
    if not type(runnable).__module__.startswith("langgraph."):
        return Action(name, runnable.invoke, runnable.ainvoke, _WANTS_CONFIG, source=runnable)
    from stepwell.graph.foreign import foreign_action

    return foreign_action(runnable, name)


def _of_callable(function: Any, name: str) -> Action:
    import inspect

    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    if not inspect.isroutine(inner) and not isinstance(inner, type):
        inner = inner.__call__
    action = Action(name, function, wants=tuple(wants(function)), source=function)
    action.only_reads = getattr(function, "only_reads", False)
    if inspect.iscoroutinefunction(inner):
        action.sync, action.coroutine = None, function
    elif inspect.isgeneratorfunction(inner):
        action.sync = lambda *args, **kwargs: _last(function(*args, **kwargs))
    elif inspect.isasyncgenfunction(inner):
        action.sync, action.coroutine = None, functools.partial(_alast, function)
    return action


def _last(updates: Iterator[Any]) -> Any:
    return [None, *updates][-1]


async def _alast(function: Any, *args: Any, **kwargs: Any) -> Any:
    return _last(iter([update async for update in function(*args, **kwargs)]))


def wants(function: Any, skipped: int = 1) -> Iterator[tuple[str, Callable[[Scope], Any]]]:
    import inspect

    try:
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):
        return
    bound = getattr(function, "keywords", {})
    for parameter in parameters:
        name, annotation = parameter.name, str(parameter.annotation)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if "NodeError" in annotation or (
            name == "error" and parameter.annotation is parameter.empty
        ):
            if parameter.default is parameter.empty or "NodeError" in annotation:
                yield name, lambda scope: scope.failure
        elif name == "previous" and parameter.default not in (parameter.empty, None):
            yield name, functools.partial(_previous_or, parameter.default)
        elif name in INJECTED and name not in bound:
            # A parameter of another type that has a default is the program's own.
            is_ours = any(kind in annotation for kind in _TYPES.get(name, [""]))
            if (
                is_ours
                or parameter.annotation is parameter.empty
                or parameter.default is parameter.empty
            ):
                yield name, INJECTED[name]


def _previous_or(default: Any, scope: Scope) -> Any:
    previous = scope.run.previous()
    return default if previous is None else previous


def hints_of(thing: Any) -> tuple[Any, Any]:
    """The schema that a function's first parameter declares, if any, and its return type."""
    function: Any = thing
    if not isinstance(thing, types.FunctionType | types.MethodType):
        is_plain = callable(thing) and not hasattr(thing, "invoke")
        is_plain &= not isinstance(thing, functools.partial)
        function = getattr(thing, "func", thing.__call__) if is_plain else None
    if not (annotations := getattr(function, "__annotations__", None)):
        return None, None
    import inspect

    first = next(iter(inspect.signature(function).parameters), "")
    given, returns = (_resolved(annotations.get(key), function) for key in (first, "return"))
    return given if is_schema(given) else None, returns


def _resolved(annotation: Any, function: Any) -> Any:
    """Each annotation by itself, so that one that cannot be resolved does not hide the others."""
    if not isinstance(annotation, str):
        return annotation
    import inspect

    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, inspect.unwrap(function).__globals__)["value"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return None


def literals(hint: Any) -> list[Any]:
    return list(typing.get_args(hint)) if typing.get_origin(hint) is typing.Literal else []


def command_targets(hint: Any) -> tuple[str, ...]:
    """The nodes in a return type such as `Command[Literal["a", "b"]]`."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return tuple(target for arg in args for target in command_targets(arg))
    return tuple(literals(args[0])) if getattr(origin, "__name__", "") == "Command" else ()
