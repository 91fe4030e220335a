"""Pruning and erasing leave a thread that reads and runs as before."""

import operator
import time
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest

from stepwell.checkpoint.retention import erase_field, prune
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.types import Command, Send, interrupt
from tests.engine.support import asks, past, says, wired

LONG = "x" * 500


def seen(snapshots):
    return [(s.config, s.values, s.next, s.tasks) for s in snapshots]


@pytest.mark.parametrize("keep", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("keeps_state", [None, True])
def test_what_is_kept_is_unchanged_and_goes_on(tmp_path, keep, keeps_state):
    inner = wired(">i i>j", j=asks("j")).compile(keeps_state)
    app = wired(">a a>b", b=inner).compile(saver := SqliteSaver(tmp_path / "s.db"))
    for _ in range(2):
        app.invoke({"log": [LONG]}, "t")
        app.invoke(Command(resume=1), "t")
    app.invoke(None, past(app)[1].config)
    app.update_state("t", {"x": 1})
    saver.copy_thread("t", "twin")
    before = past(app)
    assert prune(saver, "t", keep_last=keep) == len(before) - keep
    assert seen(past(app)) == seen(before[-keep:])
    assert len(list(saver.records("t"))) < len(list(saver.records("twin")))
    assert app.invoke(Command(resume=2), "t") == app.invoke(Command(resume=2), "twin")


def test_pruning_by_age(tmp_path):
    app = wired(">a").compile(saver := SqliteSaver(tmp_path / "s.db"))
    app.invoke({}, "t")
    time.sleep(0.01)
    between = datetime.now(UTC)
    time.sleep(0.01)
    app.invoke({}, "t")
    assert (prune(saver, "t", older_than=600), prune(saver, "t", older_than=between)) == (0, 3)
    assert prune(saver, "t", older_than=0) == 2
    assert app.invoke({}, "t")["log"] == ["a"] * 3


class Person(TypedDict):
    log: Annotated[list, operator.add]
    phone: str


def test_an_erased_field_is_nowhere_in_the_file(tmp_path):
    phone = "13800138000" * 30
    inner = wired(">i", Person, i=lambda s: {"phone": s["phone"] + "1"}).compile()
    ask = lambda s: {"log": [interrupt({"phone": s["phone"], "what": "ok?"})]}  # noqa: E731
    graph = wired(">a >b b>c", Person, a=says("a"), b=inner, c=ask, w=says("w"))
    graph.add_conditional_edges("a", lambda s: Send("w", {"phone": s["phone"] + "2"}))
    with SqliteSaver(tmp_path / "s.db") as saver:
        app = graph.compile(saver)
        app.invoke({"phone": phone}, "t")
        logs = [snapshot.values["log"] for snapshot in past(app)]
        erase_field(saver, "t", "phone")
        assert [snapshot.values for snapshot in past(app)] == [{"log": log} for log in logs]
        assert app.get_state("t").interrupts[0].value == {"what": "ok?"}
        assert not any(b"13800138000" in file.read_bytes() for file in tmp_path.iterdir())
