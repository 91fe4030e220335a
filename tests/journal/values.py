"""Values of every kind that can be stored, and random edits to them."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel, ConfigDict, PrivateAttr, SecretStr

T = TypeVar("T")


class Color(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any = 0


@dataclasses.dataclass
class Box:
    item: Any


@dataclasses.dataclass(slots=True)
class Slim:
    item: Any


class Model(BaseModel):
    model_config = ConfigDict(extra="allow")
    item: Any = None
    tags: list = []
    _note: Any = PrivateAttr(default=None)


class Special(Model):
    level: int = 1


class Page(BaseModel, Generic[T]):
    item: T


SHANGHAI = zoneinfo.ZoneInfo("Asia/Shanghai")
LEAVES = [
    *(0, 1, 1.0, True, False, None, -0.0, 0.0, 2**63, -(10**4000), 1e308, 2j),
    *(float("nan"), float("inf"), "", "red", "贷款", "a\0b", "\ud800", "$", "x" * 200, b"\xff\0"),
    dt.datetime(2027, 1, 2, 3, 4, 5, 6),
    dt.datetime(2027, 1, 2, tzinfo=dt.UTC),
    dt.datetime(2027, 1, 2, 8, tzinfo=SHANGHAI),
    dt.datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("America/New_York")),
    dt.time(8, tzinfo=dt.timezone(dt.timedelta(hours=8), "CST")),
    *(dt.date(2027, 1, 2), dt.timedelta(-1, 2, 3), decimal.Decimal("1.10"), decimal.Decimal("1.1")),
    *(fractions.Fraction(1, 3), uuid.UUID(int=7), pathlib.Path("a/b"), re.compile("a+", re.I)),
    *(ipaddress.ip_network("127.0.0.0/8"), range(1, 9, 2), SecretStr("s")),
    *(Color.RED, Access.READ | Access.WRITE, np.float32(0.5), np.int64(1), np.bool_(True)),
]


def with_private(item):
    model = Special(more=item)
    model._note = [item]
    return model


WRAPPERS = [
    lambda item: [item],
    lambda item: (item, 1),
    lambda item: {"k": item, "n": 1},
    lambda item: {"$": item},
    lambda item: {1: item, (2, 3): None},
    lambda item: collections.OrderedDict(b=item, a=1),
    lambda item: collections.defaultdict(list, a=[item]),
    lambda item: collections.deque([item], maxlen=3),
    lambda item: collections.ChainMap({"a": item}, {}),
    lambda item: [item, collections.Counter("aab"), {1, "a", (2,)}, frozenset({1.5})],
    lambda item: [item, np.arange(6, dtype=">i2").reshape(2, 3).T, bytearray(b"ab")],
    lambda item: HumanMessage("你好", additional_kwargs={"k": item}),
    lambda item: ToolMessage("ok", tool_call_id="c", artifact=item),
    lambda item: [AIMessage("", tool_calls=[{"name": "f", "args": {"x": item}, "id": "c"}])],
    lambda item: Model(item=item),
    lambda item: Page[Any](item=item),
    *(Pair, Box, Slim, with_private),
]

values = st.recursive(
    st.sampled_from(LEAVES) | st.text() | st.integers() | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.text(max_size=2), inner, max_size=4)
        | st.builds(lambda wrap, item: wrap(item), st.sampled_from(WRAPPERS), inner)
    ),
    max_leaves=12,
)


def described(value):
    """Everything about a value that a program could notice, as something `==` can judge."""
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, BaseModel):
        hidden = [value.model_extra, value.__pydantic_private__, sorted(value.model_fields_set)]
        return name, described(vars(value)), described(hidden)
    if dataclasses.is_dataclass(value):
        return name, described(value.item)
    if isinstance(value, dict | collections.ChainMap):
        factory = getattr(value, "default_factory", None)
        return name, factory, [(described(k), described(v)) for k, v in value.items()]
    if isinstance(value, set | frozenset):
        return name, sorted(map(repr, value))
    if isinstance(value, list | tuple | collections.deque):
        return name, getattr(value, "maxlen", None), [described(item) for item in value]
    if isinstance(value, np.ndarray):
        return name, value.dtype.str, value.tolist()
    if isinstance(value, SecretStr):
        return name, value.get_secret_value()
    return name, hex(value) if type(value) is int else repr(value)


def random_value(rng, depth=0):
    if depth > 2 or rng.random() < 0.4:
        return rng.choice(LEAVES)
    if rng.random() < 0.3:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 5))]
    return rng.choice(WRAPPERS + WRAPPERS[:3] * 4)(random_value(rng, depth + 1))


def mutables(value):
    """Every object inside `value` that can be edited in place."""
    if isinstance(value, BaseModel):
        inside = [*vars(value).values(), value.model_extra, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value):
        inside = [value.item]
    elif isinstance(value, dict):
        inside = list(value.values())
    elif isinstance(value, list | tuple | collections.deque):
        inside = list(value)
    else:
        inside = value.maps if isinstance(value, collections.ChainMap) else []
    kinds = list | dict | set | collections.deque | bytearray | np.ndarray | Box | Slim | BaseModel
    if isinstance(value, kinds):
        yield value
    for item in inside:
        yield from mutables(item)


def edit_in_place(rng, root):
    target, new = rng.choice(list(mutables(root))), random_value(rng, 1)
    if isinstance(target, list | collections.deque):
        _edit_sequence(rng, target, new)
    elif isinstance(target, dict):
        key = rng.choice([*target, "fresh"])
        moved = target.pop(key, new) if rng.random() < 0.5 else new
        if rng.random() < 0.8:
            target[key] = moved
    elif isinstance(target, set):
        target ^= {rng.randint(0, 3)}
    elif isinstance(target, bytearray | np.ndarray):
        target[0] = rng.randint(0, 9)
    elif hasattr(target, "item"):
        target.item = new
    else:
        target.name = rng.choice(["a", "b"])


def _edit_sequence(rng, items, new):
    move = rng.randrange(5) if items else 0
    if move == 0:
        items.append(new)
    elif move == 1:
        items[rng.randrange(len(items))] = new
    elif move == 2:
        del items[rng.randrange(len(items))]
    elif move == 3:
        items.reverse()
    else:
        items.append(items[0])
