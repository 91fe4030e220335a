"""Caching results, for nodes and for `@task` calls alike."""

from __future__ import annotations

import time
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import msgspec

from stepwell.effects import Io, Machine
from stepwell.engine import stored
from stepwell.engine.plan import Node
from stepwell.journal import lookup
from stepwell.journal.codec import ATOMS, Refused, Tree, freeze, freeze_at
from stepwell.journal.records import FORMAT, Result
from stepwell.journal.structure import contents

if TYPE_CHECKING:
    from stepwell.engine.scope import Scope

_KEY_DEPTH = 32
_BUILTINS = (dict, list, tuple, set, frozenset)


def cache_namespace(node: Node) -> tuple[str, ...]:
    """Names the function by its code and what it closes over, since names alone collide."""
    if node.identity is None:
        marks = "\0".join(_marks(node.action.source, set()))
        node.identity = blake2b(marks.encode(errors="replace"), digest_size=16).hexdigest()
    return (f"stepwell{FORMAT}", node.name, node.identity)


_PROCESS = str(time.time_ns())


def _marks(thing: Any, seen: set[int]) -> Iterator[str]:
    if type(thing) in ATOMS or type(thing) is bytes:
        yield repr(thing)
    elif id(thing) in seen:
        yield "..."
    elif isinstance(thing, type | types.ModuleType | types.BuiltinFunctionType):
        yield f"{getattr(thing, '__module__', '')}:{thing.__name__}"
        if isinstance(thing, types.BuiltinMethodType):
            yield from _marks(thing.__self__, seen)
    else:
        seen.add(id(thing))
        parts = _parts(thing)
        if parts is None:
            # Nothing tells what else it is the same as, so it is the same only as itself.
            _KEPT_ALIVE[id(thing)] = thing
            yield f"{_PROCESS}:{id(thing)}"
        for part in parts or ():
            yield from _marks(part, seen)


_KEPT_ALIVE: dict[int, Any] = {}


def _parts(thing: Any) -> list[Any] | None:
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        keywords = tuple((thing.__kwdefaults__ or {}).items())
        return [
            thing.__module__,
            thing.__qualname__,
            thing.__code__,
            thing.__defaults__,
            keywords,
            *cells,
        ]
    if isinstance(thing, types.CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return [thing.func, thing.args, tuple(thing.keywords.items())]
    if isinstance(thing, tuple | frozenset):
        return list(thing) if isinstance(thing, tuple) else sorted(thing, key=repr)
    return None


def _as_key(value: Any, node: str, depth: int = 0) -> Tree:
    """A key need not come back, so it is enough that it tells an object from any other."""
    with suppress(Refused):
        return freeze(value)
    if isinstance(value, type):
        return {"$": "class", "v": [lookup.shaped_tag(value), *_if_local(value)]}
    if isinstance(value, types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return {"$": "function", "v": [*_marks(value, set())]}
    inside = contents(value) if type(value) in _BUILTINS else _reduced(value)
    if inside is None or depth > _KEY_DEPTH:
        return freeze_at(
            f"the input of {node!r} as a cache key (give CachePolicy a key_func)", value
        )
    items = [_as_key(item, node, depth + 1) for item in inside]
    return {"$": "object", "v": [lookup.tag(type(value)), *items]}


def _if_local(cls: type) -> list[str]:
    """Classes that are made at run time can differ in what neither name nor fields tell."""
    if lookup.is_global(cls):
        return []
    _KEPT_ALIVE[id(cls)] = cls
    return [f"{_PROCESS}:{id(cls)}"]


def _reduced(value: Any) -> list[Any] | None:
    """All that a copy of it would be made from."""
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError:
        return None
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[1:3], *([*items] for items in recipe[3:5] if items is not None)]


def cached(
    scope: Scope,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    compute: Callable[[], Machine[Tree]],
) -> Machine[tuple[Tree, bool]]:
    """Return the tree for these arguments, and whether it came from the cache."""
    policy, cache = scope.node.cache, scope.run.settings.cache
    assert policy is not None and cache is not None
    if policy.key_func is None:
        given = _as_key([list(args), dict(sorted(kwargs.items()))], scope.node.name)
        digest = msgspec.json.encode(given)
    else:
        digest = msgspec.json.encode(freeze_at("a cache key", policy.key_func(*args, **kwargs)))
    key = cache_namespace(scope.node), blake2b(digest, digest_size=16).hexdigest()
    hits = yield Io(partial(cache.get, [key]), cache.blocking)
    if key in hits:
        return msgspec.json.decode(hits[key]), True
    tree = yield from compute()
    yield Io(partial(cache.set, {key: (msgspec.json.encode(tree), policy.ttl)}), cache.blocking)
    return tree, False


def cached_node(
    scope: Scope, argument: Any, call: Callable[[Scope, Any], Machine[Any]]
) -> Machine[Any]:
    task, returned = scope.task, []

    def compute() -> Machine[Tree]:
        returned.append((yield from call(scope, argument)))
        assert task.outcome is not None
        task.outcome.marks, scope.marks = scope.marks, {}
        return msgspec.to_builtins(stored.result(scope.run.plan, 0, task.outcome, {}))

    tree, task.is_cached = yield from cached(scope, (argument,), {}, compute)
    if returned:
        return returned[0]
    task.outcome = stored.outcome_of(msgspec.convert(tree, Result), {})
    return dict(task.outcome.writes)
