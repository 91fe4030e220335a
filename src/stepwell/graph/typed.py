"""JSON from a form or a command line, as the types that a graph declares."""

from typing import Any

from pydantic import PydanticUserError, ValidationError

from stepwell.engine.plan import Plan, Shape
from stepwell.graph.described import declared, partial_model
from stepwell.graph.schema import is_schema


def typed(plan: Plan, shape: Shape, values: Any, *, replaces: bool = False) -> Any:
    """Raises `ValueError` if a value does not fit. What the schema does not name is left alone."""
    hint = declared(plan, shape)
    if not isinstance(values, dict) or shape.is_root or not is_schema(hint):
        return values
    found = values.copy()
    for name, value in values.items():
        field = plan.fields.get(name)
        if name not in shape.names or field is None or field.coerce or value is None:
            continue
        try:
            model = partial_model("Form", hint, (name,))
            found[name] = getattr(model.model_validate({name: value}, extra="forbid"), name)
        except (NameError, PydanticUserError):
            # Nothing tells what type the field has.
            continue
        except ValidationError as error:
            # A reducer may take something other than its field's type.
            if field.reducer is None or replaces:
                problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                raise ValueError("; ".join(problems)) from None
    return found
