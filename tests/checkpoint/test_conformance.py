"""What every saver must do."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from stepwell.checkpoint.backend import Append, Claim, Release
from stepwell.errors import ConcurrencyError
from stepwell.types import Command
from tests.checkpoint.support import asker, counter, upto


def ids(page):
    return [info.thread_id for info in page]


def history(saver, thread_id):
    return [(t.checkpoint, t.metadata) for t in saver.list(thread_id)]


def leave(saver, thread_id, status="completed", graph="g", metadata=None, due=None):
    saver.backend.claim([Claim(thread_id, "elsewhere/1/a/1")])
    release = Release(status, 0, graph, metadata or {}, due)
    assert saver.backend.append([Append(thread_id, "elsewhere/1/a/1", [], release)]) == [True]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_values_and_odd_thread_ids_come_back(saver, reopened, durability):
    note = {"nul": "a\0b", "lone": "\ud800", "t": (1, 1.0, True), "d": Decimal("1.10"), "n": 2**80}
    for thread_id in "贷款 1", "'; -- %s \\", "😀" * 512, "":
        counter(saver).invoke({**upto(3), "note": note}, thread_id, durability=durability)
        values = counter(reopened).get_state(thread_id).values
        assert repr(values["note"]) == repr(note)
        assert values["seen"] == [0, 1, 2]


def test_long_history_and_forks(saver, reopened):
    counter(saver).invoke(upto(150), "t")
    app = counter(reopened)
    states = list(app.get_state_history("t"))
    assert [state.metadata["step"] for state in states] == list(range(150, -2, -1))
    fork = app.update_state(states[-5].config, {"n": 148})
    assert app.invoke(None, fork)["seen"] == [0, 1, 2, 148, 149]
    assert counter(saver).get_state(states[0].config).values["seen"] == list(range(150))


def test_a_pause_in_a_subgraph_is_resumed_elsewhere(saver, reopened):
    asker(saver).invoke({"n": 1}, "t")
    assert reopened.thread("t")[:3] == ("t", "waiting", "asker")
    assert asker(reopened).invoke(Command(resume="是"), "t")["note"] == "是"
    assert asker(saver).get_state("t").values["note"] == "是"
    assert len({found.config["configurable"]["checkpoint_ns"] for found in saver.list("t")}) == 2


def test_many_threads_at_once_from_an_event_loop(saver, reopened):
    async def main():
        await saver.setup()
        app = counter(saver)
        await asyncio.gather(*(app.ainvoke(upto(i % 5 + 1), f"t{i}") for i in range(40)))
        await saver.acopy_thread("t4", "copy")
        await saver.adelete_thread("t4")
        return await saver.athreads(status="completed"), await saver.athread("t4")

    listed, deleted = asyncio.run(main())
    assert len(listed) == 40
    assert deleted is None
    assert counter(reopened).get_state("copy").values["seen"] == [0, 1, 2, 3, 4]


def test_a_running_thread_is_refused_to_others(saver, reopened):
    inside, go = threading.Event(), threading.Event()
    app = counter(saver, lambda n: (inside.set(), go.wait(60)))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(app.invoke, upto(1), "t")
        inside.wait(60)
        try:
            assert ids(reopened.threads(status="running")) == ["t"]
            assert reopened.threads(status="crashed") == []
            assert reopened.reencrypt() == ["t"]
            for attempt in (
                lambda: counter(reopened).invoke(upto(1), "t"),
                lambda: counter(reopened).update_state("t", {"n": 9}),
                lambda: reopened.delete_thread("t"),
            ):
                with pytest.raises(ConcurrencyError):
                    attempt()
            second = pool.submit(counter(reopened).invoke, upto(2), "t", on_busy="wait")
        finally:
            go.set()
        assert first.result()["seen"] == [0]
        assert second.result()["seen"] == [0, 0, 1]


def test_delete_takes_everything_and_frees_the_id(saver, reopened):
    asker(saver).invoke({"n": 1}, "t")
    counter(saver).invoke(upto(2), "t2")
    reopened.delete_thread("t")
    reopened.delete_thread("never made")
    assert history(saver, "t") == []
    assert ids(saver.threads()) == ["t2"]
    assert counter(saver).invoke(upto(1), "t")["seen"] == [0]
    assert counter(saver).get_state("t2").values["seen"] == [0, 1]


def test_a_copy_goes_its_own_way(saver, reopened):
    asker(saver).invoke({"n": 1}, "t")
    saver.copy_thread("t", "u")
    assert history(reopened, "u") == history(reopened, "t")
    assert reopened.thread("u")[1:4] == reopened.thread("t")[1:4]
    assert asker(reopened).invoke(Command(resume="否"), "u")["note"] == "否"
    assert asker(reopened).get_state("t").next == ("review",)
    with pytest.raises(ValueError, match="already exists"):
        saver.copy_thread("t", "u")


def test_a_rewritten_thread_is_seen_by_all_and_goes_on(saver, reopened):
    app = counter(saver)
    app.invoke(upto(4), "t")
    before = saver.thread("t")
    with reopened.holding("t") as session:
        kept = [(ns, one.seq, one.record) for ns, one in reopened.records("t") if one.seq <= 3]
        reopened.rewrite(session, kept)
    assert saver.thread("t") == before
    assert app.get_state("t").values["seen"] == [0]
    assert app.invoke(None, "t")["seen"] == [0, 1, 2, 3]
    assert [one.seq for _, one in saver.records("t")] == [1, 2, 3, 7, 8, 9]
    saver.copy_thread("t", "u")
    assert history(reopened, "u") == history(reopened, "t")


def test_pruning_and_erasing(saver, reopened):
    app = counter(saver)
    for thread_id in "abc":
        app.invoke({**upto(5), "note": "身份证号"}, thread_id)
    leave(saver, "a", metadata={"note": "身份证号", "tier": 1})
    reopened.prune("a", keep_last=3)
    asyncio.run(reopened.aprune(["b", "never made"]))
    reopened.prune(["c"], strategy="delete")
    asyncio.run(reopened.aerase_field("a", "note"))
    assert [len(history(saver, thread_id)) for thread_id in "abc"] == [3, 1, 0]
    assert sorted(ids(saver.threads())) == ["a", "b"]
    assert "身份证号" not in repr([history(saver, "a"), saver.thread("a")])
    assert saver.threads(metadata={"note": "身份证号"}) == []
    assert ids(saver.threads(metadata={"tier": 1})) == ["a"]
    assert app.invoke(upto(1), "a") == {"n": 1, "stop": 1, "seen": [0, 1, 2, 3, 4, 0]}
    with pytest.raises(ValueError, match="strategy"):
        saver.prune(["a"], strategy="delete", older_than=60)


def test_a_pruned_thread_can_arrive_whole(saver):
    counter(saver).invoke(upto(3), "t")
    saver.prune(["t"])
    rows = saver.backend.read("t", "", 0, 9, 9, False)
    saver.backend.claim([Claim("u", "elsewhere/1/a/1")])
    arrival = Append("u", "elsewhere/1/a/1", rows, Release("completed", 5, "counter"))
    assert saver.backend.append([arrival]) == [True]
    assert counter(saver).invoke(upto(1), "u")["seen"] == [0, 1, 2, 0]


def test_threads_are_found_by_each_condition(saver):
    leave(saver, "loan:1", "waiting", "loans", {"客户": "张三", "tier": 1}, due=200.25)
    leave(saver, "loan:2", "waiting", "loans", {"客户": "李四", "tier": True}, due=100.5)
    time.sleep(0.02)
    middle = datetime.now(UTC)
    time.sleep(0.02)
    leave(saver, "loan%", "failed", "orders", {"tier": 1.0, "none": None, "list": [1], "z": "\0"})
    leave(saver, "LOAN:3")

    def found(**conditions):
        return ids(saver.threads(**conditions))

    assert found() == ["LOAN:3", "loan%", "loan:2", "loan:1"]
    assert found(status="waiting") == found(graph="loans") == ["loan:2", "loan:1"]
    assert found(status="waiting", graph="orders") == []
    assert found(metadata={"tier": 1}) == ["loan%", "loan:1"]
    assert found(metadata={"tier": 1, "客户": "张三"}, status="waiting") == ["loan:1"]
    assert found(metadata={"none": None}) == found(prefix="loan%") == ["loan%"]
    assert found(prefix="loan:") == ["loan:1", "loan:2"]
    assert found(prefix="loan", metadata={"tier": True}) == ["loan:2"]
    assert found(older_than=middle) == ["loan:2", "loan:1"]
    assert found(newer_than=middle, metadata={"tier": 1}) == ["loan%"]
    assert found(older_than=timedelta(hours=1)) == found(limit=0) == []
    assert len(found(newer_than=3600)) == 4
    assert found(due_before=200.25) == ["loan:2", "loan:1"]
    assert found(due_before=datetime.fromtimestamp(150, UTC)) == ["loan:2"]
    assert saver.thread("loan%").metadata == {"tier": 1, "none": None}

    leave(saver, "loan:1", "completed", "loans", {"tier": 2})
    leave(saver, "loan:2", None, "ignored", {"tier": 2})
    assert found(metadata={"客户": "张三", "tier": 2}) == found(metadata={"tier": 2}) == ["loan:1"]
    assert found(metadata={"tier": 1}) == ["loan%"]
    assert found(due_before=1e10) == found(status="waiting") == ["loan:2"]


@pytest.mark.parametrize(
    "conditions", [{}, {"prefix": ""}, {"due_before": 9}, {"metadata": {"a": 1}, "graph": "g"}]
)
def test_pages_neither_skip_nor_repeat_when_times_tie(saver, conditions):
    claims = [Claim(f"线程{i}", f"elsewhere/1/a/{i}") for i in range(23)]
    saver.backend.claim(claims)
    release = Release("waiting", 0, "g", {"a": 1}, 5.0)
    saver.backend.append([Append(c.thread_id, c.owner, [], release) for c in claims])
    seen, after = [], None
    while page := saver.threads(**conditions, limit=5, after=after):
        seen, after = seen + ids(page), page[-1].cursor
    assert seen == ids(saver.threads(**conditions))
    assert sorted(seen) == sorted(claim.thread_id for claim in claims)


@pytest.mark.parametrize("url", ["memory"], indirect=True)
@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"status": "paused"}, "waiting"),
        ({"after": "t1"}, "cursor"),
        ({"metadata": {"tags": ["a"]}}, "tags"),
        ({"limit": -1}, "limit"),
    ],
)
def test_a_bad_search_says_what_is_wrong(saver, conditions, message):
    with pytest.raises(ValueError, match=message):
        saver.threads(**conditions)


def test_an_unknown_checkpoint_id_finds_nothing(saver):
    counter(saver).invoke(upto(1), "t")
    for unknown in "-1", "ffffffff-0", "00000002-x", "检查点":
        assert saver.get({"configurable": {"thread_id": "t", "checkpoint_id": unknown}}) is None
