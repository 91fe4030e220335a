"""What the server refuses, and what each caller can see."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from stepwell.cli import main
from stepwell.server import Identity, Limits, api_keys, create_app
from tests.server import graphs
from tests.server.support import GRAPHS, specs, until

GRAPHS_BY_NAME = {"steps": graphs.steps, "asks": graphs.asks, "colours": graphs.colours}
KEYS = {"a" * 16: "ann@a.example", "b" * 16: "*", "r" * 16: Identity("root", sees_all=True)}
ANN, OTHER, ROOT = ({"x-api-key": key} for key in KEYS)
RUN = {"assistant_id": "steps", "input": {}}


def serving(tmp_path, peer="127.0.0.1", **options):
    app = create_app(GRAPHS_BY_NAME, tmp_path / "runs.db", **options)
    return TestClient(app, base_url="http://localhost:2024", client=(peer, 50000))


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    limits = Limits(body_bytes=500_000, queued=3, queued_per_thread=2)
    origins = ["http://localhost:3000"]
    with serving(tmp_path_factory.mktemp("app"), limits=limits, allow_origins=origins) as http:
        yield http


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example:2024"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:9999"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "http://localhost:2024"}, 200),
        ({"host": "[::1]:2024"}, 200),
    ],
)
def test_a_web_page_cannot_drive_it(http, headers, status):
    assert http.post("/runs/wait", json=RUN, headers=headers).status_code == status


def test_a_mounted_app_without_authentication_serves_only_this_machine(tmp_path):
    with serving(tmp_path, peer="192.0.2.1") as http:
        assert http.post("/runs/wait", json=RUN).status_code == 403


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"webhook": "/hook"}, "webhook: this server does not support it"),
        ({"stream_mode": "lifecycle"}, "stream_mode"),
        ({"config": {"callbacks": ["x"]}}, "callbacks"),
        ({"config": {"configurable": {"__pregel_read": 1}}}, "set by the server"),
        ({"config": {"configurable": {"checkpoint_ns": "inner"}}}, "set by the server"),
        ({"config": {"configurable": {"thread_id": "theirs"}}}, "names another"),
        ({"checkpoint": {"thread_id": "theirs"}}, "names another"),
        ({"command": {"graph": "__parent__"}}, "graph"),
        ({"command": {"resume": 1}}, "not both"),
        ({"interrupt_before": ["nowhere"]}, "no node 'nowhere'"),
        ({"metadata": {"a": "\0"}}, "NUL"),
        ({"input": json.loads("[" * 101 + "]" * 101)}, "nested deeper"),
    ],
)
def test_a_bad_run_is_refused_with_the_cause(http, more, cause):
    reply = http.post("/runs/wait", json=RUN | more)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b"[" * 100_000, 422),
        ('{"assistant_id": "步"}'.encode("gbk"), 422),
        (b'{"assistant_id": "steps", "input": NaN}', 422),
        (b" " * 500_001, 413),
        ([b" " * 100_000] * 6, 413),
    ],
    ids=["cut", "deep", "gbk", "nan", "large", "large in chunks"],
)
def test_a_bad_body_is_refused(http, body, status):
    content = iter(body) if isinstance(body, list) else body
    reply = http.post("/runs/wait", content=content, headers={"content-type": "application/json"})
    assert reply.status_code == status


def test_an_unknown_query_parameter_is_refused(http):
    assert "query.delete_threads" in http.delete("/assistants/a?delete_threads=true").text


def test_what_looks_like_a_stored_object_stays_data(http):
    given = [{"$": "expired"}, {"lc": 1, "type": "constructor", "id": ["pathlib", "Path"]}]
    body = RUN | {"input": {"log": given}, "if_not_exists": "create"}
    http.post("/threads/data/runs/wait", json=body)
    assert http.get("/threads/data/state").json()["values"]["log"][:2] == given


def test_queues_are_bounded(http):
    later = RUN | {"after_seconds": 3600, "if_not_exists": "create"}
    statuses = [http.post(f"/threads/{name}/runs", json=later).status_code for name in "aaabc"]
    assert statuses == [200, 200, 429, 200, 429]
    http.post("/runs/cancel", json={"status": "all"})
    assert http.post("/runs/wait", json=RUN).status_code == 200


def test_a_run_without_a_thread_is_cleared_away(tmp_path):
    with serving(tmp_path, limits=Limits(keep_seconds=0)) as http:
        run = http.post("/runs/wait", json=RUN).headers["content-location"]
        until(lambda: http.get(run).status_code == 404)
        service = http.app.state.service
        until(lambda: (service.saver.threads(), service.streams.channels) == ([], {}))


def test_callers_see_only_their_own(tmp_path):
    with serving(tmp_path, auth=api_keys(KEYS)) as http:

        def call(who, method, path, **body):
            return http.request(method, path, json=body or None, headers=who)

        assert [http.get(path).status_code for path in ("/ok", "/metrics")] == [200, 401]
        assert call({"x-api-key": "c" * 16}, "GET", "/info").status_code == 401
        assert call({"authorization": "Bearer " + "a" * 16}, "GET", "/info").status_code == 200
        asks = RUN | {"assistant_id": "asks", "if_not_exists": "create"}
        run = call(ANN, "POST", "/threads/t/runs/wait", **asks).headers["content-location"]
        call(ANN, "POST", "/assistants", graph_id="steps", assistant_id="hers")
        cron = call(ANN, "POST", "/runs/crons", **RUN, schedule="0 0 1 1 *").json()["cron_id"]
        call(ANN, "PUT", "/store/items", namespace=["notes"], key="k", value={"n": 1})

        reads = [
            f"/threads/t{part}" for part in ("", "/state", "/history", "/audit", "/diff", "/runs")
        ]
        for path in [*reads, run, f"{run}/join", f"{run}/stream", "/assistants/hers"]:
            assert [call(who, "GET", path).status_code for who in (OTHER, ANN)] == [404, 200], path
        for method, path, body in [
            ("POST", "/threads/t/runs/wait", asks),
            ("POST", "/threads/t/state", {"values": {}}),
            ("POST", "/threads/t/copy", {}),
            ("POST", "/threads", {"thread_id": "t", "if_exists": "do_nothing"}),
            ("POST", "/threads/t/runs/crons", RUN | {"schedule": "0 0 1 1 *"}),
            ("POST", "/threads/prune", {"thread_ids": ["t"]}),
            ("POST", f"{run}/cancel", {}),
            ("POST", "/runs", {"assistant_id": "hers"}),
            ("PATCH", "/threads/t", {"metadata": {}}),
            ("PATCH", "/assistants/hers", {"name": "mine"}),
            *(("DELETE", path, {}) for path in ("/threads/t", run, f"/runs/crons/{cron}")),
        ]:
            assert call(OTHER, method, path, **body).status_code == 404, path

        def counts(who):
            return [
                len(call(who, "GET", "/questions").json()),
                len(call(who, "POST", "/threads/search", limit=9).json()),
                len(call(who, "POST", "/runs/crons/search", limit=9).json()),
                len(call(who, "POST", "/store/items/search", limit=9).json()["items"]),
                len(call(who, "POST", "/store/namespaces", limit=9).json()["namespaces"]),
            ]

        assert [counts(who) for who in (OTHER, ANN, ROOT)] == [[0] * 5, [1] * 5, [1] * 5]
        call(ROOT, "POST", "/threads/t/runs/wait", assistant_id="asks", command={"resume": "yes"})
        trail = call(ANN, "GET", "/threads/t/audit").json()
        assert trail[0]["actor"] == "ann@a.example"
        assert [answer["actor"] for entry in trail for answer in entry["answers"]] == ["root"]
        posing = {"config": {"configurable": {"langgraph_auth_user_id": "root", "run_id": "r"}}}
        seen = call(ANN, "POST", "/runs/wait", assistant_id="colours", input={}, **posing).json()
        assert seen["log"][2] == "ann@a.example"

        http.app.state.service.graphs["asks"].invoke({}, "made by a program")
        assert call(ANN, "POST", "/threads", thread_id="made by a program").status_code == 409
        adopted = {"thread_id": "made by a program", "metadata": {"graph_id": "asks"}}
        assert call(ROOT, "POST", "/threads", **adopted).json()["values"]["log"] == ["first"]


def test_it_is_mounted_with_a_hook(tmp_path):
    def who(request):
        if request.headers.get("user") == "banned":
            raise HTTPException(403, "Not you.")
        return {"ann": "ann"}[request.headers["user"]] if "user" in request.headers else None

    inner = create_app(GRAPHS_BY_NAME, tmp_path / "runs.db", auth=who)

    @asynccontextmanager
    async def lifespan(_):
        async with inner.router.lifespan_context(inner):
            yield

    outer = FastAPI(lifespan=lifespan)
    outer.mount("/agents", inner)
    with TestClient(outer) as http:
        users = [{"user": name} for name in ("ann", "banned", "breaks the hook")]
        replies = [http.post("/agents/runs/wait", json=RUN, headers=one) for one in [{}, *users]]
        assert [reply.status_code for reply in replies] == [401, 200, 403, 500]
        assert "breaks" not in replies[-1].text
        assert http.get("/agents/ready").status_code == 200


@pytest.mark.parametrize(
    ("arguments", "project", "cause"),
    [
        ([*specs("steps"), "--host", "192.0.2.1"], None, "needs authentication"),
        ([*specs("steps"), "--temporal", "127.0.0.1:1"], None, "must be PostgreSQL"),
        ([*specs("steps"), "--db", "memory://"], None, "SQLite or PostgreSQL"),
        (specs("steps", "steps"), None, "Two graphs"),
        ([], None, "Name a graph"),
        ([], {"graphs": {"a": "a.py:a"}, "auth": {"path": "a.py:auth"}}, "sets auth"),
    ],
)
def test_it_refuses_to_start(arguments, project, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    if project:
        Path("langgraph.json").write_text(json.dumps(project))
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "--port", "0", *arguments])
    assert cause in capsys.readouterr().err


def test_schemathesis_finds_no_fault_in_a_project(processes, tmp_path):
    project = {"dependencies": ["."], "graphs": {"agent": f"{GRAPHS}:asks"}, "env": ".env"}
    (tmp_path / "langgraph.json").write_text(json.dumps(project), encoding="utf-8-sig")
    (tmp_path / ".env").write_text(f"STEPWELL_API_KEYS=ann:{'a' * 16}\n")
    server = processes.serve()
    http = server.http("a" * 16)
    assert server.http().get("/info").status_code == 401
    http.post(
        "/threads/t/runs/wait", json=RUN | {"assistant_id": "agent", "if_not_exists": "create"}
    )
    # With ids that exist, requests get past the look-ups.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.thread_id" = "t"\n"path.assistant_id" = "agent"\n'
        '"body.after_seconds" = 0\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance"
    options = ["--checks", checks, "--phases", "fuzzing", "--max-examples", "8", "--seed", "1"]
    options += ["--suppress-health-check", "too_slow", "--request-timeout", "60"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    done = subprocess.run(
        [*command, *options, "--header", f"x-api-key: {'a' * 16}"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + server.log.read_text()
