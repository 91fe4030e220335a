"""LangGraph's own clients against the server, with each dispatcher."""

import asyncio
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import httpx
import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command
from langgraph_sdk import get_client

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import StateGraph
from tests.server.support import VENDOR_KEY, until
from tests.services import CHECKOUT

STEPS = ["first", "held", "last"]
HELLO = {"messages": [{"role": "user", "content": "世界"}]}


class Log(TypedDict):
    log: list


def refused(call, *arguments, **options):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        call(*arguments, **options)
    return caught.value.response.status_code


def log_of(client, thread):
    return client.threads.get_state(thread)["values"]["log"]


def test_a_run_is_waited_for_with_or_without_a_thread(client, thread):
    created = []
    assert client.runs.wait(None, "steps", input={"log": ["\0"]}) == {"log": ["\0", *STEPS]}
    client.runs.wait(thread, "steps", input={}, on_run_created=created.append, metadata={"a": 1})
    (run,) = client.runs.list(thread)
    assert (run["run_id"], run["status"]) == (created[0]["run_id"], "success")
    assert run["metadata"] == {"a": 1}
    assert client.threads.get(thread)["values"] == {"log": STEPS}
    client.runs.delete(thread, run["run_id"])
    assert client.runs.list(thread) == []


def test_a_background_run_is_joined(client, thread, gate):
    run = client.runs.create(thread, "steps", input=gate.input)["run_id"]
    gate.reached()
    assert client.runs.get(thread, run)["status"] == "running"
    assert client.threads.get(thread)["status"] == "busy"
    assert refused(client.threads.update_state, thread, {"log": ["edit"]}) == 409
    gate.open()
    assert client.runs.join(thread, run)["log"] == STEPS
    assert client.threads.get(thread)["status"] == "idle"
    assert refused(client.runs.cancel, thread, run) == 409


def test_the_async_client(server):
    async def main():
        async with get_client(url=server.url, api_key=None) as client:
            thread = (await client.threads.create())["thread_id"]
            parts = client.runs.stream(thread, "asks", input={}, stream_mode="updates")
            asked = [part.data async for part in parts][-1]["__interrupt__"][0]
            return await client.runs.wait(thread, "asks", command={"resume": {asked["id"]: None}})

    assert asyncio.run(main()) == {"log": ["first", None, "last"]}


def test_every_stream_mode(client, thread):
    def events(graph, given, mode, **options):
        parts = list(client.runs.stream(None, graph, input=given, stream_mode=mode, **options))
        assert parts[0].event == "metadata"
        return [(part.event, part.data) for part in parts[1:]]

    assert events("steps", {}, "values")[-1] == ("values", {"log": STEPS})
    assert events("steps", {}, "updates") == [("updates", {n: {"log": [n]}}) for n in STEPS]
    assert events("steps", {}, "custom") == [("custom", {"进度": 1})]
    assert [data["name"] for _, data in events("steps", {}, "tasks")][::2] == STEPS
    assert events("steps", {}, "checkpoints")[-1][1]["next"] == []
    kinds = {data["type"] for _, data in events("steps", {}, "debug")}
    assert kinds == {"task", "task_result", "checkpoint"}
    tokens = events("chat", HELLO, "messages-tuple")
    assert {(name, data[1]["langgraph_node"]) for name, data in tokens} == {("messages", "reply")}
    assert "".join(data[0]["content"] for _, data in tokens) == "你好 世界"
    growing = events("chat", HELLO, "messages")
    assert growing[0][0] == "messages/metadata"
    assert (growing[-1][0], growing[-1][1][0]["content"]) == ("messages/partial", "你好 世界")
    mixed = events("chat", HELLO, ["events", "updates"])
    assert "on_chat_model_stream" in {data["event"] for name, data in mixed if name == "events"}
    assert [next(iter(data)) for name, data in mixed if name == "updates"] == ["reply", "confirm"]
    inner = events("nested", {}, "updates", stream_subgraphs=True)[0]
    assert inner[0].startswith("updates|inner:") and inner[1] == {"first": {"log": ["first"]}}


def test_a_stream_is_resumed_after_its_last_event(client, thread, gate):
    parts = client.runs.stream(thread, "steps", input=gate.input, stream_mode=["updates", "custom"])
    run = next(parts).data["run_id"]
    seen = next(part for part in parts if part.event == "updates")
    parts.close()
    gate.open()
    for _ in ("while it may be running", "after its end"):
        rest = client.runs.join_stream(thread, run, last_event_id=seen.id)
        assert [next(iter(part.data)) for part in rest] == ["held", "last"]
    only = client.runs.join_stream(thread, run, stream_mode="custom")
    assert [part.event for part in only] == ["metadata", "custom"]


def test_leaving_cancels_a_run_if_asked(client, thread, gate):
    parts = client.runs.stream(thread, "steps", input=gate.input, on_disconnect="cancel")
    run = next(parts).data["run_id"]
    gate.reached()
    parts.close()
    until(lambda: client.runs.get(thread, run)["status"] == "interrupted")
    gate.open()
    assert client.runs.wait(thread, "steps")["log"] == STEPS


def test_a_failure_is_reported_without_credentials(client, thread):
    error = client.runs.wait(thread, "fails", input={}, raise_error=False)["__error__"]
    assert error == {"error": "ValueError", "message": "no luck with *** at db://me:***@there"}
    assert list(client.runs.stream(None, "fails", input={}))[-1][:2] == ("error", error)
    assert client.threads.get(thread)["status"] == "error"
    shown = client.threads.get_state(thread)["tasks"][0]["error"]
    assert "no luck" in shown and VENDOR_KEY not in shown


def test_enqueue_is_the_default_and_keeps_the_order(client, thread, gate):
    runs = [client.runs.create(thread, "steps", input={**gate.input, "log": [n]}) for n in range(4)]
    gate.reached()
    assert (
        refused(client.runs.create, thread, "steps", input={}, multitask_strategy="reject") == 409
    )
    client.runs.cancel(thread, runs[2]["run_id"], wait=True)
    gate.open()
    client.runs.join(thread, runs[-1]["run_id"])
    assert log_of(client, thread) == [0, *STEPS, 1, *STEPS, 3, *STEPS]


@pytest.mark.parametrize("earlier", [[], STEPS])
@pytest.mark.parametrize(
    ("strategy", "kept", "statuses"),
    [("interrupt", ["old", "first"], ["interrupted"]), ("rollback", [], [])],
)
def test_a_new_run_displaces_the_old(client, thread, gate, strategy, kept, statuses, earlier):
    if earlier:
        client.runs.wait(thread, "steps", input={})
    old = client.runs.create(thread, "steps", input={**gate.input, "log": ["old"]})["run_id"]
    gate.reached()
    given = {"gate": "", "log": ["new"]}
    result = client.runs.wait(thread, "steps", input=given, multitask_strategy=strategy)
    assert result["log"] == [*earlier, *kept, "new", *STEPS]
    assert [run["status"] for run in client.runs.list(thread) if run["run_id"] == old] == statuses


def test_a_delayed_run_lets_others_pass(client, thread):
    late = client.runs.create(thread, "steps", input={"log": ["late"]}, after_seconds=3600)
    assert client.runs.wait(thread, "steps", input={}, after_seconds=1)["log"] == STEPS
    assert client.runs.get(thread, late["run_id"])["status"] == "pending"
    client.runs.cancel_many(thread_id=thread, run_ids=[late["run_id"]])
    assert client.runs.get(thread, late["run_id"])["status"] == "interrupted"


def test_a_batch_is_accepted_whole_or_not_at_all(client, thread):
    good = {"thread_id": thread, "assistant_id": "steps", "input": {}}
    assert refused(client.runs.create_batch, [good, {**good, "thread_id": "nowhere"}]) == 404
    assert client.runs.list(thread) == []
    runs = client.runs.create_batch([good, {"assistant_id": "steps", "input": {"log": [1]}}])
    logs = [client.runs.join(run["thread_id"], run["run_id"])["log"] for run in runs]
    assert logs == [STEPS, [1, *STEPS]]
    assert refused(client.threads.get, runs[1]["thread_id"]) == 404


def test_an_idempotency_key_starts_one_run(client, thread):
    key = {"Idempotency-Key": str(uuid.uuid4())}
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(client.runs.wait, thread, "steps", input={}, headers=key) for _ in "abc"
        ]
    assert [job.result() for job in jobs] == [{"log": STEPS}] * 3
    assert refused(client.runs.wait, thread, "steps", input={"log": [1]}, headers=key) == 409


def test_an_answer_reaches_its_own_question_once(server, client, thread, gate):
    (asked,) = client.runs.wait(thread, "asks_twice", input=gate.input)["__interrupt__"]
    assert client.threads.get(thread)["status"] == "interrupted"
    questions = server.http().get("/questions", params={"graph_id": "asks_twice"}).json()
    assert [(q["id"], q["value"]) for q in questions if q["thread_id"] == thread] == [
        (asked["id"], "批准吗？")
    ]

    def answer(value):
        body = {"assistant_id": "asks_twice", "command": {"resume": value}}
        return server.http().post(f"/threads/{thread}/runs", json=body)

    with ThreadPoolExecutor() as pool:
        replies = sorted(pool.map(answer, "aaaa"), key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in replies] == [200, 409, 409, 409]
    gate.open()
    assert client.runs.join(thread, replies[0].json()["run_id"])["log"] == ["a", "held"]
    assert answer({asked["id"]: "b"}).status_code == 409
    assert client.runs.wait(thread, "asks_twice", command={"resume": "c"})["log"][-1] == "c"
    assert answer("d").status_code == 409


def test_a_deadline_fires_by_itself(client, thread):
    client.runs.wait(thread, "asks", input={"seconds": 3})
    twin = client.threads.copy(thread)["thread_id"]
    for one in (thread, twin):
        until(lambda one=one: log_of(client, one) == ["first", "too late", "last"])


def test_state_history_edits_and_forks(server, client, thread):
    assert client.threads.get_history(thread) == []
    client.runs.wait(thread, "steps", input={}, interrupt_before=["last"])
    paused = client.threads.get_state(thread)
    assert (paused["next"], client.threads.get(thread)["status"]) == (["last"], "interrupted")
    client.threads.update_state(thread, {"log": ["edit"]})
    assert refused(client.threads.update_state, thread, {"nope": 1}) == 422
    (change,) = server.http().get(f"/threads/{thread}/diff").json()["changes"]
    assert (change["path"], change["args"][-1][-1]) == (["log"], "edit")
    assert client.runs.wait(thread, "steps")["log"] == ["first", "held", "edit", "last"]
    history = client.threads.get_history(thread, before=paused["checkpoint"], limit=2)
    assert [state["next"] for state in history] == [["held"], ["first"]]
    at = paused["checkpoint"]["checkpoint_id"]
    assert client.threads.get_state(thread, checkpoint_id=at)["values"] == paused["values"]
    assert client.runs.wait(thread, "steps", checkpoint=paused["checkpoint"])["log"] == STEPS
    assert refused(client.runs.wait, thread, "steps", checkpoint_id="nowhere") == 404
    trail = server.http().get(f"/threads/{thread}/audit").json()
    assert [entry["source"] for entry in trail].count("update") == 1


def test_the_state_of_a_subgraph(client, thread):
    client.runs.wait(thread, "nested", input={})
    inner = client.threads.get_state(thread, subgraphs=True)["tasks"][0]["state"]
    assert inner["next"] == ["ask"]
    at = client.threads.get_state(thread)["tasks"][0]["checkpoint"]
    assert client.threads.get_state(thread, checkpoint=at)["values"] == {"log": ["first"]}
    assert client.runs.wait(thread, "nested", command={"resume": 1})["log"] == ["first", 1, "last"]


def test_threads_are_found_copied_and_deleted(client, gate):
    mark = {"客户": {"id": str(uuid.uuid4())}}
    seeded = [{"updates": [{"values": {"log": ["seed"]}, "as_node": "last"}]}]
    made = client.threads.create(
        metadata=mark, graph_id="steps", supersteps=seeded, thread_id="订单 1"
    )
    assert refused(client.threads.create, thread_id="订单 1") == 409
    assert client.threads.create(thread_id="订单 1", if_exists="do_nothing") == made
    twin = client.threads.copy("订单 1")
    assert twin["values"] == {"log": ["seed"]}
    assert (
        client.threads.update(twin["thread_id"], metadata={"n": 1})["metadata"]["客户"]
        == mark["客户"]
    )
    found = client.threads.search(metadata=mark, sort_order="asc", select=["thread_id"])
    assert found == [{"thread_id": "订单 1"}, {"thread_id": twin["thread_id"]}]
    assert client.threads.count(metadata={**mark, "n": True}) == 0
    client.runs.create("订单 1", "steps", input=gate.input)
    gate.reached()
    assert client.threads.count(metadata=mark, status="busy") == 1
    client.threads.delete("订单 1")
    assert client.threads.prune([twin["thread_id"]]) == {"pruned_count": 1}
    assert client.threads.count(metadata=mark) == 0
    assert client.runs.wait("订单 1", "steps", input={}, if_not_exists="create") == {"log": STEPS}


def test_assistants_and_the_store_reach_the_graph(client):
    assistants, store = client.assistants, client.store
    config = {"configurable": {"size": 3}}
    made = assistants.create("colours", config, context={"colour": "red"}, name="Painter")[
        "assistant_id"
    ]
    store.put_item(["paint"], "pot", {"litres": 2})
    assert client.runs.wait(None, made, input={})["log"] == ["red", 3, None, {"litres": 2}]
    assert assistants.update(made, context={"colour": "blue"})["version"] == 2
    assert client.runs.wait(None, made, input={})["log"][0] == "blue"
    assert assistants.set_latest(made, 1)["context"] == {"colour": "red"}
    assert [one["version"] for one in assistants.get_versions(made)] == [2, 1]
    assert [one["name"] for one in assistants.search(graph_id="colours")] == ["Painter", "colours"]
    assistants.delete(made)
    assert assistants.count(name="paint") == 0
    assert "colour" in assistants.get_schemas("colours")["context_schema"]["properties"]
    assert "inner:ask" in [
        node["id"] for node in assistants.get_graph("nested", xray=True)["nodes"]
    ]
    assert list(assistants.get_subgraphs("nested")) == ["inner"]
    assert store.search_items(["paint"], filter={"litres": 2})["items"][0]["key"] == "pot"
    assert store.list_namespaces() == {"namespaces": [["paint"]]}
    store.delete_item(["paint"], "pot")
    assert store.get_item(["paint"], "pot") is None


def test_a_cron_starts_runs(client, thread):
    assert refused(client.crons.create, "steps", schedule="often") == 422
    assert refused(client.crons.create, "steps", schedule="0 9 1 * 1") == 422
    made = client.crons.create_for_thread(
        thread, "steps", schedule="0 9 1 1 *", timezone="Asia/Shanghai", input={"log": ["cron"]}
    )
    assert made["next_run_date"].endswith("-01-01T01:00:00+00:00")
    client.crons.update(made["cron_id"], schedule="* * * * * *")
    until(lambda: len(client.runs.list(thread, status="success")) >= 2)
    assert client.crons.update(made["cron_id"], enabled=False)["next_run_date"] is None
    assert log_of(client, thread)[:8] == ["cron", *STEPS] * 2
    assert len(client.crons.search(thread_id=thread, assistant_id="steps")) == 1
    client.crons.delete(made["cron_id"])
    assert client.crons.count(thread_id=thread) == 0


def test_secret_fields_are_masked_everywhere(server, client, thread):
    given = {"card": "VISA-WXYZ"}
    modes = ["values", "updates", "debug", "events"]
    shown = [
        list(client.runs.stream(None, "vault", input=given, stream_mode=modes)),
        client.runs.wait(thread, "vault", input=given),
        client.runs.join(thread, client.runs.list(thread)[0]["run_id"]),
        client.threads.get(thread),
        client.threads.get_state(thread),
        client.threads.get_history(thread),
        *(server.http().get(f"/threads/{thread}/{part}").text for part in ("audit", "diff")),
        server.http().get("/questions").text,
    ]
    assert [one for one in shown if "VISA-WXYZ" in str(one) or "charged ***" not in str(one)] == []
    assert refused(client.runs.wait, thread, "steps", input={}) == 409
    cron = client.crons.create("vault", schedule="0 0 1 1 *", input=given, enabled=False)
    assert cron["payload"]["input"] == {"card": "***"}


def test_remote_graph(server):
    remote = RemoteGraph("asks", url=server.url)
    config = {"configurable": {"thread_id": str(uuid.uuid4())}}
    assert remote.invoke({"log": [0]}, config)["__interrupt__"]
    assert remote.get_state(config).next == ("ask",)
    remote.update_state(config, {"log": ["edit"]})
    assert remote.invoke(Command(resume="ok"), config)["log"] == [0, "first", "edit", "ok", "last"]
    assert len(list(remote.get_state_history(config))) == 6
    assert "ask" in remote.get_graph().nodes
    tokens = RemoteGraph("chat", url=server.url).stream(HELLO, stream_mode="messages")
    assert "".join(token["content"] for token, _ in tokens) == "你好 世界"


def test_remote_graph_as_a_node(server):
    builder = StateGraph(Log).add_node("remote", RemoteGraph("steps", url=server.url))
    graph = builder.set_entry_point("remote").compile(InMemorySaver())
    assert graph.invoke({"log": [0]}, str(uuid.uuid4())) == {"log": [0, *STEPS]}


def test_the_javascript_client_and_its_hook(server, tmp_path):
    modules = CHECKOUT / ".services/javascript/node_modules"
    if not modules.exists() or not shutil.which("node"):
        pytest.skip("the JavaScript client was left out; .ci/install-services installs it")
    (tmp_path / "node_modules").symlink_to(modules)
    script = shutil.copy(Path(__file__).parent / "javascript/client.mjs", tmp_path)
    done = subprocess.run(["node", script, server.url], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout.strip()) == (0, "passed"), done.stderr


def test_probes_and_metrics(server):
    http = server.http()
    assert [http.get(path).status_code for path in ("/ok", "/ready", "/info")] == [200] * 3
    assert (
        'stepwell_requests_total{method="GET",route="/ok",status="200"}'
        in http.get("/metrics").text
    )
