import datetime
import decimal
import ipaddress
import pathlib
import re
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import deque
from contextlib import closing

import numpy
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from stepwell.checkpoint import open_saver
from tests.transfer.programs import PROGRAMS, Tools, build, library, step

OLD, NEW = library("langgraph"), library("stepwell")
QUESTION = PROGRAMS["Question"]


def at(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def leave(saver, *thread_ids, program=QUESTION):
    app = program.compile(OLD, saver)
    for thread_id in thread_ids:
        program.start(OLD, app, at(thread_id))
    return app


def bring(cli, source, *options):
    return cli("import", "--from-langgraph", source, "--to", "new.db", *options)


def statuses():
    with open_saver("new.db") as saver:
        return {thread.thread_id: thread.status for thread in saver.threads()}


def test_brings_every_thread_with_its_status(cli, theirs):
    leave(theirs, "订单 1", "it's")
    leave(theirs, "done", program=PROGRAMS["Finished"])
    leave(theirs, "broken", program=PROGRAMS["Failure"])
    assert bring(cli, theirs.url) == (0, "4 threads imported.\n")
    expected = {"订单 1": "waiting", "it's": "waiting", "done": "completed", "broken": "failed"}
    assert statuses() == expected


def test_finds_copies_that_share_their_checkpoint_ids(cli, theirs):
    leave(theirs, "original")
    last = theirs.get_tuple(at("original"))
    for number in range(40):
        config = {"configurable": {"thread_id": f"copy {number}", "checkpoint_ns": ""}}
        theirs.put(config, last.checkpoint, last.metadata, last.checkpoint["channel_versions"])
    assert bring(cli, theirs.url) == (0, "41 threads imported.\n")


def test_running_again_skips_what_is_there_and_replaces_nothing(cli, theirs):
    old = leave(theirs, "went on here", "went on there", "later")
    assert bring(cli, theirs.url, "--thread", "went on here", "--thread", "went on there")[0] == 0
    old.invoke(OLD.Command(resume="there"), at("went on there"))
    leave(theirs, "taken")
    with open_saver("new.db") as saver:
        app = QUESTION.compile(NEW, saver)
        app.invoke(NEW.Command(resume="here"), "went on here")
        app.invoke({"log": ["ours"]}, "taken")
        status, said = bring(cli, theirs.url)
        assert status == 1 and said.endswith("1 thread imported, 1 already there, 2 failed.\n")
        assert "'taken' was not imported: the destination has a different thread" in said
        assert "'went on there' was not imported" in said
        assert app.get_state("taken").values["log"] == ["ours", "a"]
        assert app.get_state("went on here").interrupts[0].value == "two"


@pytest.mark.parametrize("change", ["", "ALTER TABLE writes DROP COLUMN task_path"])
@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_sqlite_source_is_not_written(cli, tmp_path, mode, change):
    with SqliteSaver.from_conn_string("old.db") as saver:
        leave(saver, "t", program=PROGRAMS["Sends"])
        saver.conn.executescript(f"{change}; PRAGMA journal_mode={mode}")
    before = (tmp_path / "old.db").read_bytes()
    assert bring(cli, "sqlite:///old.db") == (0, "1 thread imported.\n")
    status, said = cli("import", "--from-langgraph", "old.db", "--to", tmp_path / "old.db")
    assert status == 2 and "the source's own file" in said
    assert (tmp_path / "old.db").read_bytes() == before


def test_a_source_that_is_none_is_named_and_nothing_is_made(cli, tmp_path, postgres_url):
    (tmp_path / "text.db").write_text("not a database " * 20)
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    for source, reason in [
        ("missing.db", "no SQLite file at"),
        ("text.db", "not a database"),
        ("other.db", "database of a LangGraph saver"),
        (postgres_url, "database of a LangGraph saver"),
        ("mysql://user:secret@host/db", "Give postgresql://"),
    ]:
        status, said = bring(cli, source)
        assert status == 2 and reason in said and "secret" not in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.db", "text.db"]


def test_the_destination_may_be_the_sources_own_postgres_database(cli, postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as theirs:
        theirs.setup()
        leave(theirs, "t")
        before = list(theirs.list(None))
        assert cli("import", "--from-langgraph", postgres_url, "--to", postgres_url)[0] == 0
        with open_saver(postgres_url) as saver:
            assert QUESTION.finish(NEW, QUESTION.compile(NEW, saver), at("t"))["log"][-1] == "c"
        assert list(theirs.list(None)) == before


def test_an_import_that_is_killed_goes_on_when_run_again(cli):
    ids = [str(number) for number in range(100)]
    with SqliteSaver.from_conn_string("old.db") as theirs:
        theirs.conn.execute("PRAGMA synchronous=OFF")
        leave(theirs, *ids)
    arguments = ["-m", "stepwell.cli", "import", "--from-langgraph", "old.db", "--to", "new.db"]
    with open_saver("new.db") as saver:
        with subprocess.Popen([sys.executable, *arguments]) as process:
            while len(saver.threads(limit=3)) < 3 and process.poll() is None:
                time.sleep(0.002)
            process.kill()
        status, said = bring(cli, "old.db")
        assert status == 0 and "already there" in said
        app = QUESTION.compile(NEW, saver)
        assert all(app.get_state(one).interrupts[0].value == "one" for one in ids)
    assert statuses() == dict.fromkeys(ids, "waiting")


def keep(saver, thread_id, value):
    graph = build(OLD, {"a": lambda state: {"note": value}}, ">a").compile(checkpointer=saver)
    graph.invoke({}, at(thread_id))


def test_values_arrive_as_langgraph_returns_them(cli, theirs):
    moment = datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.timezone(datetime.timedelta(hours=8)))
    call = {"name": "f", "args": {"城市": None}, "id": "c"}
    values = [
        *(
            None,
            True,
            1,
            1.0,
            2**63,
            "中文",
            b"\0",
            {"$": 1},
            {1: {(2, 3): 4}},
            {1, "a"},
            deque([1]),
        ),
        *(moment, moment.date(), moment.timetz(), datetime.timedelta(1, 2), uuid.uuid4()),
        *(decimal.Decimal("1.50"), pathlib.Path("/a"), re.compile("a", re.I), frozenset([1])),
        ipaddress.ip_network("10.0.0.0/8"),
        Document("正文", metadata={"page": {"n": 1}}),
        [HumanMessage("问", name="张三"), AIMessage("", tool_calls=[call])],
        ToolMessage("答", tool_call_id="c", artifact={"when": moment}, status="error"),
    ]
    for number, value in enumerate([*values, values]):
        keep(theirs, str(number), value)
    keep(theirs, "array", [numpy.arange(6).reshape(2, 3).T] * 2)
    assert bring(cli, theirs.url)[0] == 0
    with open_saver("new.db") as saver:
        for number in range(len(values) + 1):
            here, there = (
                s.get(at(str(number)))["channel_values"]["note"] for s in (saver, theirs)
            )
            assert here == there and type(here) is type(there)
        assert saver.get("array")["channel_values"]["note"][1].tolist() == [[0, 3], [1, 4], [2, 5]]


APP = """
import dataclasses, enum, pathlib, sys
from typing import TypedDict
from pydantic import BaseModel
from LIBRARY.checkpoint.sqlite import SqliteSaver
from LIBRARY.graph import START, StateGraph
from LIBRARY.types import Command, interrupt

pathlib.Path("was imported").touch()

class Risk(enum.Enum):
    LOW = 1

class Person(BaseModel):
    name: str

class Loan(BaseModel):
    person: Person
    risk: Risk

@dataclasses.dataclass
class Pair:
    first: Person

class State(TypedDict):
    value: object

graph = StateGraph(State).add_node("ask", lambda s: interrupt("ok?") and {}).add_edge(START, "ask")

if __name__ == "__main__":
    person = Person(name="张三")
    values = {"flat": Pair(person), "enum": Risk.LOW, "nested": Loan(person=person, risk=Risk.LOW)}
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
        app = graph.compile(checkpointer=saver)
        for name, value in values.items():
            config = {"configurable": {"thread_id": name}}
            given = {"value": value} if sys.argv[1] == "old.db" else Command(resume=True)
            assert app.invoke(given, config)["value"] == value
"""


def test_the_classes_of_a_script_arrive_with_its_graph(cli, tmp_path):
    def python(*args):
        return subprocess.run([sys.executable, *args], capture_output=True, text=True)

    command = "-m", "stepwell.cli", "import", "--from-langgraph", "old.db", "--to", "new.db"
    (tmp_path / "app.py").write_text(APP.replace("LIBRARY", "langgraph"))
    assert python("app.py", "old.db").returncode == 0
    (tmp_path / "app.py").write_text(APP.replace("LIBRARY", "stepwell"))
    status, said = bring(cli, "old.db")
    assert status == 1 and said.count("--graph") == 2 and statuses() == {"flat": "waiting"}
    done = python(*command, "--graph", "app.py:graph")
    assert (done.returncode, done.stderr) == (0, "2 threads imported, 1 already there.\n")
    assert python("app.py", "new.db").stderr == ""
    assert set(statuses().values()) == {"completed"}


def test_nothing_that_the_source_names_is_imported_or_called(cli, tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("import enum\nRisk = enum.Enum('Risk', 'LOW')")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(sqlite3.connect("old.db", check_same_thread=False)) as connection:
        saver = SqliteSaver(connection, serde=JsonPlusSerializer(pickle_fallback=True))
        keep(saver, "enum", __import__("unloaded").Risk.LOW)
        keep(saver, "pickle", complex(1, 2))
        keep(saver, "damaged", 1)
        keep(saver, "plain", 1)
        with connection:
            connection.execute(
                "UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'damaged'"
            )
    del sys.modules["unloaded"]
    status, said = bring(cli, "old.db", *(f"--thread={t}" for t in ("enum", "pickle", "no")))
    assert status == 1 and "unloaded" not in sys.modules
    assert "unloaded.Risk" in said and "'pickle'. Only" in said and "no such thread" in said
    assert (
        "'damaged' was not imported: one of its checkpoints is damaged" in bring(cli, "old.db")[1]
    )
    assert statuses() == {"plain": "completed"}


def test_a_pause_in_one_of_several_tool_calls_is_refused(cli, theirs, tmp_path):
    class Two(Tools):
        calls = [{"name": "refund", "args": {"n": n}, "id": str(n)} for n in (0, 1)]
        given, answers = {"messages": [AIMessage("", tool_calls=calls)]}, 0

    leave(theirs, "t", program=Two())
    (tmp_path / "two_tools.py").write_text(
        "from tests.transfer.programs import *\ngraph = Tools().graph(library('stepwell'))"
    )
    status, said = bring(cli, theirs.url, "--graph", "two_tools.py:graph")
    assert status == 1 and "one of the 2 tool calls of 'tools'" in said and statuses() == {}


def test_a_router_that_failed_runs_again_and_its_node_does_not(cli, theirs):
    def compiled(lib, saver, router):
        graph = build(lib, {"a": step(lib, "a"), "b": step(lib, "b")}, ">a")
        return graph.add_conditional_edges("a", router).compile(checkpointer=saver)

    with pytest.raises(ZeroDivisionError):
        compiled(OLD, theirs, lambda state: 1 / 0).invoke({}, at("t"))
    assert bring(cli, theirs.url)[0] == 0 and statuses() == {"t": "failed"}
    new = library("stepwell")
    with open_saver("new.db") as saver:
        assert compiled(new, saver, lambda state: "b").invoke(None, "t") == {"log": ["a", "b"]}
    assert new.ran == ["b"]


def test_a_run_that_died_before_reading_its_input_goes_on(cli, theirs, tmp_path):
    leave(theirs, "whole")
    first = list(theirs.list(at("whole")))[-1]
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    theirs.put(config, first.checkpoint, first.metadata, first.checkpoint["channel_versions"])
    assert "--graph" in bring(cli, theirs.url, "--thread", "t")[1]
    (tmp_path / "asks.py").write_text(
        "from tests.transfer.programs import *\ngraph = Question().graph(library('stepwell'))"
    )
    assert bring(cli, theirs.url, "--thread", "t", "--graph", "asks.py:graph")[0] == 0
    with open_saver("new.db") as saver:
        assert QUESTION.compile(NEW, saver).invoke(None, "t")["log"] == ["in", "a"]


def test_a_long_chat_through_a_subgraph_is_stored_once(cli, theirs):
    def compiled(lib, saver):
        reply = {"reply": lambda state: {"messages": [AIMessage("答" * 1000)]}}
        inner = build(lib, reply, ">reply", lib.MessagesState).compile()
        return build(lib, {"sub": inner}, ">sub", lib.MessagesState).compile(checkpointer=saver)

    old = compiled(OLD, theirs)
    for _ in range(30):
        old.invoke({"messages": [HumanMessage("问" * 1000)]}, at("t"))
    assert bring(cli, theirs.url)[0] == 0
    with open_saver("new.db") as saver:
        assert compiled(NEW, saver).get_state("t").values == old.get_state(at("t")).values
        assert sum(stored.size for _, stored in saver.records("t")) < 3 * 60 * 3000
        here, there = (
            [one.checkpoint["channel_values"].get("messages") for one in s.list(at("t"))]
            for s in (saver, theirs)
        )
        assert [one or [] for one in here] == [one or [] for one in there]
