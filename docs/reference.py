"""Writes api.md from the code, and llms.txt from the index. `make reference` runs it."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent

# For each module, the page that explains it, and its public names if it has no `__all__`.
MODULES = {
    "graph": ("graphs.md", ""),
    "graph.state": ("threads.md", "CompiledStateGraph"),
    "func": ("graphs.md", ""),
    "types": (
        "graphs.md",
        "interrupt Command Send Overwrite Interrupt StateSnapshot StateUpdate PregelTask "
        "GraphOutput RetryPolicy CachePolicy TimeoutPolicy TracePolicy",
    ),
    "runtime": ("graphs.md", "Runtime get_runtime RunControl ExecutionInfo"),
    "config": ("graphs.md", "get_config get_store get_stream_writer"),
    "channels": ("from-langgraph.md", "UntrackedValue EphemeralValue DeltaChannel"),
    "managed": ("graphs.md", "IsLastStep RemainingSteps"),
    "checkpoint": ("storage.md", "open_saver"),
    "checkpoint.base": ("storage.md", "BaseCheckpointSaver"),
    "checkpoint.memory": ("storage.md", "InMemorySaver"),
    "checkpoint.sqlite": ("storage.md", "SqliteSaver"),
    "checkpoint.postgres": ("storage.md", "PostgresSaver"),
    "checkpoint.redis": ("storage.md", "RedisSaver"),
    "store.base": ("memory.md", "BaseStore Item SearchItem"),
    "store.memory": ("memory.md", "InMemoryStore"),
    "store.sqlite": ("memory.md", "SqliteStore"),
    "store.postgres": ("memory.md", "PostgresStore"),
    "cache.memory": ("memory.md", "InMemoryCache"),
    "cache.sqlite": ("memory.md", "SqliteCache"),
    "cache.redis": ("memory.md", "RedisCache"),
    "controls": ("controls/README.md", ""),
    "rules": ("controls/rules.md", ""),
    "backtest": ("controls/backtests.md", ""),
    "prebuilt": ("agents.md", ""),
    "context": ("context.md", ""),
    "models": ("models.md", ""),
    "server": ("server.md", ""),
    "errors": ("threads.md", ""),
}
# A class that is not named here is shown without methods. The others of these are the engine's.
METHODS = {
    "StateGraph": "add_node add_edge add_conditional_edges add_sequence add_factory "
    "set_entry_point set_finish_point compile",
    "CompiledStateGraph": "invoke stream get_state get_state_history update_state "
    "bulk_update_state cancel get_status get_audit_trail due_threads get_subgraphs clear_cache "
    "with_config",
    "BaseCheckpointSaver": "thread threads graph_shape get_tuple list copy_thread prune "
    "erase_field delete_thread reencrypt setup close",
    "SqliteSaver": "vacuum",
    "BaseStore": "get put delete search list_namespaces batch",
    "Index": "search",
    "GraphEdit": "add_node add_edge remove_edge insert",
    "RunControl": "request_drain",
}
INTRODUCTION = """\
# API reference

`make reference` writes this page from the code. The package is typed, so an editor has the types.
A method marked `+a` has an async twin whose name begins with `a`. Every saver and store serves both
sync and async calls, and can also be imported under LangGraph's `Async...` name for it.
"""


def _default(value: Any) -> str:
    is_plain = value is None or type(value) in (str, int, float, bool) or value in ((), {}, [])
    return repr(value) if is_plain else "..."


def _signature(name: str, thing: Any) -> str:
    parts, is_keyword_only = [], False
    for one in inspect.signature(thing).parameters.values():
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        if one.kind is one.KEYWORD_ONLY and not is_keyword_only:
            parts.append("*")
        is_keyword_only |= one.kind in (one.KEYWORD_ONLY, one.VAR_POSITIONAL)
        default = "" if one.default is one.empty else f"={_default(one.default)}"
        if one.name != "self" and not one.name.startswith("_"):
            parts.append(stars + one.name + default)
    return f"{name}({', '.join(parts)})"


def _summary(thing: Any) -> str:
    text = thing.__doc__ or ""
    # A dataclass or a named tuple without a docstring is given its signature as one.
    return "" if text.startswith(f"{thing.__name__}(") else " ".join(text.split("\n\n")[0].split())


def _entry(label: str, text: str, indent: str = "") -> str:
    return f"{indent}- {label}" + (f": {text}" if text else "")


def _entries(name: str, thing: Any) -> Iterator[str]:
    if not inspect.isfunction(thing) and not inspect.isclass(thing):
        yield _entry(f"`{name}`", "")
        return
    is_called = inspect.isfunction(thing) or (
        not issubclass(thing, BaseException)
        and not name.startswith(("Base", "Compiled"))
        and ("__init__" in vars(thing) or hasattr(thing, "_fields"))
    )
    is_called |= dataclasses.is_dataclass(thing)
    yield _entry(f"`{_signature(name, thing) if is_called else name}`", _summary(thing))
    for method in METHODS.get(name, "").split():
        twin = " +a" if hasattr(thing, f"a{method}") else ""
        function = getattr(thing, method)
        yield _entry(f"`{_signature(method, function)}`{twin}", _summary(function), "  ")


def _options(cls: type) -> Iterator[str]:
    """The keys of a TypedDict, each with the docstring that follows it."""
    body = ast.parse(inspect.getsource(cls)).body[0].body  # type: ignore[attr-defined]
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            text = " ".join(after.value.value.split()) if isinstance(after, ast.Expr) else ""
            yield _entry(f"`{ast.unparse(node)}`", text)


def api() -> str:
    from stepwell.backtest.driver import BacktestOptions
    from stepwell.graph.compiled import EditOptions, RunOptions

    options = {
        "graph.state": {"`**options` of edits and runs": EditOptions, "Of runs only": RunOptions},
        "backtest": {"`**options` of a backtest": BacktestOptions},
    }
    lines = [INTRODUCTION]
    for path, (page, listed) in MODULES.items():
        module = import_module(f"stepwell.{path}")
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        names = listed.split() or getattr(module, "__all__", [k for k in own if k[0] != "_"])
        title = (DOCS / page).read_text("utf-8").partition("\n")[0].lstrip("# ")
        lines += f"## `stepwell.{path}`", "", f"See [{title}]({page}).", ""
        lines += [line for name in names for line in _entries(name, getattr(module, name))] + [""]
        for heading, cls in options.get(path, {}).items():
            lines += f"{heading}:", "", *_options(cls), ""
    return "\n".join(lines)


def llms() -> str:
    """The index in the form that llms.txt has: a summary, and lists of links."""
    index = (DOCS / "README.md").read_text("utf-8")
    _, summary, rest = index.split("\n\n", 2)
    rest = re.sub(r"^\| Page .*\n\|---.*\n", "", rest, flags=re.M)
    rest = re.sub(r"^\| (.+?) \| (.+) \|$", r"- \1: \2", rest, flags=re.M).replace("](", "](docs/")
    return f"# Stepwell\n\n> {' '.join(summary.split())}\n\n{rest}"


FILES = {DOCS / "api.md": api, DOCS.parent / "llms.txt": llms}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make(), "utf-8")
