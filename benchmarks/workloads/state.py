"""States that are wide, deep, validated or large, on InMemorySaver."""

import operator
from typing import Annotated, TypedDict

from benchmarks.sample import workload
from benchmarks.workloads.shapes import WITH_DELTA, Count, increment, reducing, repeat, text, thread

STEPS = 30


def work_on(run, schema, node, given, steps=STEPS, part=""):
    """The time includes storing the input, as a user's call does."""
    app = repeat(run, schema, node, steps).compile(run.saver())
    with run.timing(steps, "step", part):
        result = app.invoke({**given, "n": 0}, thread())
    assert result["n"] == steps and app.get_state(thread()).values == result
    return result


def customer(number):
    address = {"city": "杭州", "lines": [f"{number} West Lake Road", "Floor 2"]}
    return {"name": f"customer {number}", "address": address, "loan": {"paid": 0, "rate": 0.04}}


@workload(200, "fields")
def many_fields(run, n):
    """Each step changes one field of many."""
    names = [f"field{i}" for i in range(n)]
    schema = TypedDict("Wide", {"n": int, **dict.fromkeys(names, str)})

    def node(state):
        return {**increment(state), names[state["n"] % n]: f"seen at {state['n']}"}

    result = work_on(run, schema, node, dict.fromkeys(names, "empty"))
    assert result[names[(STEPS - 1) % n]] == f"seen at {STEPS - 1}"


@workload(500, "entries")
def nested_dict(run, n):
    """Each step changes one leaf, three levels down: by rebuilding its path, or in place."""

    class Book(Count):
        customers: dict

    def rebuild(state):
        key, book = f"c{state['n'] % n}", state["customers"]
        loan = {**book[key]["loan"], "paid": book[key]["loan"]["paid"] + 1}
        return {**increment(state), "customers": {**book, key: {**book[key], "loan": loan}}}

    def edit(state):
        state["customers"][f"c{state['n'] % n}"]["loan"]["paid"] += 1
        return {**increment(state), "customers": state["customers"]}

    for part, node in {"rebuilt": rebuild, "in place": edit}.items():
        given = {"customers": {f"c{i}": customer(i) for i in range(n)}}
        result = work_on(run, Book, node, given, part=part)
        assert sum(one["loan"]["paid"] for one in result["customers"].values()) == STEPS


@workload(50, "nested models")
def pydantic_state(run, n):
    """A pydantic state with field and model validators, of which each step changes a little."""
    from benchmarks.workloads.invoice import Invoice, Line

    lines = [Line(sku=f"SKU-{i}", quantity=1 + i % 5, price=9.5) for i in range(n)]
    given = {"owner": "张三", "lines": lines, "total": 0.0}
    result = work_on(run, Invoice, lambda bill: {"n": bill.n + 1, "total": bill.total + 1}, given)
    assert result["total"] == STEPS and result["lines"] == lines


@workload(1000, "records")
def unchanged_field(run, n):
    """A large field that no step changes: records, read or not, or one text of 1 KB for each."""

    class Loaded(Count):
        large: object

    def read(state):
        return {"n": state["n"] + bool(state["large"][0])}

    records = [customer(i) for i in range(n)]
    for part, large, node in [
        ("not read", records, increment),
        ("read", records, read),
        ("text", text(0, 1000) * n, increment),
    ]:
        assert work_on(run, Loaded, node, {"large": large}, part=part)["large"] == large


def merge(old, new):
    return {**old, **new}


def rank(old, new):
    return sorted([*old, *new], key=operator.itemgetter("score"))


def finding(step):
    return {"seen": {f"page{step}": [step]}, "best": [{"id": step, "score": step * 7919 % 1000}]}


@workload(100, "steps", peers=WITH_DELTA, power=2)
def copying_reducer(run, n):
    """Reducers that build a new dict and a new sorted list from the old ones."""

    class Ranked(Count):
        seen: Annotated[dict, reducing(run, merge)]
        best: Annotated[list, reducing(run, rank)]

    def node(state):
        return {**increment(state), **finding(state["n"])}

    result = work_on(run, Ranked, node, {}, steps=n)
    assert len(result["seen"]) == len(result["best"]) == n


@workload(100, "steps", peers=WITH_DELTA, power=2)
def growing_list(run, n):
    """Each step adds a record to a list, through `operator.add`, which copies the list."""

    class Logged(Count):
        log: Annotated[list, reducing(run, operator.add)]

    def node(state):
        return {**increment(state), "log": [{"step": state["n"], "note": "checked"}]}

    result = work_on(run, Logged, node, {}, steps=n)
    assert [entry["step"] for entry in result["log"]] == list(range(n))


@workload(100, "steps", power=2)
def growing_string(run, n):
    """Each step adds 400 characters to a text, which copies it."""

    class Draft(Count):
        draft: str

    def node(state):
        return {**increment(state), "draft": state["draft"] + paragraph}

    paragraph = text(0)
    assert work_on(run, Draft, node, {"draft": ""}, steps=n)["draft"] == paragraph * n


@workload(200, "records")
def replaced_field(run, n):
    """Each step replaces a list of records with another, so nothing can be shared."""

    class Results(Count):
        hits: list

    pages = [[customer(step * n + i) for i in range(n)] for step in range(10)]

    def node(state):
        return {**increment(state), "hits": pages[state["n"]]}

    assert work_on(run, Results, node, {}, steps=10)["hits"] == pages[-1]
