"""Workflows as plain functions: `@entrypoint` and `@task`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar, overload

from msgspec.structs import replace

from stepwell.engine import calls
from stepwell.engine.caching import cache_namespace
from stepwell.engine.plan import Action, Field, Node, Plan, Shape
from stepwell.graph import actions
from stepwell.graph.builder import Retries, Timeout
from stepwell.graph.compiled import CompiledStateGraph
from stepwell.graph.compiler import retries
from stepwell.graph.mistakes import sync_timeout
from stepwell.types import CachePolicy, Checkpointer, TimeoutPolicy

if TYPE_CHECKING:
    from stepwell.cache.base import BaseCache
    from stepwell.store.base import BaseStore

__all__ = ["entrypoint", "task"]

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


def _node(
    action: Action, shape: Shape, retry: Retries, cache: CachePolicy | None, timeout: Timeout
) -> Node:
    if timeout is not None and action.coroutine is None:
        raise ValueError(sync_timeout(action.name))
    limit = TimeoutPolicy.coerce(timeout)
    return Node(action.name, action, shape, retries=retries(retry), cache=cache, timeout=limit)


class Task(Generic[P]):
    """Calling it starts the function and returns a future: `.result()` it, or await it."""

    def __init__(self, function: Callable[P, Any], node: Node) -> None:
        self.func, self.node = function, node
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        return calls.start(self.node, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def clear_cache(self, cache: BaseCache[Any]) -> None:
        cache.clear([cache_namespace(self.node)])

    async def aclear_cache(self, cache: BaseCache[Any]) -> None:
        await cache.aclear([cache_namespace(self.node)])


@overload
def task(function: Callable[P, Any], /, **options: Any) -> Task[P]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
) -> Callable[[Callable[P, Any]], Task[P]]: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Record each result of a function, so that a resumed run does not call it again."""
    return functools.partial(_task, **options) if function is None else _task(function, **options)


def _task(
    function: Callable[P, Any],
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
) -> Task[P]:
    action = actions.to_action(function, name or actions.name_of(function))
    inner = function if inspect.isgeneratorfunction(function) else action.sync or action.coroutine
    assert inner is not None
    if action.source is function and not actions.is_runnable(function):
        action.wants = tuple(actions.wants(function, skipped=0))
    signature = inspect.signature(function) if action.wants else None

    def spread(call: tuple[tuple[Any, ...], dict[str, Any]], **injected: Any) -> Any:
        args, kwargs = call
        passed = signature.bind_partial(*args, **kwargs).arguments if signature else ()
        return inner(*args, **kwargs, **{k: v for k, v in injected.items() if k not in passed})

    action = replace(action, sync=action.sync and spread, coroutine=action.coroutine and spread)
    return Task(function, _node(action, Shape(None, ()), retry_policy, cache_policy, timeout))


class entrypoint:
    """Make a function of one input a workflow, with all the methods of a compiled graph."""

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return `value` to the caller, and give the next run `save` as its `previous`."""

        value: R
        save: S

    __class_getitem__: ClassVar[Any] = classmethod(GenericAlias)

    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        context_schema: type[Any] | None = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: Retries = None,
        timeout: Timeout = None,
    ) -> None:
        self._stores = checkpointer, store, cache
        self._policies = retry_policy, cache_policy, timeout
        self._context_schema = context_schema

    def __call__(self, function: Callable[..., Any]) -> CompiledStateGraph[Any, Any, Any, Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise NotImplementedError(
                "Generators are not supported in the Functional API. Use the stream writer."
            )
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise ValueError("Entrypoint function must have at least one parameter")
        name, returns = actions.name_of(function), inspect.signature(function).return_annotation
        given, output = Shape(parameters[0].annotation, ()), Shape(returns, ("output",))
        node = _node(actions.to_action(function, name), given, *self._policies)
        fields = {field: Field(field) for field in ("output", "previous")}
        plan = Plan("LangGraph", fields, {name: node}, output, given, output, lambda _: None, name)
        plan.only_field, plan.split, plan.context_schema = "output", _split, self._context_schema
        return CompiledStateGraph(plan, *self._stores)


def _split(returned: Any) -> list[tuple[str, Any]]:
    if isinstance(returned, entrypoint.final):
        return [("output", returned.value), ("previous", returned.save)]
    return [("output", returned), ("previous", returned)]
