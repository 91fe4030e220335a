"""Reading fields, reducers and defaults from the classes that declare a state."""

from __future__ import annotations

import collections.abc
import copy
import dataclasses
import operator
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any

from stepwell.channels import DeltaChannel, EphemeralValue, UntrackedValue
from stepwell.controls.secrets import is_marked
from stepwell.engine.plan import ROOT, Field, Shape
from stepwell.errors import InvalidUpdateError
from stepwell.journal.structure import is_model, is_record
from stepwell.managed import Managed

_PURE = (operator.add, operator.or_, operator.concat, operator.mul, max, min)
_CONCRETE: dict[Any, type] = {
    collections.abc.Sequence: list,
    collections.abc.MutableSequence: list,
    collections.abc.Set: set,
    collections.abc.MutableSet: set,
    collections.abc.Mapping: dict,
    collections.abc.MutableMapping: dict,
}
_WRAPPERS = ("Required", "NotRequired", "ReadOnly")


def is_schema(hint: Any) -> bool:
    """Say whether an annotation declares fields, as a TypedDict, dataclass or model does."""
    cls = typing.get_origin(hint) or hint
    return isinstance(cls, type) and (is_record(cls) or hasattr(cls, "__required_keys__"))


def read_schema(schema: Any) -> tuple[Shape, list[Field]]:
    cls = typing.get_origin(schema) if is_schema(typing.get_origin(schema)) else schema
    hints = _hints(cls) if isinstance(cls, type) and not typing.get_origin(cls) else {}
    if not hints and not is_schema(cls):
        return Shape(schema, (ROOT,)), [_field(ROOT, schema, None)]
    managed = {
        name: mark.from_remaining_steps
        for name, hint in hints.items()
        for mark in unwrapped(hint)[1]
        if isinstance(mark, Managed)
    }
    defaults = _defaults(cls)
    fields = [_field(n, hint, defaults.get(n)) for n, hint in hints.items() if n not in managed]
    shape = Shape(schema, tuple(field.name for field in fields), managed=managed)
    if is_model(cls):
        shape.build = partial(_validate, cls)
        shape.check = partial(_check, cls, shape.names)
        shape.aliases = dict(_aliases(cls))
    elif is_record(cls):
        late = [field.name for field in dataclasses.fields(cls) if not field.init]
        shape.build = partial(_construct, cls, late)
    return shape, fields


def _hints(cls: Any) -> dict[str, Any]:
    if is_model(cls):
        # Until then a field that names a class defined after the model has no type, or reducer.
        if not cls.model_rebuild(raise_errors=False) and not cls.__pydantic_fields_complete__:
            raise _unreadable(cls, "one names a class that is not defined")
        return {
            name: Annotated[field.annotation, *field.metadata]
            if field.metadata
            else field.annotation
            for name, field in cls.model_fields.items()
        }
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise _unreadable(cls, error) from error
    if is_record(cls):
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    return {n: hint for n, hint in hints.items() if typing.get_origin(hint) is not typing.ClassVar}


def _unreadable(cls: type, cause: object) -> NameError:
    return NameError(
        f"Cannot read the fields of {cls.__qualname__}: {cause}. Their annotations must name "
        "only what the class's module can see."
    )


def unwrapped(hint: Any) -> tuple[Any, list[Any]]:
    """The type itself, and all the metadata around it."""
    marks: list[Any] = []
    while True:
        origin = typing.get_origin(hint)
        if origin is Annotated:
            hint, marks = hint.__origin__, [*hint.__metadata__, *marks]
        elif getattr(origin, "_name", None) in _WRAPPERS:
            hint = typing.get_args(hint)[0]
        else:
            return hint, marks


def _field(name: str, hint: Any, default: Callable[[], Any] | None) -> Field:
    kind, marks = unwrapped(hint)
    field = Field(name, is_secret=is_marked(hint))
    for mark in marks:
        cls = typing.get_origin(mark) or (mark if isinstance(mark, type) else type(mark))
        if cls in (UntrackedValue, EphemeralValue):
            field.is_untracked, field.is_ephemeral = cls is UntrackedValue, cls is EphemeralValue
            field.is_guarded = getattr(mark, "guard", True)
        elif isinstance(mark, DeltaChannel):
            field.reducer, field.is_batch = mark.reducer, True
        elif callable(mark) and not isinstance(mark, type) and not typing.get_origin(mark):
            _check_reducer(name, mark)
            field.reducer, field.is_batch = mark, False
    if field.reducer is not None:
        field.empty = _empty(kind) or (list if field.is_batch else None)
        is_just_empty = default is not None and field.empty and _are_alike(default(), field.empty())
        field.default = None if is_just_empty else default
        # The operator of a program's own class may edit its operands.
        is_builtin = getattr(field.empty, "__module__", "") == "builtins"
        field.is_pure = is_builtin and field.reducer in _PURE
        _know_messages(field)
    return field


def _are_alike(default: Any, empty: Any) -> bool:
    return type(default) is type(empty) and (default == empty) is True


def _know_messages(field: Field) -> None:
    reducer = getattr(field.reducer, "func", field.reducer)
    module = str(getattr(reducer, "__module__", ""))
    if module in ("stepwell.graph.message", "langgraph.graph.message") and not field.is_batch:
        from stepwell.graph import message

        field.is_pure = reducer is message.add_messages
        field.coerce, field.novel, field.empty = message.coerce, message.novel, list
        field.appends = message.appends if field.reducer is message.add_messages else None
        message.prepare()


def _check_reducer(name: str, reducer: Any) -> None:
    if reducer in _PURE:
        return
    import inspect

    try:
        inspect.signature(reducer).bind(None, None)
    except ValueError:
        return
    except TypeError:
        raise ValueError(
            f"Invalid reducer signature for the field {name!r}. Expected (current, update) -> new, "
            f"got {inspect.signature(reducer)}."
        ) from None


def _empty(kind: Any) -> Callable[[], Any] | None:
    cls = typing.get_origin(kind) or kind
    make = _CONCRETE.get(cls, cls)
    try:
        make()
    except Exception:
        return None
    return None if make is object else typing.cast("Callable[[], Any]", make)


def _defaults(cls: Any) -> dict[str, Callable[[], Any]]:
    """A default of None means only that the field may be left out."""
    if hasattr(cls, "__pydantic_fields__"):
        return {
            name: partial(field.get_default, call_default_factory=True, validated_data={})
            for name, field in cls.__pydantic_fields__.items()
            if not field.is_required()
            if field.default is not None and not field.default_factory_takes_validated_data
        }
    found: dict[str, Callable[[], Any]] = {}
    for field in dataclasses.fields(cls) if is_record(cls) else ():
        if callable(field.default_factory):
            found[field.name] = field.default_factory
        elif field.default is not dataclasses.MISSING and field.default is not None:
            found[field.name] = partial(copy.deepcopy, field.default)
    return found


def _aliases(cls: Any) -> Iterator[tuple[str, str]]:
    for name, field in cls.model_fields.items():
        given = field.validation_alias
        for alias in (field.alias, *getattr(given, "choices", [given])):
            if isinstance(alias, str):
                yield alias, name


def _validate(cls: Any, values: dict[str, Any]) -> Any:
    return cls.__pydantic_validator__.validate_python(values, by_name=True)


def _check(cls: Any, names: tuple[str, ...], values: dict[str, Any]) -> None:
    """A field that no node has written yet is no reason to refuse an update of another."""
    try:
        _validate(cls, {name: values[name] for name in names if name in values})
    except sys.modules["pydantic_core"].ValidationError as error:
        if any(one["type"] != "missing" or len(one["loc"]) > 1 for one in error.errors()):
            raise


def field_checker(
    shapes: Iterable[Shape], fields: Mapping[str, Field]
) -> Callable[[dict[str, Any]], None]:
    """Checks values against the annotations of TypedDicts and dataclasses. Nothing is converted."""
    from stepwell.engine.adapters import checker

    hints: dict[str, Any] = {}
    for shape in shapes:
        declared = (
            {ROOT: shape.cls}
            if shape.is_root
            else _hints(typing.get_origin(shape.cls) or shape.cls)
        )
        hints = {name: declared[name] for name in shape.names} | hints
    # Messages have been through their reducer, which is check enough.
    checks = {n: checker(*unwrapped(hint)) for n, hint in hints.items() if not fields[n].coerce}

    def check(values: dict[str, Any]) -> None:
        for name in checks.keys() & values.keys():
            if (problem := checks[name](values[name])) is not None:
                raise InvalidUpdateError(
                    f"The field {name!r} does not fit its annotation: {problem}."
                )

    return check


def _construct(cls: Any, late: list[str], values: dict[str, Any]) -> Any:
    if not late:
        return cls(**values)
    made = cls(**{name: value for name, value in values.items() if name not in late})
    for name in values.keys() & late:
        object.__setattr__(made, name, values[name])
    return made


def data_classes(hint: Any, seen: set[type]) -> Iterator[type]:
    """Every class that an annotation leads to, through containers and fields."""
    for argument in typing.get_args(hint):
        yield from data_classes(argument, seen)
    if isinstance(hint, type) and hint not in seen:
        seen.add(hint)
        if hint.__module__.partition(".")[0] not in ("builtins", "typing", "langchain_core"):
            yield hint
            fields = getattr(hint, "__pydantic_fields__", None)
            inner = [f.annotation for f in fields.values()] if fields else _annotations(hint)
            for annotation in inner:
                yield from data_classes(annotation, seen)


def _annotations(cls: type) -> list[Any]:
    return list(getattr(cls, "__annotations__", {}).values()) if is_schema(cls) else []
