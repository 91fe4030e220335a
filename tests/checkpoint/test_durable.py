"""What every saver that outlives its process must do."""

import os
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest

from stepwell.checkpoint import open_saver
from stepwell.errors import ConcurrencyError, CorruptRecordError, FormatVersionError
from tests.checkpoint.support import change_record, child, counter, sql, until, upto

pytestmark = pytest.mark.parametrize("url", ["sqlite", "postgres", "redis"], indirect=True)


def test_a_killed_owner_frees_its_thread_at_once(url, saver):
    ran = []
    app = counter(saver, ran.append)
    with child("stall", url, "2") as owner:
        with pytest.raises(ConcurrencyError):
            app.invoke(None, "t")
        owner.kill()
        owner.wait()
    assert [info.thread_id for info in saver.threads(status="crashed")] == ["t"]
    assert app.invoke(None, "t")["seen"] == [0, 1, 2, 3, 4]
    assert ran == [2, 3, 4]
    assert saver.thread("t").status == "completed"


def test_a_frozen_owner_cannot_write_when_it_wakes(url, saver):
    with child("stall", url, "2", "0.3") as owner:
        with ExitStack() as stack:
            if "://" not in url:
                # Frozen while it renews its lease, it would keep the file's write lock.
                lock = stack.enter_context(closing(sqlite3.connect(url, timeout=60)))
                lock.execute("BEGIN IMMEDIATE")
            owner.send_signal(signal.SIGSTOP)
            os.waitpid(owner.pid, os.WUNTRACED)
        until(lambda: saver.thread("t").status == "crashed")
        counter(saver).invoke(None, "t")
        before = list(saver.records("t"))
        owner.send_signal(signal.SIGCONT)
        assert owner.communicate("\n")[0] == "ConcurrencyError\n"
    assert list(saver.records("t")) == before
    assert saver.thread("t").status == "completed"


def test_processes_that_start_together_take_turns_on_one_thread(url):
    with ExitStack() as stack:
        workers = [stack.enter_context(child("queue", url, "10")) for _ in range(3)]
        for worker in workers:
            worker.stdin.close()
        assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    with open_saver(url) as saver:
        assert counter(saver).get_state("t").values["seen"] == [0, 1, 2] * 30


def test_a_newer_format_is_refused(url, saver, connect):
    counter(saver).invoke(upto(1), "t")
    if url.startswith("redis"):
        import redis

        with redis.Redis.from_url(url) as client:
            client.set("stepwell:journal:format", 99)
    else:
        sql(url, "UPDATE stepwell_journal_format SET version = 99")
    with pytest.raises(FormatVersionError, match="99"):
        counter(connect()).invoke(upto(1), "t")


@pytest.mark.parametrize(
    ("seq", "change"),
    [(3, lambda body: body.replace(b"tick", b"tock")), (3, lambda _: None), (6, lambda _: None)],
    ids=["altered", "missing", "newest missing"],
)
def test_damage_is_an_error_and_the_thread_can_be_deleted(url, saver, connect, seq, change):
    counter(saver).invoke(upto(4), "t")
    change_record(url, seq, change)
    app = counter(connect())
    for attempt in lambda: app.get_state("t"), lambda: app.invoke(upto(1), "t"):
        with pytest.raises(CorruptRecordError):
            attempt()
    saver.delete_thread("t")
    assert app.invoke(upto(1), "t")["seen"] == [0]
