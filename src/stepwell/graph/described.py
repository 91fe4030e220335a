"""A graph's input, output and context as pydantic models and JSON schemas."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict, RootModel, create_model
from pydantic_core import to_jsonable_python

from stepwell.engine.adapters import adapter, portable
from stepwell.engine.plan import Plan, Shape
from stepwell.graph.schema import is_schema, unwrapped
from stepwell.journal.structure import is_model, is_record


def declared(plan: Plan, shape: Shape) -> Any:
    """The type of an input or an output. An entrypoint's are its function's annotations."""
    hint = shape.cls
    if isinstance(hint, str):
        scope = getattr(inspect.unwrap(plan.nodes[plan.entry].action.source), "__globals__", {})
        try:
            hint = typing.get_type_hints(SimpleNamespace(__annotations__={"": hint}), scope)[""]
        except NameError:
            return Any
    origin = typing.get_origin(hint) or hint
    if getattr(origin, "__qualname__", "") == "entrypoint.final":
        return next(iter(typing.get_args(hint)), Any)
    return Any if hint is inspect.Parameter.empty else hint


def model(name: str, hint: Any) -> type[BaseModel]:
    if isinstance(hint, type) and is_model(hint):
        return hint
    namespace = {
        "__module__": __name__,
        "__annotations__": {"root": portable(hint)},
        "model_config": ConfigDict(arbitrary_types_allowed=True),
    }
    return type(name, (RootModel,), namespace)


def partial_model(name: str, hint: Any, names: tuple[str, ...]) -> type[BaseModel]:
    """Every field may be missing, since a run need not write them all."""
    cls = typing.get_origin(hint) or hint
    if is_model(cls):
        hints = {key: field.annotation for key, field in cls.model_fields.items()}
    else:
        hints = typing.get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {key: (portable(unwrapped(hints[key])[0]), None) for key in names}
    config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
    return create_model(name, __config__=config, **fields)


def json_schema(name: str, plan: Plan, shape: Shape) -> dict[str, Any]:
    hint = declared(plan, shape)
    if plan.split is not None:
        return model(name, hint).model_json_schema()
    schema = adapter(hint).json_schema()
    if not is_schema(hint):
        return {**schema, "default": None, "title": name}
    is_dataclass = isinstance(hint, type) and is_record(hint) and not is_model(hint)
    if is_dataclass:
        for field in dataclasses.fields(hint):
            if callable(field.default_factory) and field.name in schema.get("properties", ()):
                default = to_jsonable_python(field.default_factory(), serialize_unknown=True)
                schema["properties"][field.name]["default"] = default
        return {k: v for k, v in schema.items() if k != "description"} | {"title": name}
    return schema
