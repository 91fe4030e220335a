"""Running one program on Stepwell and on LangGraph, and comparing what each did."""

import asyncio
import dataclasses
import importlib
import re

MODULES = [
    "graph",
    "graph.message",
    "types",
    "errors",
    "config",
    "runtime",
    "managed",
    "channels",
    "func",
    "checkpoint.memory",
    "cache.memory",
    "store.memory",
]
_ID = re.compile(r"(lc_)?(run--)?[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}")
_TIME = re.compile(r"20\d\d-\d\d-\d\dT[\d:.+]+")


class Package:
    """All public names of one package as attributes: `lg.StateGraph`, `lg.interrupt`."""

    def __init__(self, name):
        self.name = name
        self._modules = [importlib.import_module(f"{name}.{module}") for module in MODULES]

    def __getattr__(self, name):
        for module in self._modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)


STEPWELL, LANGGRAPH = Package("stepwell"), Package("langgraph")


def thread(name="t", **more):
    return {"configurable": {"thread_id": name}, **more}


def plain(value):
    """`value` as builtin data, without the ids and times that differ from run to run."""
    if isinstance(value, str):
        return _TIME.sub("TIME", _ID.sub("ID", value))
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value).__name__ == "Interrupt":
        return {"asks": plain(value.value), "schema": value.response_schema}
    if hasattr(value, "model_dump"):
        return {type(value).__name__: plain(dict(value))}
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {type(value).__name__: {f.name: plain(getattr(value, f.name)) for f in fields}}
    return value


def raised(call, *args, **kwargs):
    """The names of the exception's classes that both packages can have."""
    with_own_names = {"InvalidGraphError", "InvalidRouteError", "UnknownInterruptError"}
    try:
        result = call(*args, **kwargs)
        if asyncio.iscoroutine(result):
            asyncio.run(result)
    except Exception as error:
        classes = type(error).__mro__
        return next(cls.__name__ for cls in classes if cls.__name__ not in with_own_names)
    raise AssertionError("nothing was raised")


def on_both(program):
    """Make a test of `program(lg)`, which yields what it sees. It may be async."""

    def run(package):
        seen = program(package)
        if not hasattr(seen, "__aiter__"):
            return [plain(one) for one in seen]

        async def collect():
            return [plain(one) async for one in seen]

        return asyncio.run(collect())

    def test():
        expected = run(LANGGRAPH)
        assert expected
        assert run(STEPWELL) == expected

    test.__name__ = program.__name__
    return test
