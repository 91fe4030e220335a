"""Only a step's own finished work reaches the thread, whoever else holds its values."""

import asyncio
import operator
import time
from functools import cached_property
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, PrivateAttr

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.config import get_stream_writer
from stepwell.func import entrypoint, task
from stepwell.runtime import get_runtime
from stepwell.types import RetryPolicy
from tests.engine.support import wired

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


class Loan(BaseModel):
    model_config = ConfigDict(extra="allow")
    parts: list[int] = []
    risk: int = 0
    score: int = 0
    _seen: list = PrivateAttr(default_factory=list)

    @cached_property
    def total(self):
        return sum(self.parts)


class Case(TypedDict):
    value: Any
    log: Annotated[list, operator.add]


def in_parallel(value, a, b):
    app = wired(">a >b", Case, a=a, b=b).compile(InMemorySaver())
    return app.invoke({"value": value}, "t")


def test_a_write_counts_once_when_its_sibling_fails_in_the_reducer():
    def book(old, new):
        if new == ["b"]:
            raise ValueError("refused")
        old.extend(new)
        return old

    class Booked(TypedDict):
        log: Annotated[list, book]

    first = lambda state: None, {"undo": lambda state: None}
    app = wired(">first first>a first>b", Booked, first=first).compile(InMemorySaver())
    with pytest.raises(ValueError, match="refused"):
        app.invoke({"log": []}, "t")
    assert app.get_state("t").values == {"log": ["a"]}


def test_parallel_edits_of_a_model_all_arrive():
    def a(state):
        state["value"].tags.append("a")
        state["value"]._seen.append("a")
        state["value"].risk = 1

    def b(state):
        state["value"].score, state["value"].note = 2, "b"

    loan = in_parallel(Loan(tags=[]), a, b)["value"]
    assert loan.model_dump(exclude_unset=True) == {
        "risk": 1,
        "score": 2,
        "tags": ["a"],
        "note": "b",
    }
    assert loan._seen == ["a"]


def test_reading_a_cached_property_is_no_edit():
    def read(state):
        return {"log": [state["value"].total]}

    assert in_parallel(Loan(parts=[1, 2]), read, read)["log"] == [3, 3]


def test_a_retry_without_a_saver_starts_from_unedited_extras():
    def flaky(state, runtime):
        state["value"].tags.append("x")
        if runtime.execution_info.node_attempt < 3:
            raise ConnectionError

    app = wired(">a", Case, a=(flaky, {"retry_policy": AT_ONCE})).compile()
    assert app.invoke({"value": Loan(tags=[])})["value"].tags == ["x"]


def test_late_edits_of_an_attempt_that_timed_out_are_dropped():
    async def slow(state, runtime):
        number = runtime.execution_info.node_attempt
        try:
            if number == 1:
                await asyncio.sleep(60)
        finally:
            state["value"].append(number)

    app = wired(">a", Case, a=(slow, {"timeout": 0.3, "retry_policy": AT_ONCE}))
    assert asyncio.run(app.compile(InMemorySaver()).ainvoke({"value": []}, "t"))["value"] == [2]


def test_a_reader_may_edit_a_custom_chunk():
    app = wired(">a a>b", Case, a=lambda s: get_stream_writer()(s["value"]), b=lambda s: None)
    app = app.compile(InMemorySaver())
    for chunk in app.stream({"value": {"card": "4242"}}, "t", stream_mode="custom"):
        chunk.clear()
    assert app.get_state("t").values["value"] == {"card": "4242"}


def test_a_reader_may_edit_an_event():
    async def wait(state):
        await asyncio.sleep(0.01)

    async def main():
        config = {"configurable": {"thread_id": "t"}}
        async for event in app.astream_events({"value": {"card": "4242"}}, config, version="v2"):
            if (event["name"], event["event"]) == ("a", "on_chain_start"):
                event["data"]["input"]["value"].clear()

    app = wired(">a", Case, a=wait).compile(InMemorySaver())
    asyncio.run(main())
    assert app.get_state("t").values["value"] == {"card": "4242"}


def test_tasks_on_many_threads_see_the_previous_value():
    @task
    def count():
        time.sleep(0.001)
        return len(get_runtime().previous or ())

    @entrypoint(checkpointer=InMemorySaver())
    def flow(n):
        counts = {future.result() for future in [count() for _ in range(16)]}
        return entrypoint.final(value=counts, save=[{"i": [i, n]} for i in range(500)])

    assert [flow.invoke(n, "t") for n in range(4)] == [{0}, {500}, {500}, {500}]


def test_writers_do_not_wait_for_a_loop_that_waits_for_them():
    def talk(state):
        for number in range(300):
            get_stream_writer()(number)

    async def blocking(state):
        return inner.invoke(state)

    async def main():
        return [one async for one in app.astream({"log": []}, stream_mode="custom", subgraphs=True)]

    inner, app = wired(">a >b", a=talk, b=talk).compile(), wired(">a", a=blocking).compile()
    assert len(asyncio.run(main())) == 600
