"""Finding each use of something that Stepwell does not offer."""

import ast
from collections.abc import Container

from stepwell.cli.migrate import surface
from stepwell.cli.migrate.names import OLD, Names, imported_from
from stepwell.cli.migrate.source import Source
from stepwell.cli.migrate.surface import Dotted

_CONTEXT = "use context_schema="
_RETRY = "use retry_policy="
_EVENTS = 'use stream(), or astream_events(version="v2")'
# By the function called, which is known from the import, then by keyword.
_KEYWORDS = {
    "StateGraph": {
        "config_schema": _CONTEXT,
        "input": "use input_schema=",
        "output": "use output_schema=",
    },
    "entrypoint": {"config_schema": _CONTEXT, "retry": _RETRY},
    "task": {"retry": _RETRY},
    "create_react_agent": {"config_schema": _CONTEXT},
}
# The object of a method is unknown, so these count only in a file that imports the library...
_BUILDER_KEYWORDS = {
    "add_node": {"retry": _RETRY, "input": "use input_schema="},
    "compile": {"transformers": _EVENTS},
}
# ...and these anywhere, since a graph is often run far from where it was built.
_RUN_KEYWORDS = {"checkpoint_during": 'use durability="sync" for True, "exit" for False'}
_EVENT_METHODS = {"stream_events", "astream_events"}
_IMPORTS_BY_STRING = {"import_module", "__import__", "importorskip", "patch", "setattr"}
_BUILT_ON_LANGGRAPH = {"deepagents", "langmem", "trustcall"}

# A file in which none of these occurs has nothing to rewrite or report, and is not parsed.
CLUES = (
    *(OLD, "stepwell", "create_agent", "stream_events"),
    *_RUN_KEYWORDS,
    *_BUILT_ON_LANGGRAPH,
)


def check(source: Source, names: Names, own_modules: Container[str]) -> None:
    for node in source.nodes:
        match node:
            case ast.Import():
                for alias in node.names:
                    _check_import(source, alias, tuple(alias.name.split(".")), own_modules)
            case ast.ImportFrom() if module := imported_from(node):
                for alias in node.names:
                    if module[0] != OLD or surface.home_of(module[1:], alias.name) is None:
                        _check_import(source, alias, (*module, alias.name), own_modules)
            case ast.Call():
                _check_call(source, node, names)
            case ast.ClassDef():
                for base in node.bases:
                    origin = names.origin(base)
                    if origin[1:2] == ("checkpoint",) and origin[-1].endswith("Saver"):
                        source.report(
                            base,
                            f"subclassing {origin[-1]} is not offered: Stepwell's savers have "
                            "other methods; use one of them as it is",
                        )
    for name, path in names.uses(source):
        if not surface.offers(path[1:]):
            source.report(name, f"{'.'.join(path)} is not offered")


def _check_import(source: Source, alias: ast.alias, path: Dotted, own: Container[str]) -> None:
    package = path[0]
    if package == OLD:
        if path[-1] == "*" and surface.is_module(path[1:-1]):
            source.report(alias, "the names of `import *` cannot be checked; import them by name")
        elif not surface.offers(path[1:]):
            source.report(alias, f"{'.'.join(path)} is not offered")
    elif path == ("langchain", "agents", "create_agent"):
        source.report(
            alias,
            "create_agent builds a LangGraph graph: it can be a node, but cannot take Stepwell's "
            "savers; stepwell.prebuilt.create_react_agent can",
        )
    elif package not in own and _built_on_langgraph(package):
        source.report(alias, f"{package} is built on LangGraph, and goes on using it")


def _built_on_langgraph(package: str) -> bool:
    # The SDK is an HTTP client, whatever runs behind it.
    named_after_it = OLD in package.split("_") and package != "langgraph_sdk"
    return named_after_it or package in _BUILT_ON_LANGGRAPH


def _check_call(source: Source, call: ast.Call, names: Names) -> None:
    method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
    refused = dict(_RUN_KEYWORDS)
    if origin := names.origin(call.func):
        refused |= _KEYWORDS.get(origin[-1], {})
        refused["serde"] = "Stepwell has one codec, which needs no setting up"
    if names.origins:
        refused |= _BUILDER_KEYWORDS.get(method, {})
    if method in _EVENT_METHODS:
        refused["transformers"] = _EVENTS
    for keyword in call.keywords:
        if keyword.arg in refused:
            source.report(keyword, f"{keyword.arg}= is not offered; {refused[keyword.arg]}")
        match keyword:
            case ast.keyword("version", ast.Constant("v3")) if method in _EVENT_METHODS:
                source.report(keyword, f'version="v3" is not offered; {_EVENTS}')
    function = call.func.id if isinstance(call.func, ast.Name) else method
    match call.args:
        case [ast.Constant(str(text)) as first, *_] if function in _IMPORTS_BY_STRING:
            if text == OLD or text.startswith(OLD + "."):
                source.report(first, f"{text!r} names LangGraph in a string, which is left as is")
