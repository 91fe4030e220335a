"""The stored forms of builtin, standard-library and numpy types.

Each row gives a type by module and name, its tag, and its way to and from simpler data. A module
is imported only when a value of its type turns up, and only those written here ever are.
"""

from __future__ import annotations

import collections
import importlib
import os
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta, timezone
from typing import Any, NamedTuple

from msgspec import convert, to_builtins

from stepwell.errors import StorageError
from stepwell.journal.codec import THAWERS, Freezer, Refused, Thawer, Tree, freeze, thaw


class Form(NamedTuple):
    module: str
    name: str
    split: Callable[[Any], Any]
    join: Callable[[Any, Any], Any] = lambda cls, data: cls(data)
    """Takes the class, then what `split` returned."""


def _spread(cls: Any, data: Any) -> Any:
    return cls(*data)


_text = to_builtins
"""Of bytes, it gives base64."""


def _pairs(mapping: Any) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


def _dict(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _members(members: Any) -> list[Any]:
    """A set's own order differs between processes, which would look like a change."""
    if {*map(type, members)} in ({str}, {int}):
        return sorted(members)
    return sorted(members, key=lambda member: (type(member).__name__, repr(member)))


_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls
    for cls in (
        list,
        dict,
        set,
        tuple,
        int,
        float,
        str,
        bool,
        collections.Counter,
        collections.deque,
    )
}


def _split_defaultdict(value: Any) -> list[Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise Refused(
            f"a defaultdict whose factory is {value.default_factory!r} would not come back as it "
            "is. Use a builtin type such as list or int as the factory, or a plain dict."
        )
    return [name, *_pairs(value)]


def _split_moment(value: datetime | time) -> Any:
    if not value.fold and (value.tzinfo is None or _is_bare_offset(value.tzinfo)):
        return value.isoformat()
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _is_bare_offset(zone: Any) -> bool:
    return type(zone) is timezone and len(zone.__getinitargs__()) == 1  # type: ignore[attr-defined]


def _join_moment(cls: Any, data: Any) -> Any:
    if isinstance(data, str):
        return cls.fromisoformat(data)
    return cls.fromisoformat(data[0]).replace(tzinfo=data[1], fold=data[2])


def _join_fraction(cls: Any, data: list[int]) -> Any:
    """Given one text, such as "1e999999999", the class would work out all of its digits."""
    return cls(data[0], data[1])


def _split_zone(zone: Any) -> str:
    if zone.key is None:
        raise Refused("a ZoneInfo read from a file has no key. Use ZoneInfo('Area/City').")
    return str(zone.key)


def _join_zone(cls: Any, key: str) -> Any:
    try:
        return cls(key)
    except (KeyError, OSError) as error:
        raise StorageError(
            f"A stored value is in the time zone {key!r:.100}, which this machine does not know. "
            "Install or upgrade the package tzdata."
        ) from error


def _join_pattern(_: Any, data: list[Any]) -> re.Pattern[Any]:
    try:
        return re.compile(data[0], data[1] & ~re.DEBUG)
    except re.error as error:
        raise ValueError("not a pattern") from error


def _split_array(array: Any) -> list[Any]:
    from numpy.lib.format import dtype_to_descr

    if array.dtype.hasobject:
        raise Refused("a numpy.ndarray of Python objects has no exact form. Use .tolist().")
    return [dtype_to_descr(array.dtype), list(array.shape), _text(array.tobytes())]


def _join_array(cls: Any, data: list[Any]) -> Any:
    import numpy

    try:
        dtype = numpy.lib.format.descr_to_dtype(data[0])
    except SyntaxError as error:
        raise ValueError("not a dtype") from error
    if dtype.hasobject:
        raise ValueError("an array of object pointers")
    return numpy.ndarray(data[1], dtype, convert(data[2], bytearray))


def _split_scalar(scalar: Any) -> list[Any]:
    return _split_array(scalar.__array__())


FORMS: dict[str, Form] = {
    "str": Form(
        "builtins",
        "str",
        lambda text: _text(text.encode("utf-8", "surrogatepass")),
        lambda _, data: convert(data, bytes).decode("utf-8", "surrogatepass"),
    ),
    "int": Form("builtins", "int", hex, lambda _, data: int(data, 16)),
    "float": Form("builtins", "float", repr),
    "complex": Form("builtins", "complex", lambda z: [z.real, z.imag], _spread),
    "bytes": Form("builtins", "bytes", _text, lambda cls, data: convert(data, cls)),
    "bytearray": Form("builtins", "bytearray", _text, lambda cls, data: convert(data, cls)),
    "tuple": Form("builtins", "tuple", list),
    "set": Form("builtins", "set", _members),
    "frozenset": Form("builtins", "frozenset", _members),
    "range": Form("builtins", "range", lambda r: [r.start, r.stop, r.step], _spread),
    "dict": Form("builtins", "dict", _pairs, lambda _, data: _dict(data)),
    "OrderedDict": Form("collections", "OrderedDict", _pairs, lambda c, data: c(_dict(data))),
    "Counter": Form("collections", "Counter", _pairs, lambda c, data: c(_dict(data))),
    "defaultdict": Form(
        "collections",
        "defaultdict",
        _split_defaultdict,
        lambda cls, data: cls(_FACTORIES[data[0]], _dict(data[1:])),
    ),
    "deque": Form("collections", "deque", lambda d: [d.maxlen, *d], lambda c, d: c(d[1:], d[0])),
    "ChainMap": Form("collections", "ChainMap", lambda chain: chain.maps, _spread),
    "datetime": Form("datetime", "datetime", _split_moment, _join_moment),
    "time": Form("datetime", "time", _split_moment, _join_moment),
    "date": Form("datetime", "date", str, _join_moment),
    "timedelta": Form(
        "datetime", "timedelta", lambda t: [t.days, t.seconds, t.microseconds], _spread
    ),
    "timezone": Form("datetime", "timezone", lambda zone: list(zone.__getinitargs__()), _spread),
    "ZoneInfo": Form("zoneinfo", "ZoneInfo", _split_zone, _join_zone),
    "TzInfo": Form("pydantic_core", "TzInfo", lambda z: z.utcoffset(None) / timedelta(seconds=1)),
    "Decimal": Form("decimal", "Decimal", str),
    "Fraction": Form(
        "fractions", "Fraction", lambda f: [f.numerator, f.denominator], _join_fraction
    ),
    "UUID": Form("uuid", "UUID", str),
    "Pattern": Form(
        "re",
        "Pattern",
        lambda pattern: [pattern.pattern, pattern.flags],
        _join_pattern,
    ),
    "ndarray": Form("numpy", "ndarray", _split_array, _join_array),
    "generic": Form("numpy", "generic", _split_scalar, lambda c, data: _join_array(c, data)[()]),
}
FORMS |= {
    name: Form(module, name, str)
    for module, names in {
        "pathlib": "PosixPath WindowsPath PurePosixPath PureWindowsPath",
        "ipaddress": "IPv4Address IPv6Address IPv4Network IPv6Network IPv4Interface IPv6Interface",
        "pydantic": "AnyUrl AnyHttpUrl HttpUrl FileUrl",
    }.items()
    for name in names.split()
}
FORMS |= {
    name: Form("pydantic", name, lambda secret: secret.get_secret_value())
    for name in ("SecretStr", "SecretBytes")
}


def _class(form: Form) -> Any:
    return getattr(importlib.import_module(form.module), form.name)


def freezer(kind: type) -> Freezer | None:
    package = kind.__module__.partition(".")[0]
    is_scalar = package == "numpy" and issubclass(kind, _class(FORMS["generic"]))
    tag = "generic" if is_scalar else kind.__name__
    form = FORMS.get(tag)
    if form is None or form.module != package or not (is_scalar or _class(form) is kind):
        return None
    split = form.split
    # The list that `split` returns is no level of the user's value.
    return lambda value, depth: {"$": tag, "v": freeze(split(value), depth - 1)}


def thawer(tag: str) -> Thawer | None:
    form = FORMS.get(tag)
    # Another system's paths cannot be made here, so they are kept as they are stored.
    if form is None or tag == ("PosixPath" if os.name == "nt" else "WindowsPath"):
        return None
    try:
        cls, join = _class(form), form.join
    except ModuleNotFoundError:
        return None

    def thaw_form(tree: Tree) -> Any:
        return join(cls, thaw(tree["v"]))

    THAWERS[tag] = thaw_form
    return thaw_form
