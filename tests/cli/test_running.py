"""The commands that take a thread further."""

import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

from stepwell.checkpoint import open_saver


def order(shop, thread="o1", graph="orders", **given):
    return shop("run", graph, "-t", thread, "-i", json.dumps({"item": "tea", **given}), "--json")


def test_the_starter_project_works_and_passes_its_own_tests(stepwell):
    assert stepwell("new", ".").status == 0
    paused = stepwell("run", "-t", "r1", "-i", '{"customer": "梅", "amount": 250}')
    assert paused.status == 3
    assert 'Refund 250 to 梅?\n  Answer with {"approved": boolean, "reason"?: string}' in paused.out
    assert "Go on with: stepwell resume r1 --answer JSON" in paused.err
    done = stepwell("resume", "r1", "-a", '{"approved": true}', "--json")
    assert (done.status, done.json["values"]["log"][-1][:8]) == (0, "paid 250")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "2 passed" in tests.stdout


def test_new_replaces_nothing(stepwell):
    Path("workflow.py").write_text("mine")
    assert stepwell("new", ".").status == 2
    assert (os.listdir(), Path("workflow.py").read_text()) == (["workflow.py"], "mine")


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ('{"customer": "x"}', "amount: Field required"),
        ('{"customer": "x", "amount": 1, "amonut": 2}', "amonut"),
        ('{"customer": "x", "amount": 1, "amount": 2}', "'amount' twice"),
        ("{'customer': 'x'}", "--input is not JSON"),
        ("@missing.json", "missing.json"),
        ("null", "stepwell resume"),
        ("[" * 100_000, "--input is not JSON"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_leaves_no_thread(stepwell, given, complaint):
    stepwell("new", ".")
    open_saver("stepwell.db").close()
    refused = stepwell("run", "-i", given)
    assert (refused.status, refused.out) == (2, "")
    assert complaint in refused.err
    assert stepwell("threads", "--json").json == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_comes_from_a_file_as_windows_saves_it(shop, encoding):
    Path("in.json").write_text('{\r\n"item": "茶"}\r\n', encoding)
    assert shop("run", "orders", "-i", "@in.json", "--json").json["values"]["item"] == "茶"


def test_what_the_program_prints_stays_out_of_the_result(shop):
    paused = order(shop)
    assert paused.json["status"] == "waiting"
    assert paused.err == "reserving\n  ran reserve\n"


def test_whoever_answers_second_is_told_who_was_first(shop):
    question = order(shop).json["questions"][0]["id"][:8]
    assert shop("resume", "o1", "-q", question, "-a", "true", "--actor", "bo").status == 0
    for words in ["-q", question], []:
        second = shop("resume", "o1", *words, "-a", "false")
        assert second.status == 4
        assert "was answered by bo at" in second.err
    assert shop("show", "o1", "--json").json["values"]["approved"] is True


@pytest.mark.parametrize("words", [("-a", "no"), ("-a", "False"), ("-a", "{}"), ("--text", "hm")])
def test_an_answer_that_does_not_fit_leaves_the_question_open(shop, words):
    asked = order(shop).json["questions"]
    assert shop("resume", "o1", *words).status == 2
    assert shop("show", "o1", "--json").json["questions"] == asked


def test_each_of_several_questions_gets_its_own_answer(shop):
    paused = shop("run", "votes", "-t", "v", "--json")
    bo, cy = (one["id"] for one in paused.json["questions"])
    unclear = shop("resume", "v", "-a", "1")
    assert unclear.status == 2
    assert f"{bo[:8]}, {cy[:8]}" in unclear.err
    assert shop("resume", "v", "-q", cy[:8], "-a", "null").status == 3
    done = shop("resume", "v", "--text", "赞成", "--json")
    assert done.json["values"] == {"votes": [["bo", "赞成"], ["cy", None]]}


def test_an_entrypoint_and_a_subgraph_are_found_among_graphs_of_one_name(shop):
    assert shop("run", "doubler", "-t", "d", "-i", "21").status == 3
    assert shop("run", "nested", "-t", "n").status == 3
    assert shop("resume", "d", "-a", "2", "--json").json["values"]["output"] == 42
    done = shop("resume", "n", "-a", "7", "--json")
    assert done.json["values"] == {"votes": [7]}
    assert "ran committee/ask" in done.err


def test_a_run_has_its_context_its_config_and_a_lasting_store(shop):
    words = "run", "chat", "-t", "c", "-i", '{"messages": "hi"}', "--context", '{"name": "梅"}'
    shop(*words, "--config", '{"metadata": {"tenant": 7}}')
    assert "  human   hi\n  ai      你好 梅 2\n" in shop(*words).out
    assert [
        one["thread_id"] for one in shop("threads", "--metadata", "tenant=7", "--json").json
    ] == ["c"]


def test_a_failed_run_shows_where_and_can_go_on(shop):
    order(shop, card="VISA-WXYZ")
    Path("down").touch()
    failed = shop("resume", "o1", "-a", "true")
    assert failed.status == 1
    assert "Error in ship\n  RuntimeError('no carrier for tea on ***')" in failed.out
    assert 'shop.py", line' in failed.err
    assert "engine" not in failed.err
    assert "VISA" not in failed.out + failed.err
    Path("down").unlink()
    assert shop("resume", "o1", "--json").json["values"]["log"] == ["reserved", "shipped"]


def test_ctrl_c_leaves_a_thread_that_can_go_on(shop):
    Path("slow").touch()
    command = [sys.executable, "-m", "stepwell.cli", "resume", "o1", "-a", "true"]
    order(shop)
    # A shell that runs the tests in the background passes on that SIGINT is to be ignored.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeding) as run:
        assert run.stderr.readline() == "  ran review\n"
        run.send_signal(signal.SIGINT)
        assert ("stepwell resume" in run.stderr.read(), run.wait()) == (True, 130)
    Path("slow").unlink()
    assert shop("resume", "o1", "--json").json["values"]["log"] == ["reserved", "shipped"]


def test_a_missed_deadline_refuses_the_answer_and_gives_the_default(shop):
    order(shop, seconds=0.001)
    assert shop("resume", "o1", "-a", "true").status == 4
    assert shop("resume", "o1", "--json").json["values"]["log"] == ["reserved", "dropped"]


def test_a_thread_that_another_run_holds_is_a_conflict(shop):
    order(shop)
    with open_saver("stepwell.db") as saver, saver.holding("o1"):
        assert order(shop).status == 4
        assert shop("resume", "o1", "-a", "true").status == 4
        assert shop("cancel", "o1", "-y").status == 4
        assert shop("fork", "o1", "--at", "0", "-y").status == 4
        pruned = shop("prune", "--keep-last", "1", "-y", "--json")
        assert (pruned.status, pruned.json["left_out"][0]["thread_id"]) == (1, "o1")


def test_a_program_that_cannot_be_imported_is_named_with_its_line(shop):
    Path("shop.py").write_text("x = 1\nmissing()\n")
    broken = order(shop)
    assert broken.status == 2
    assert 'shop.py", line 2' in broken.err
    Path("json.py").write_text("graph = None")
    assert "Rename the file" in shop("draw", "json.py:graph").err
    assert not Path("stepwell.db").exists()


def test_a_fork_takes_another_way_and_keeps_the_old_one(shop):
    order(shop)
    old = shop("resume", "o1", "-a", "true", "--json").json
    assert shop("fork", "o1", "--at", "1", "--set", '{"item": "rice"}', "-y").status == 0
    assert shop("resume", "o1", "--json").json["questions"][0]["value"] == "rice"
    shop("resume", "o1", "-a", "false")
    assert (
        shop("show", "o1", "--at", old["checkpoint_id"], "--json").json["values"] == old["values"]
    )
    assert shop("diff", "o1", "--from", old["checkpoint_id"][:8]).out.splitlines() == [
        '- log[1]: "shipped"',
        '+ log[1]: "dropped"',
        '- item: "tea"',
        '+ item: "rice"',
        "- approved: true",
        "+ approved: false",
    ]
    [branch] = [row for row in shop("history", "o1").out.splitlines() if "(update)" in row]
    assert "00000003" in branch


def test_a_fork_into_a_copy_leaves_the_thread_alone(shop):
    before = order(shop).json
    assert shop("fork", "o1", "--at", "0", "--into", "o2", "--json").json["next"] == ["reserve"]
    assert shop("resume", "o2", "--json").json["values"]["log"] == ["reserved"]
    assert shop("fork", "o1", "--into", "o2").status == 2
    assert shop("fork", "o1", "--into", "o3", "--set", '{"colour": 1}').status == 2
    assert shop("fork", "o1", "--into", "o3", "--at", "-1").status == 2
    assert [one["thread_id"] for one in shop("threads", "--json").json] == ["o2", "o1"]
    assert shop("show", "o1", "--json").json == before


def test_cancel_undoes_the_work_and_says_if_that_fails(shop):
    order(shop, graph="shop.py:undoable")
    assert "--graph" in shop("cancel", "o1", "-y").err
    words = "cancel", "o1", "-g", "shop.py:undoable", "-y", "--json"
    Path("stuck").touch()
    stuck = shop(*words)
    assert (stuck.status, stuck.json["status"]) == (1, "undo failed")
    Path("stuck").unlink()
    done = shop(*words)
    assert (done.status, done.json["status"], done.json["questions"]) == (0, "cancelled", [])
    assert Path("released").read_text() == "tea"
    assert shop(*words).status == 4


def test_prune_drops_old_steps_and_deletes_only_completed_threads(shop):
    order(shop, "waits")
    order(shop, "ended")
    shop("resume", "ended", "-a", "true")
    assert shop("prune", "--older-than", "1d", "-y").out == "Deleted 0 steps of 0 threads.\n"
    assert shop("prune", "--keep-last", "2", "-y").out == "Deleted 4 steps of 2 threads.\n"
    assert shop("prune", "--delete", "--older-than", "0s", "--dry-run").out == "ended\n"
    assert shop("prune", "--delete", "--older-than", "0s", "-y").out == "Deleted 1 thread.\n"
    assert shop("resume", "waits", "-a", "true").status == 0
    for words in [], ["--delete"], ["--older-than", "90"], ["--keep-last", "1", "--delete"]:
        assert shop("prune", "-y", *words).status == 2


DESTRUCTIVE = [
    ["cancel", "o1"],
    ["fork", "o1", "--at", "0"],
    ["run", "orders", "-t", "o1", "-i", '{"item": "rice"}'],
    ["prune", "--keep-last", "1"],
    ["prune", "--delete", "-t", "o1"],
]


@pytest.mark.parametrize("words", DESTRUCTIVE, ids=" ".join)
def test_a_destructive_command_asks_first(shop, words):
    def at_a_terminal(typed):
        ours, theirs = os.openpty()
        with open(ours, "wb", 0) as keyboard, open(theirs) as terminal:
            keyboard.write(typed)
            command = [sys.executable, "-m", "stepwell.cli", *words]
            return subprocess.run(command, stdin=terminal, capture_output=True, text=True)

    order(shop)
    before = shop("history", "o1", "--json")
    in_a_script = shop(*words)
    assert (in_a_script.status, "--yes" in in_a_script.err) == (2, True)
    declined = at_a_terminal(b"\n")
    assert (declined.returncode, "Go on? [y/N]" in declined.stderr) == (1, True)
    assert shop("history", "o1", "--json") == before
    at_a_terminal(b"y\n")
    assert shop("history", "o1", "--json") != before


def test_the_commands_that_replay_speak_json_too(shop):
    order(shop)
    assert shop("check", "orders", "--json").json == {"checked": 1, "failed": 0, "threads": []}
    Path("shop.py").write_text(Path("shop.py").read_text().replace('"reserved"', '"held"'))
    replayed = shop("backtest", "orders", "--live", "reserve", "--json")
    assert replayed.status == 1
    assert replayed.json[0]["fields"] == [
        {"field": "log", "recorded": ["reserved"], "replayed": ["held"]}
    ]
    case = shop("case", "orders", "-t", "o1", "-o", "test_o1.py", "--with-secrets", "--json")
    assert (case.json["differs"], case.json["files"]) == (False, ["test_o1.py", "test_o1.jsonl"])
    assert shop("export", "-o", "all.jsonl", "--json").json["exported"] == 1
    imported = shop("import", "all.jsonl", "--json")
    assert imported.json == {"imported": 0, "skipped": 1, "failed": []}
    Path("old.py").write_text("from langgraph.graph import END\n")
    assert shop("migrate", "old.py", "--json").json["changed"] == ["old.py"]


def test_json_becomes_the_types_that_the_schema_declares(stepwell):
    Path("workflow.py").write_text(
        "from decimal import Decimal\n"
        "from typing import TypedDict\n"
        "from stepwell.graph import StateGraph\n"
        "State = TypedDict('State', {'fee': Decimal, 'total': Decimal})\n"
        "graph = StateGraph(State).add_node('triple', lambda s: {'total': s['fee'] * 3})\n"
        "graph = graph.set_entry_point('triple').compile()\n"
    )
    graph = "workflow.py:graph"
    refused = stepwell("run", graph, "-i", '{"fee": "a lot"}')
    assert refused.status == 2 and "--input does not fit" in refused.err and "fee" in refused.err
    assert stepwell("run", graph, "-t", "t", "-i", '{"fee": "0.10"}').status == 0
    edit = "--at", 0, "--set", '{"fee": "0.70"}', "--into", "u", "-g", graph
    assert stepwell("fork", "t", *edit).status == 0
    assert stepwell("resume", "u", "-g", graph).status == 0
    with open_saver("stepwell.db") as saver:
        totals = [saver.get(thread)["channel_values"]["total"] for thread in "tu"]
    assert totals == [Decimal("0.30"), Decimal("2.10")]
