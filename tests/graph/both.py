"""One program, built on either library."""

import importlib
from types import SimpleNamespace

MODULES = (
    "graph",
    "types",
    "func",
    "config",
    "runtime",
    "managed",
    "checkpoint.memory",
    "store.memory",
)


def library(package):
    names = {}
    for module in MODULES:
        names |= vars(importlib.import_module(f"{package}.{module}"))
    state = importlib.import_module(f"{package}.graph").MessagesState
    return SimpleNamespace(**{**names, "MessagesState": state})


OURS, THEIRS = library("stepwell"), library("langgraph")


def same_on_both(program):
    """Run `program` on each library, and return the result that they agree on."""
    ours, theirs = program(OURS), program(THEIRS)
    assert ours == theirs
    return ours
