import operator
import re
from typing import Annotated, TypedDict

from stepwell.types import interrupt
from tests.differential.packages import STEPWELL


class Log(TypedDict):
    log: Annotated[list, operator.add]
    x: int


def says(name):
    return lambda state: {"log": [name]}


def asks(name):
    return lambda state: {"log": [f"{name}={interrupt(name)}"]}


def wired(edges, schema=Log, lg=STEPWELL, **nodes):
    """A graph from edges such as ">a a>b a+b>c". A node logs its name unless it is given here,
    as a function or as (function, options)."""
    graph = lg.StateGraph(schema)
    for name in sorted({*re.findall(r"\w+", edges), *nodes}):
        given = nodes.get(name, says(name))
        action, options = given if isinstance(given, tuple) else (given, {})
        graph.add_node(name, action, **options)
    for edge in edges.split():
        source, target = edge.split(">")
        graph.add_edge(source.split("+") if "+" in source else source or lg.START, target)
    return graph


def past(app, config="t"):
    return list(app.get_state_history(config))[::-1]
