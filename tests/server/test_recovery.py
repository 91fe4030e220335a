"""Runs outlive the processes that accept and execute them."""

import asyncio
import base64
import json
import os
import signal
import sqlite3
from contextlib import closing, suppress

import httpx
import psycopg
import pytest
from temporalio.client import Client

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.errors import ConcurrencyError
from stepwell.server.recovery import Permit, fenced, standing
from stepwell.types import Command
from tests.server import graphs
from tests.server.support import Gate, specs, until

STEPS = ["first", "held", "last"]


def start(client, graph, given, **options):
    thread = client.threads.create()["thread_id"]
    return thread, client.runs.create(thread, graph, input=given, **options)["run_id"]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_after_a_kill_everything_goes_on_and_nothing_repeats(request, processes, gate, database):
    db = request.getfixturevalue("postgres_url") if database == "postgres" else "runs.db"
    arguments = *specs("steps", "asks"), "--db", db
    server = processes.serve(*arguments)
    client = server.client()
    thread, _ = start(client, "steps", {**gate.input, "log": [1]})
    queued = client.runs.create(thread, "steps", input={"log": [2]})["run_id"]
    gate.reached()
    asking = start(client, "asks", {"seconds": 1})
    client.runs.join(*asking)
    server.kill()
    gate.open()

    client = processes.serve(*arguments).client()
    second = processes.serve(*arguments)
    assert client.runs.join(thread, queued)["log"] == [1, *STEPS, 2, *STEPS]
    assert gate.calls == ["first", "held", "held", "last", *STEPS]
    until(lambda: client.threads.get(asking[0])["values"]["log"] == ["first", "too late", "last"])
    assert second.process.wait(60) == 2
    assert "Another server" in second.log.read_text()


def test_a_run_whose_end_was_not_recorded_is_not_run_again(processes, tmp_path, gate):
    server = processes.serve(*specs("steps", "asks"))
    client, question = server.client(), Gate(tmp_path)
    gate.open()
    runs = [
        start(client, "steps", gate.input, after_seconds=3600),
        start(client, "asks", question.input, after_seconds=3600),
        start(client, "steps", {}, after_seconds=3600, interrupt_before=["last"]),
    ]
    server.kill()

    def edit(*statements):
        with closing(sqlite3.connect(tmp_path / "stepwell.db", isolation_level=None)) as db:
            db.executescript(";".join(statements))

    edit(
        "UPDATE stepwell_api_runs SET start_at = 0",
        "CREATE TABLE was AS SELECT * FROM stepwell_api_runs",
    )
    server = processes.serve(*specs("steps", "asks"))
    results = [server.client().runs.join(*run) for run in runs]
    server.kill()
    # The rows as a crash leaves them just after the journal's last write, or just before it.
    edit(
        "REPLACE INTO stepwell_api_runs SELECT * FROM was",
        "UPDATE stepwell_api_runs SET status = 'running', attempt = 1",
        f"UPDATE stepwell_threads SET status = 'crashed' WHERE thread_id = '{runs[2][0]}'",
    )
    client = processes.serve(*specs("steps", "asks")).client()
    assert [client.runs.join(*run) for run in runs] == results
    assert (gate.calls, question.calls) == (STEPS, ["first", "ask"])
    assert client.threads.get(runs[2][0])["status"] == "interrupted"


def test_sigterm_drains_at_a_step_boundary_and_inputs_stay_encrypted(processes, gate, tmp_path):
    env = {"STEPWELL_ENCRYPTION_KEY": base64.b64encode(os.urandom(32)).decode()}
    server = processes.serve(*specs("steps"), env=env)
    client = server.client()
    thread = client.threads.create()["thread_id"]
    parts = client.runs.stream(thread, "steps", input={**gate.input, "log": ["confidential"]})
    run = next(parts).data["run_id"]
    gate.reached()
    server.process.terminate()
    until(lambda: server.http().get("/ready").status_code == 503)
    gate.open()
    assert list(parts)[-1].data["error"] == "ServerStopping"
    server.process.wait(60)
    assert gate.calls == ["first", "held"]
    assert not any(b"confidential" in one.read_bytes() for one in tmp_path.glob("stepwell.db*"))

    client = processes.serve(*specs("steps"), env=env).client()
    assert client.runs.join(thread, run)["log"] == ["confidential", *STEPS]
    assert gate.calls == STEPS


def test_a_run_that_keeps_killing_its_worker_is_failed_alone(processes, gate, tmp_path):
    deadly = Gate(tmp_path)
    server = processes.serve(*specs("steps", "dies"))
    client = server.client()
    bystander = start(client, "steps", gate.input)
    gate.reached()
    with suppress(httpx.TransportError):
        client.runs.create("t", "dies", input=deadly.input, if_not_exists="create")
    server.process.wait(60)
    gate.open()
    for _ in range(3):
        assert processes.serve(*specs("steps", "dies")).process.wait(60) == -signal.SIGKILL
    client = processes.serve(*specs("steps", "dies")).client()
    (run,) = client.runs.list("t")
    assert client.runs.join("t", run["run_id"])["__error__"]["error"] == "WorkerDied"
    assert deadly.calls == ["first", *["die"] * 4]
    assert client.runs.join(*bystander)["log"] == STEPS


def test_killed_and_frozen_workers_are_taken_over(
    processes, tmp_path, postgres_url, temporal_server
):
    options = *specs("steps"), "--db", postgres_url, "--temporal", temporal_server.address
    replicas = [processes.serve(*options) for _ in range(2)]
    sender, listener = (replica.client() for replica in replicas)
    gates, workers, runs = [Gate(tmp_path), Gate(tmp_path)], [], []
    for gate in gates:
        # A worker with one place is full with one run, so each gets its own.
        workers.append(processes.start("worker", *options, "--max-running", 1))
        thread, run = start(
            sender, "steps", {**gate.input, "log": ["机密 one"]}, stream_mode="updates"
        )
        runs.append(
            (thread, run, sender.runs.create(thread, "steps", input={"gate": "", "log": [2]}))
        )
        assert gate.reached() == workers[-1].process.pid
    workers[0].kill()
    workers[1].process.send_signal(signal.SIGSTOP)
    spare = processes.start("worker", *options)
    for gate in gates:
        gate.reached(times=2)
        gate.open()
    workers[1].process.send_signal(signal.SIGCONT)
    for gate, (thread, run, queued) in zip(gates, runs, strict=True):
        assert listener.runs.join(thread, queued["run_id"])["log"] == [
            "机密 one",
            *STEPS,
            2,
            *STEPS,
        ]
        assert list(listener.runs.join_stream(thread, run))[-1].data == {"last": {"log": ["last"]}}
        assert gate.calls == ["first", "held", "held", "last"]

    # A run that was stored but never sent, and a worker that is told to stop in the middle of it.
    spare.kill()
    gate = Gate(tmp_path)
    thread, run = start(sender, "steps", {**gate.input, "log": ["机密"]}, after_seconds=3600)
    with psycopg.connect(postgres_url) as database:
        database.execute("UPDATE stepwell_api_runs SET start_at = 0, updated_at = 0, is_sent = 0")
    assert gate.reached() == workers[1].process.pid
    workers[1].process.terminate()
    processes.start("worker", *options).ready()
    gate.open()
    assert listener.runs.join(thread, run)["log"] == ["机密", *STEPS]
    assert (workers[1].process.wait(60), gate.calls) == (0, STEPS)

    payloads = asyncio.run(histories(temporal_server.address))
    assert run.encode() in payloads and "机密".encode() not in payloads
    assert json.dumps("机密").strip('"').encode() not in payloads


async def histories(address):
    found = (await Client.connect(address)).list_workflows().map_histories()
    return b"".join([event.SerializeToString() async for one in found for event in one.events])


def test_an_attempt_that_slept_before_its_claim_writes_nothing():
    graph = fenced(graphs.asks.copy({"checkpointer": InMemorySaver()}))
    woken = Permit(standing(graph.checkpointer, "t").seq)
    graph.invoke({}, "t", control=Permit(0))
    for given in ({"log": ["twice"]}, Command(resume="twice")):
        with pytest.raises(ConcurrencyError):
            graph.invoke(given, "t", control=woken)
    assert (graph.get_state("t").values, graph.get_status("t")) == ({"log": ["first"]}, "waiting")
