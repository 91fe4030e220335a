"""Values as the protocol's JSON shows them."""

import dataclasses
import math
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stepwell.server.errors import describe
from stepwell.types import Interrupt, Send

_AS_IS = frozenset({str, int, bool, type(None)})


def _unknown(value: Any) -> Any:
    # Not `repr`: that of a client or a connection may hold a credential.
    return plain(value.tolist()) if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def plain(value: Any) -> Any:
    """`value` in JSON's types alone."""
    if type(value) in _AS_IS:
        return value
    if isinstance(value, dict | Mapping):
        return {k if type(k) is str else str(plain(k)): plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, BaseModel):
        return plain(value.model_dump(warnings=False))
    if isinstance(value, BaseException):
        return describe(value)
    if isinstance(value, Interrupt):
        more = {"response_schema": value.response_schema, "deadline": value.deadline}
        given = {name: item for name, item in more.items() if item is not None}
        return plain({"value": value.value, "id": value.id, **given})
    if isinstance(value, Send):
        return {"node": value.node, "input": plain(value.arg)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if isinstance(value, PurePath | Fraction):
        return str(value)
    return to_jsonable_python(value, fallback=_unknown)


def encode(value: Any) -> bytes:
    """`value` must be plain."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A state may hold a lone surrogate, which only an escape can carry.
        import json

        return json.dumps(value).encode()


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def selected(document: dict[str, Any], names: list[Any] | None) -> dict[str, Any]:
    return {name: document[name] for name in names} if names else document


def contains(whole: Any, part: Any) -> bool:
    """What PostgreSQL's `@>` says of two JSON values."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and contains(whole[key], item) for key, item in part.items()
        )
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(w, p) for w in whole) for p in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)
