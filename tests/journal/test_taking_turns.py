"""A saver whose cached head is out of date reads only what is new, and ends up with the same."""

import operator
import random
from typing import Annotated, Any, TypedDict

import pytest

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.types import Command, interrupt
from tests.engine.support import past, wired
from tests.journal.test_large_values import changed, made


class Shared(TypedDict):
    data: Any
    log: Annotated[list, operator.add]
    late: str


@pytest.mark.parametrize("seed", range(20))
def test_savers_that_take_turns_on_a_thread_agree_with_its_records(seed, tmp_path):
    rng, seen = random.Random(seed), []

    def work(state):
        seen.append(repr(state))
        if rng.random() < 0.3:
            state["log"][rng.randrange(len(state["log"]))]["edited"] = True
        update = {"data": changed(rng, state["data"], rng.random() < 0.5), "log": [{"n": 1}]}
        return rng.choice([update, update | {"late": "杭州" * len(seen)}, None])

    def ask(state):
        return {"log": [{"answer": interrupt("and?")}]}

    graph = wired(">work work>ask", Shared, work=work, ask=ask)
    apps = [graph.compile(SqliteSaver(tmp_path / "s.db")) for _ in range(2)]
    apps[0].invoke({"data": made(rng, 2), "log": [{"n": n} for n in range(70)]}, "t")
    for _ in range(20):
        app, history = rng.choice(apps), past(apps[0])
        assert repr(app.get_state("t").values) == repr(history[-1].values)
        if rng.random() < 0.15:
            app.update_state(rng.choice(history[1:]).config, {"late": "fork"})
        elif history[-1].interrupts and rng.random() < 0.5:
            assert repr(app.invoke(Command(resume=1), "t")) == repr(past(app)[-1].values)
        else:
            app.invoke({}, "t", durability="async")
            assert seen[-1] == repr(history[-1].values)
    for app in apps:
        app.checkpointer.close()
