"""LangGraph's stored values as trees.

They are MessagePack. An object is an extension that names a module and a class, and holds what to
call it with. No such module is imported, and nothing is called but the types that are listed here
and the enums and pydantic models that are loaded already.
"""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic
from langchain_core.documents import Document  # noqa: F401 - common in states, so it is loaded

from stepwell import types
from stepwell.journal import lookup
from stepwell.journal.codec import MissingClass, Refused, Tree, freeze
from stepwell.journal.structure import is_model
from stepwell.transfer.arrival import Unmovable
from stepwell.transfer.from_langgraph.program import Program, needs_graph
from stepwell.transfer.from_langgraph.source import Blob

_ARGUMENT, _ARGUMENTS, _KEYWORDS, _ISO_TEXT, _MODEL_V1, _MODEL, _ARRAY, _SNAPSHOT = range(8)


def _hashable(item: Any) -> Any:
    return tuple(map(_hashable, item)) if type(item) is list else item


_KNOWN: dict[tuple[str, str], Callable[..., Any]] = {
    (package, name): getattr(module, name)
    for package, module, names in [
        ("collections", collections, "deque"),
        ("datetime", datetime, "date time timedelta timezone"),
        ("decimal", decimal, "Decimal"),
        ("ipaddress", ipaddress, "IPv4Address IPv4Interface IPv4Network"),
        ("ipaddress", ipaddress, "IPv6Address IPv6Interface IPv6Network"),
        ("langgraph", types, "Interrupt Overwrite TimeoutPolicy"),
        ("pathlib", pathlib, "PosixPath WindowsPath PurePosixPath PureWindowsPath"),
        ("pydantic", pydantic, "SecretStr SecretBytes"),
        ("re", re, "compile"),
        ("uuid", uuid, "UUID"),
        ("zoneinfo", zoneinfo, "ZoneInfo"),
    ]
    for name in names.split()
} | {
    ("builtins", "set"): lambda items: set(map(_hashable, items)),
    ("builtins", "frozenset"): lambda items: frozenset(map(_hashable, items)),
    ("datetime", "datetime"): datetime.datetime.fromisoformat,
    ("langgraph", "Send"): lambda node, arg, timeout=None: types.Send(node, arg, timeout=timeout),
    ("langgraph", "Command"): lambda **given: types.Command(**given, resumes=False),
}


class Values:
    """Each checkpoint repeats the objects of the one before, so each is converted only once.

    They then share one tree, too, which makes the states quick to compare.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._decode = msgspec.msgpack.Decoder(ext_hook=self._converted).decode
        self._decode_live = msgspec.msgpack.Decoder(ext_hook=self._live).decode
        self._recent: dict[tuple[int, bytes], Any] = {}
        self._older: dict[tuple[int, bytes], Any] = {}
        self._scripts: set[str] = set()
        """The modules of classes that the source knows under `__main__`."""

    def age(self) -> None:
        """Forget the objects that have not turned up since the call before."""
        self._older, self._recent = self._recent, {}

    def tree(self, stored: Any) -> Tree:
        return freeze(self.value(stored))

    def value(self, stored: Any) -> Any:
        """An instance of one of the user's classes is given in its stored form."""
        if not isinstance(stored, Blob):
            return stored
        if stored.kind in ("null", "bytes", "bytearray"):
            convert = {"bytes": bytes, "bytearray": bytearray}.get(stored.kind)
            return convert and convert(stored.data)
        try:
            return self._decode(stored.msgpack())
        except (ValueError, TypeError, ArithmeticError, LookupError, Refused, re.error) as error:
            raise Unmovable(f"one of its values cannot be read: {error}") from None

    def _converted(self, code: int, view: memoryview) -> Any:
        key = code, bytes(view)
        if (value := self._recent.get(key, self._older.get(key))) is None:
            value = self._object(code, view, self._decode)
            if isinstance(value, pydantic.BaseModel | enum.Enum):
                tree = freeze(value)
                value = MissingClass(self._under_main(tree) if self._scripts else tree)
        self._recent[key] = value
        return value

    def _live(self, code: int, view: memoryview) -> Any:
        return self._object(code, view, self._decode_live)

    def _object(self, code: int, view: memoryview, decode: Callable[[Any], Any]) -> Any:
        data = (self._decode_live if code == _MODEL else decode)(view)
        if code == _SNAPSHOT:
            return data
        if code == _ARRAY:
            return _array(*data)
        module, name, given = data[:3]
        package = module.partition(".")[0]
        if (known := _KNOWN.get((package, name))) is not None:
            if code == _KEYWORDS:
                return known(**given)
            return known(*given) if code == _ARGUMENTS else known(given)
        if code not in (_ARGUMENT, _KEYWORDS, _MODEL) or package == "langgraph":
            raise Unmovable(f"it holds a {module}.{name}, which Stepwell has no stored form for")
        if code == _KEYWORDS:
            return MissingClass({"$": f"{module}:{name}", **freeze(given)})
        cls = self._program.find_class(module, name)
        if cls is not None and module == "__main__":
            self._scripts.add(cls.__module__)
        if code == _ARGUMENT:
            return _member(cls, f"{module}.{name}", given)
        return _model(cls, f"{module}:{name}", given)

    def _under_main(self, tree: Tree) -> Tree:
        if type(tree) is list:
            return list(map(self._under_main, tree))
        if type(tree) is not dict:
            return tree
        module, _, name = tree.get("$", "").partition(":")
        renamed = {"$": f"__main__:{name}"} if module in self._scripts else {}
        return {key: self._under_main(item) for key, item in tree.items()} | renamed


def _member(cls: type | None, label: str, value: Any) -> Any:
    if cls is None:
        raise needs_graph(f"it holds a {label}, which cannot be read without that class")
    if not issubclass(cls, enum.Enum):
        raise Unmovable(f"it holds a {label}, which Stepwell has no stored form for")
    return cls(value)


def _model(cls: Any, tag: str, fields: dict[str, Any]) -> Any:
    if cls is None or not is_model(cls):
        # The source has the models inside a model as dicts, and only the class tells them apart.
        if _has_dict(list(fields.values())):
            raise needs_graph(f"it holds a {tag}, whose nested parts need that class")
        return MissingClass({"$": tag, **freeze(fields)})
    try:
        value = cls.model_validate(fields, by_name=True)
    except Exception:
        # The class has changed since. What was stored is kept as it was.
        return MissingClass({"$": tag, **freeze(fields)})
    if tag.startswith(lookup.MESSAGES):
        # The source spells out every default, which would double the size of a short message.
        unset = (name for name, item in fields.items() if item in (None, [], {}) or name == "type")
        value.__pydantic_fields_set__.difference_update(unset)
    return value


def _has_dict(value: Any) -> bool:
    if type(value) is list:
        return any(map(_has_dict, value))
    return type(value) is dict and bool(value)


def _array(dtype: str, shape: list[int], order: Any, data: bytes) -> Any:
    import numpy

    return numpy.frombuffer(data, dtype).reshape(shape, order=order)
