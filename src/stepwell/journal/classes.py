"""The stored forms of a program's own classes: enums, dataclasses, models, and builtins' children.

An instance is stored as its attributes under the tag "module:QualifiedName", and is rebuilt
without running its `__init__` or validators, so that it comes back as it was and not as it would
be made today.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections import Counter
from collections.abc import Callable
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, Generic

from stepwell.journal import lookup
from stepwell.journal.codec import (
    ATOMS,
    THAWERS,
    Freezer,
    MissingClass,
    Refused,
    Thawer,
    Tree,
    freeze,
    thaw,
)
from stepwell.journal.structure import attributes, derived, is_model, model_slots

_Forms = tuple[Callable[[Any, int, dict[str, Any]], None], Thawer]
_new, _NO_DEFAULT = object.__new__, object()
_NOT_FIELDS = frozenset({"$", "$set", "$unset", "$extra", "$private", "$args"})
_MESSAGE_TEXT = f"{lookup.MESSAGES}base:TextAccessor"
"""LangChain's stand-in for the `str` that `message.text` and `StrOutputParser` give."""
_BARE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    tuple: lambda items: (*tuple.__iter__(items),),
    list: list.copy,
    dict: lambda mapping: dict(dict.items(mapping)),
    set: set.copy,
}
"""The builtin value that an instance of a subclass holds, whatever that overrides."""
_IMMUTABLE = 1 << 8


def freezer(cls: type) -> Freezer | None:
    if lookup.tag(cls) == _MESSAGE_TEXT:
        return lambda text, depth: freeze(_BARE[str](text))
    forms = _forms(cls)
    if forms is None:
        return None
    tag, (fill, rebuild) = lookup.shaped_tag(cls), forms

    def freeze_instance(value: Any, depth: int) -> Tree:
        # Of two classes with one name, such as a notebook makes, the one in use has the tag.
        THAWERS[tag] = rebuild
        tree = {"$": tag}
        fill(value, depth, tree)
        return tree

    return freeze_instance


def thawer(tree: dict[str, Any]) -> Thawer | None:
    cls = lookup.find(tree["$"], tree.get("$args"))
    return None if cls is None else register(cls)


def register(cls: type) -> Thawer | None:
    """Make `cls` the class that its name stands for."""
    forms = _forms(cls)
    if forms is None:
        return None
    THAWERS[lookup.shaped_tag(cls)] = forms[1]
    return forms[1]


@functools.lru_cache(maxsize=256)
def _forms(cls: type) -> _Forms | None:
    if issubclass(cls, enum.Enum):
        return _enum(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _named_tuple(cls)
    if is_model(cls):
        return _model(cls)
    # A compiled base, such as dict, holds data that the attributes do not show.
    compiled = [base for base in cls.__mro__[:-1] if _is_compiled(base)]
    if not compiled:
        return _dataclass(cls) if dataclasses.is_dataclass(cls) else None
    is_data = not any(
        vars(base).get("__slots__") or "__del__" in vars(base) for base in cls.__mro__
    )
    if is_data and issubclass(cls, Exception) and compiled[0].__module__ == "builtins":
        return _error(cls, compiled[0])
    is_ours = cls not in (*compiled, Counter) and compiled[0] in _BARE
    return _child(cls, compiled[0]) if is_data and is_ours else None


def _is_compiled(cls: object) -> bool:
    is_made_so = type(vars(cls).get("__new__")) is BuiltinFunctionType
    return cls is not Generic and (is_made_so or bool(cls.__flags__ & _IMMUTABLE))  # type: ignore[attr-defined]


def _child(cls: type, base: Any) -> _Forms:
    def fill(value: Any, depth: int, tree: dict[str, Any]) -> None:
        if names := sorted(getattr(value, "__dict__", {}).keys() - derived(cls), key=str):
            raise Refused(
                f"a {cls.__qualname__} is a {base.__name__} with attributes of its own, such as "
                f"{names[0]!r}, and would not come back as it is. Use a dataclass or a model."
            )
        tree["$v"] = freeze(_BARE[base](value), depth - 1)

    def rebuild(tree: dict[str, Any]) -> Any:
        if type(bare := thaw(tree.get("$v"))) is not base:
            return MissingClass(tree)
        value = base.__new__(cls, bare)
        if base.__hash__ is None:
            base.__init__(value, bare)
        return value

    return fill, rebuild


def _error(cls: type, base: Any) -> _Forms:
    """Its arguments and attributes. Its traceback and its cause stay behind."""

    def fill(error: Any, depth: int, tree: dict[str, Any]) -> None:
        _, args, *rest = base.__reduce__(error)
        held = {k: v for k, v in (rest[0] if rest else {}).items() if k not in ("args", "obj")}
        for name, item in {"args": [*args], **held}.items():
            tree[name] = freeze(item, depth)

    def rebuild(tree: dict[str, Any]) -> Any:
        held = {name: thaw(item) for name, item in tree.items() if name != "$"}
        error = base.__new__(cls, *(args := held.pop("args")))
        base.__init__(error, *args)
        _restore(error, held)
        return error

    return fill, rebuild


def _restore(value: Any, held: dict[str, Any]) -> None:
    for name, item in held.items():
        if type(slot := getattr(type(value), name, None)) is MemberDescriptorType:
            slot.__set__(value, item)
        else:
            vars(value)[name] = item


def _enum(cls: type[enum.Enum]) -> _Forms:
    is_flag = issubclass(cls, enum.Flag)

    def fill(member: Any, depth: int, tree: dict[str, Any]) -> None:
        tree["name"] = member.name
        if not is_flag and cls.__members__.get(member.name) is not member:
            # The class's `_missing_` has made it.
            tree["made"], tree["value"] = True, freeze(member.value)
        elif is_flag or type(member.value) in ATOMS:
            tree["value"] = freeze(member.value)

    def rebuild(tree: dict[str, Any]) -> Any:
        if is_flag or "made" in tree:
            try:
                return cls(thaw(tree["value"]))
            except ValueError:
                # The class has lost one of the members.
                return MissingClass(tree)
        return cls.__members__.get(tree.get("name", ""), MissingClass(tree))

    return fill, rebuild


def _named_tuple(cls: Any) -> _Forms:
    def fill(value: Any, depth: int, tree: dict[str, Any]) -> None:
        for name, item in zip(cls._fields, value, strict=True):
            tree[name] = freeze(item, depth)

    def rebuild(tree: dict[str, Any]) -> Any:
        items = cls._field_defaults | {k: thaw(v) for k, v in tree.items() if k != "$"}
        if items.keys() != set(cls._fields):
            return MissingClass(tree)
        return tuple.__new__(cls, [items[name] for name in cls._fields])

    return fill, rebuild


def _dataclass(cls: Any) -> _Forms:
    skipped = derived(cls)
    fields = dataclasses.fields(cls)
    factories = {f.name: f.default_factory for f in fields if callable(f.default_factory)}
    defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}

    def fill(value: Any, depth: int, tree: dict[str, Any]) -> None:
        for name, item in attributes(value).items():
            if name not in skipped:
                tree[name] = freeze(item, depth)

    def rebuild(tree: dict[str, Any]) -> Any:
        value = _new(cls)
        items = {name: thaw(item) for name, item in tree.items() if name != "$"}
        for name in (factories.keys() | defaults.keys()) - items.keys():
            items[name] = factories[name]() if name in factories else defaults[name]
        for name, item in items.items():
            if name in slots:
                object.__setattr__(value, name, item)
            elif hasattr(value, "__dict__"):
                vars(value)[name] = item
            else:
                return MissingClass(tree)
        return value

    slots = {name for base in cls.__mro__ for name in getattr(base, "__slots__", ())}
    return fill, rebuild


def _model(cls: Any) -> _Forms:
    """A pydantic model. The keys that start with "$" hold what is not a field.

    The fields that were given are those stored, unless "$set" lists them or "$unset" names the one
    that was not, such as the id that a message makes for itself.
    """
    skipped, args = derived(cls), lookup.type_arguments(cls)
    # Messages are most of what is stored, and most of a message is fields that nobody set.
    implied = _constant_defaults(cls) if cls.__module__.startswith(lookup.MESSAGES) else {}

    def fill(value: Any, depth: int, tree: dict[str, Any]) -> None:
        given, unset = value.__pydantic_fields_set__, []
        for name, item in value.__dict__.items():
            if name not in given:
                default = implied.get(name, _NO_DEFAULT)
                if item is default or name in skipped:
                    continue
                if type(item) is type(default) and item == default:
                    continue
                unset.append(name)
            tree[name] = item if type(item) is str and item.isascii() else freeze(item, depth)
        if len(unset) > 1 or len(given) + len(unset) != len(tree) - 1:
            tree["$set"] = sorted(given)
        elif unset:
            tree["$unset"] = unset[0]
        if value.__pydantic_extra__:
            tree["$extra"] = freeze(value.__pydantic_extra__, depth - 1)
        if value.__pydantic_private__ is not None:
            tree["$private"] = freeze(value.__pydantic_private__, depth - 1)
        if args:
            tree["$args"] = args

    return fill, _model_builder(cls)


def _constant_defaults(cls: Any) -> dict[str, Any]:
    return {
        name: field.default_factory() if field.default_factory else field.default
        for name, field in cls.model_fields.items()
        if field.default_factory in (list, dict)
        or (field.default_factory is None and not field.is_required())
    }


def _model_builder(cls: Any) -> Thawer:
    """This runs once for every message of a thread, so it sets pydantic's slots directly."""
    set_fields, set_given, set_extra, set_private = model_slots()
    defaults = _constant_defaults(cls)
    optional = {n: field for n, field in cls.model_fields.items() if not field.is_required()}
    allows_extra = cls.model_config.get("extra") == "allow"

    @functools.lru_cache(maxsize=64)
    def layout(*keys: str) -> tuple[dict[str, Any], list[Any], list[str], bool]:
        """For trees with these keys: the fields in order, how to make those that are left out,
        the keys that are fields, and whether those are all that there is to read."""
        start = {n: defaults.get(n) for n in cls.model_fields if n in optional or n in keys}
        makers = [
            (name, _default_maker(field))
            for name, field in optional.items()
            if name not in keys and (name not in defaults or type(defaults[name]) not in ATOMS)
        ]
        names = [key for key in keys if key not in _NOT_FIELDS]
        return start, makers, names, {"$set", "$extra", "$private"}.isdisjoint(keys)

    def rebuild(tree: dict[str, Any]) -> Any:
        start, makers, names, is_usual = layout(*tree)
        value, fields, given = _new(cls), start.copy(), {*names}
        for name, make in makers:
            fields[name] = make()
        for name in names:
            item = tree[name]
            fields[name] = item if type(item) in ATOMS else thaw(item)
        given.discard(tree.get("$unset"))
        extra: Any = {} if allows_extra else None
        private = None
        if not is_usual:
            given = {*tree.get("$set", given)}
            extra, private = thaw(tree.get("$extra", extra)), thaw(tree.get("$private"))
        set_fields(value, fields)
        set_given(value, given)
        set_extra(value, extra)
        set_private(value, private)
        return value

    return rebuild


def _default_maker(field: Any) -> Callable[[], Any]:
    factory: Callable[[], Any] | None = field.default_factory
    if factory and (factory in (list, dict) or not field.default_factory_takes_validated_data):
        return factory
    if type(field.default) in (list, dict) and not field.default:
        return type(field.default)
    return functools.partial(field.get_default, call_default_factory=True, validated_data={})
