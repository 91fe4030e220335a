"""What the inspector reads from a store, and who may read it."""

import asyncio
import json
import operator
import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from typing import Annotated, TypedDict

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain_core.messages import AIMessage

from stepwell.checkpoint import open_saver
from stepwell.cli import main
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.inspector.stores import open_read_only
from stepwell.server import Identity, api_keys, create_app, create_viewer
from stepwell.types import Command, interrupt
from tests.inspector import graphs
from tests.inspector.graphs import application
from tests.inspector.support import KEYS, on
from tests.server.support import until

ACCOUNT = "ICBC-WXYZ-0100-1234"
AUTH = api_keys({key: Identity(name, name == "reviewer") for name, key in KEYS.items()})


class Api:
    def __init__(self, http, who=None):
        self.http, self.headers = http, {"x-api-key": KEYS[who]} if who else {}

    def reply(self, route, **params):
        return self.http.get(f"/inspector/api/{route}", params=params, headers=self.headers)

    def __call__(self, route, **params):
        reply = self.reply(route, **params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def post(self, route, **body):
        return self.http.post(f"/inspector/api/{route}", json=body, headers=self.headers)

    def settled(self, thread):
        return until(lambda: "run" not in (found := self("timeline", thread=thread)) and found)


def client(app):
    return TestClient(app, base_url="http://localhost", client=("127.0.0.1", 1))


@contextmanager
def viewing(url, keys=None):
    with open_read_only(str(url), keys) as saver, client(create_viewer(saver)) as http:
        yield Api(http)


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "threads.db")
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def saver(tmp_path):
    with open_saver(tmp_path / "threads.db") as saver:
        yield saver


@pytest.fixture
def api(saver, tmp_path):
    with viewing(tmp_path / "threads.db") as api:
        yield api


def test_every_store_is_read_without_the_program_and_followed_as_it_grows(url):
    with open_saver(url) as saver:
        loans = on(saver, graphs.loans)
        loans.invoke(application(80_000), "t")
        with viewing(url) as api:
            before = api("timeline", thread="t")
            [asked] = api("inbox")["questions"]
            assert (asked["thread"], asked["summary"]) == ("t", "Lend 80,000 to Applicant 7?")
            shape = api("shape", thread="t", at=before["head"])
            assert shape["nodes"][0]["subgraph"]["nodes"][0]["name"] == "identity"

            loans.invoke(Command(resume={"approved": True}), "t", actor="reviewer")
            after = api("timeline", thread="t", after=before["seq"], epoch=before["epoch"])
            assert [one["nodes"] for one in after["steps"]] == [["review"], ["reserve"], ["pay"]]
            assert after["status"] == "completed" and api("inbox")["questions"] == []
            assert api("question", thread="t", id=asked["id"])["answered"]["actor"] == "reviewer"

            saver.prune(["t"])
            pruned = api("timeline", thread="t", after=after["seq"], epoch=after["epoch"])
            assert [one["nodes"] for one in pruned["steps"] if "ns" not in one] == [["pay"]]
            assert api("changes", thread="t", before=0, after=pruned["head"])["total"] == 5


def test_a_store_that_is_not_there_is_refused_and_not_made(url, tmp_path, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit, match="2"):
            main(["inspect", url, "--port", "0"])
        assert "no S" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_sqlite_file_and_its_folder_stay_as_they_are(tmp_path):
    def files():
        return {one.name: (one.read_bytes(), one.stat().st_mtime_ns) for one in tmp_path.iterdir()}

    path, other = tmp_path / "线程 #1?.db", tmp_path / "other.db"
    with closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE theirs (a)")
    with open_saver(path) as saver:
        on(saver, graphs.loans).invoke(application(80_000), "first")
    before = files()
    with pytest.raises(ValueError, match="holds no Stepwell store"):
        open_read_only(str(other), None)
    with viewing(path) as api:
        assert api("nodes")["threads"] == 1 and files() == before
        assert api.post("cancel", thread="first").status_code >= 400

        with open_saver(path) as saver:
            on(saver, graphs.loans).invoke(application(10), "second")
        before = files()
        assert [one["id"] for one in api("threads")["threads"]] == ["second", "first"]
    assert files() == before


def test_an_encrypted_store_needs_its_key(tmp_path):
    key, path = bytes(range(32)), tmp_path / "threads.db"
    with open_saver(path, encryption_key=key) as saver:
        on(saver, graphs.loans).invoke(application(10), "t")
    with viewing(path) as api:
        assert "is encrypted" in api.reply("timeline", thread="t").json()["message"]
    with viewing(path, key) as api:
        assert api("timeline", thread="t")["status"] == "completed"


def test_no_document_shows_a_secret_even_after_its_field_has_changed(saver, api):
    loans = on(saver, graphs.loans)
    loans.invoke(application(80_000), "t")
    loans.invoke(Command(resume={"approved": True, "note": f"into {ACCOUNT}"}), "t")
    api("timeline", thread="t")
    with suppress(LookupError):
        loans.invoke(application(10, account="closed-4321"), "t")
    timeline = api("timeline", thread="t")
    shown = [timeline]
    for step in timeline["steps"]:
        at = {"thread": "t", "at": step["seq"]}
        shown += [api("step", **at), api("state", **at), api("field", name="findings", **at)]
        shown.append(api("changes", thread="t", before=step.get("parent", 0), after=step["seq"]))
    shown.append(api("state", thread="t", at=timeline["head"], path='["account"]', start=1))
    text = json.dumps(shown)
    assert "Paid into ***" in text and "WXYZ" not in text and "closed-4" not in text
    assert api("field", thread="t", at=timeline["head"], name="findings") == {"text": None}


class Edited(TypedDict):
    rows: list
    table: dict
    text: str


def test_each_state_and_diff_is_right_in_whatever_order_they_are_read(saver, api):
    def work(state):
        size = len(state["table"])
        state["rows"][size]["seen"].append(size)
        state["rows"].insert(20, {"seen": [2**70, 1.0], "n": -size})
        state["table"][f"键{size}"] = {"inner": [size]}
        return {"text": state["text"] + "x" * 70}

    builder = StateGraph(Edited).add_node(work).set_entry_point("work")
    builder.add_conditional_edges("work", lambda s: "work" if len(s["table"]) < 12 else "__end__")
    graph = builder.compile(saver)
    graph.invoke({"rows": [{"seen": [], "n": n} for n in range(30)], "table": {}, "text": "x"}, "t")
    history = {s.config["configurable"]["checkpoint_id"]: s for s in graph.get_state_history("t")}
    steps = api("timeline", thread="t")["steps"][1:]
    for step in steps + steps[::-1] + steps[::3]:
        for name, value in history[step["id"]].values.items():
            text = api("field", thread="t", at=step["seq"], name=name)["text"]
            assert text == json.dumps(value, ensure_ascii=False, indent=2)
    changes = api("changes", thread="t", before=steps[5]["seq"], after=steps[6]["seq"])["changes"]
    paths = [["rows", 5, "seen", 0], ["rows", 20], ["table", "键5"], ["text", 351]]
    assert [one["path"] for one in changes] == paths
    numbers = api("state", thread="t", at=steps[1]["seq"], path='["rows", 20, "seen"]')["items"]
    assert [item["text"] for _, item in numbers] == [str(2**70), "1.0"]


def test_parallel_nodes_have_their_own_time_and_a_message_counts_once(saver, api):
    def reply(tokens, seconds=0):
        def node(state):
            time.sleep(seconds)
            usage = {"input_tokens": 0, "output_tokens": tokens, "total_tokens": tokens}
            return {"messages": [AIMessage("好" * 4000, usage_metadata=usage)]}

        return node

    inner = StateGraph(MessagesState).add_node("deep", reply(100)).set_entry_point("deep")
    builder = StateGraph(MessagesState).add_node("team", inner.compile())
    builder.add_node("quick", reply(1)).add_node("slow", reply(10, 0.5))
    for name in ("team", "quick", "slow"):
        builder.add_edge(START, name)
    graph = builder.compile(saver)
    for _ in range(2):
        graph.invoke({"messages": []}, "t")
    rows = {row["node"]: row for row in api("nodes")["nodes"]}
    tokens = {name: row["tokens"] for name, row in rows.items()}
    assert tokens == {"quick": 2, "slow": 20, "team": 200, "team / deep": 200}
    assert rows["quick"]["median"] < rows["slow"]["median"] >= 0.5
    steps = api("timeline", thread="t")["steps"]
    assert sum(step.get("tokens", 0) for step in steps if "ns" not in step) == 222


def test_failures_retries_and_cost_are_summed_by_node(saver, api):
    loans, support = on(saver, graphs.loans), on(saver, graphs.support)
    for thread in "ab":
        asyncio.run(support.ainvoke({"messages": [("user", "?")]}, f"chat-{thread}"))
        with suppress(LookupError):
            loans.invoke(application(10, account="closed-1"), thread)
    with suppress(KeyError):
        loans.invoke({"applicant": application(0)["applicant"]}, "no amount")
    loans.update_state("no amount", {"findings": ["Looked at"]}, as_node="credit")
    rows = {row["node"]: row for row in api("nodes")["nodes"]}
    assert [rows[name]["failures"] for name in ("pay", "assess", "credit")] == [2, 1, 0]
    assert rows["credit"]["retries"] == 3 and rows["undo reserve"]["runs"] == 2
    assert (rows["agent"]["tokens"], rows["agent"]["cost"]) == (480, 0.0016)


class Log(TypedDict, total=False):
    seconds: float
    fails: bool
    log: Annotated[list, operator.add]


def ask(state):
    return {"log": [interrupt("How many?", response_schema=int, timeout=state.get("seconds"))]}


def sibling(state):
    if state.get("fails"):
        time.sleep(0.2)
        raise OSError("down")


asks = StateGraph(Log).add_node(ask).add_node(sibling).set_entry_point("ask")
asks = asks.set_entry_point("sibling").compile()


def test_the_inbox_has_every_question_once_with_the_earliest_deadline_first(saver, api):
    graph = on(saver, asks)
    for number in range(70):
        graph.invoke({"seconds": 9000 - number if number % 7 == 0 else None}, f"t{number}")
    with suppress(OSError):
        graph.invoke({"fails": True}, "failed")
    first = api("inbox")
    second = api("inbox", after=first["next"])
    threads = [one["thread"] for one in first["questions"] + second["questions"]]
    assert threads[:3] == ["t63", "t56", "t49"] and second["next"] is None
    assert sorted(threads) == sorted(["failed", *(f"t{number}" for number in range(70))])


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_a_caller_sees_and_steers_only_its_own_threads(url):
    with client(create_app({"asks": asks}, url, auth=AUTH)) as http:
        north, south, reviewer = (Api(http, who) for who in ("north", "south", "reviewer"))
        for api, thread in (north, "n1"), (south, "s1"), (north, "n2"):
            assert api.post("start", graph="asks", thread=thread, input="{}").status_code == 200
            found = api.settled(thread)
        assert south.post("start", graph="asks", thread="n1", input="{}").status_code == 409

        def listed(api, **filters):
            return [one["id"] for one in api("threads", **filters)["threads"]]

        assert listed(north) == listed(north, search="graph_id=asks") == ["n2", "n1"]
        assert listed(south, status="waiting") == ["s1"] and listed(south, search="n") == []
        assert listed(reviewer) == ["n2", "s1", "n1"] and south("nodes")["threads"] == 1
        assert [one["thread"] for one in south("inbox")["questions"]] == ["s1"]

        question, at = found["questions"][0]["id"], found["head"]
        given = {"at": at, "before": 0, "after": at, "id": question, "name": "log", "field": "log"}
        given |= {"index": 0, "side": "new", "path": "[]"}
        routes = "timeline step shape state field changes change messages question"
        for route in routes.split():
            assert north.reply(route, thread="n2", **given).status_code == 200
            assert south.reply(route, thread="n2", **given).status_code == 404
            assert Api(http).reply(route, thread="n2", **given).status_code == 401
        edit = {"field": "log", "value": "[]", "replaces": True}
        actions = {"answer": {"question": question, "value": "1"}, "edit": edit}
        for route in ("answer", "edit", "continue", "stop", "cancel"):
            assert south.post(route, thread="n2", **actions.get(route, {})).status_code == 404


def test_an_answer_that_its_node_refuses_leaves_the_question_open(saver):
    on(saver, asks).invoke({}, "a program's/thread")
    with client(create_app({"asks": asks}, saver)) as http:
        api = Api(http)
        [asked] = api("inbox")["questions"]
        place = {"thread": asked["thread"], "question": asked["id"]}
        api.post("answer", **place, value='"many"')
        assert "valid integer" in api.settled(asked["thread"])["error"]
        assert api("question", thread=asked["thread"], id=asked["id"])["isOpen"]
        assert api.post("answer", **place, value=str(2**70)).status_code == 200
        api.settled(asked["thread"])
        assert on(saver, asks).get_state(asked["thread"]).values["log"] == [2**70]
        assert api.post("answer", **place, value="1").status_code == 409


def test_other_sites_are_kept_out(saver, api):
    for path in ("/inspector/", "/inspector/api/threads"):
        headers = api.http.get(path).headers
        assert "default-src 'self'" in headers["content-security-policy"]
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert headers["cross-origin-resource-policy"] == "same-origin"
        for foreign in {"host": "rebound.example"}, {"origin": "https://other.example"}:
            assert api.http.get(path, headers=foreign).status_code == 403
    with client(create_viewer(saver, auth=AUTH)) as http:
        statuses = [
            Api(http, who).reply("threads").status_code for who in (None, "north", "reviewer")
        ]
        assert statuses == [401, 403, 200]


def test_the_page_works_where_its_app_is_mounted(saver):
    outer = FastAPI()
    outer.mount("/ops", create_viewer(saver))
    with client(outer) as http:
        page = http.get("/ops/")
        assert page.url.path == "/ops/inspector/" and 'src="./index.js"' in page.text
        assert http.get("/ops/inspector/index.js").status_code == 200
        assert http.get("/ops/inspector/api/threads").json() == {"threads": [], "next": None}


def test_messages_are_replaced_or_added_as_messages(saver):
    with client(create_app({"support": graphs.support}, saver)) as http:
        api = Api(http)
        api.post("start", graph="support", thread="t", input='{"messages": [["user", "1042?"]]}')
        at = api.settled("t")["head"]
        text = api("field", thread="t", at=at, name="messages")["text"].replace("1042?", "七？")
        edit = {"thread": "t", "field": "messages"}
        assert api.post("edit", **edit, value=text, replaces=True).status_code == 200
        added = '[{"role": "user", "content": "Thanks"}]'
        assert api.post("edit", **edit, value=added, replaces=False).status_code == 200
    said = on(saver, graphs.support).get_state("t").values["messages"]
    assert [one.type for one in said] == ["human", "ai", "tool", "ai", "human"]
    assert (said[0].content, said[1].tool_calls[0]["args"]) == ("七？", {"number": 1042})
