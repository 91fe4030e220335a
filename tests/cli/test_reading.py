"""The commands that only read, and what all commands share."""

import base64
import csv
import io
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from stepwell.cli import COMMANDS, output

CARD = "6222020200112233"
READERS = [
    ["threads"],
    ["inbox"],
    *([name, "o1"] for name in ("show", "history", "audit")),
    ["diff", "o1", "--from", "-1"],
    ["draw", "-t", "o1"],
]


def order(shop, thread="o1", **given):
    return shop("run", "orders", "-t", thread, "-i", json.dumps({"item": "茶", **given}), "--json")


def process(*words, **environment):
    command = [sys.executable, "-m", "stepwell.cli", *words]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


@pytest.mark.parametrize("is_encrypted", [False, True], ids=["plain", "encrypted"])
@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis"])
def test_any_store_is_read_without_the_program_and_shows_no_secret(
    shop, kind, is_encrypted, request, monkeypatch
):
    url = "a.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    monkeypatch.setenv("STEPWELL_DB", url)
    if is_encrypted:
        monkeypatch.setenv("STEPWELL_ENCRYPTION_KEY", base64.b64encode(os.urandom(32)).decode())
    order(shop, "done", card=CARD)
    assert shop("resume", "done", "-a", "true").status == 0
    order(shop, card=CARD)
    for name in "shop.py", "langgraph.json":
        Path(name).unlink()

    found = {}
    for words in READERS:
        for_people, found[words[0]] = shop(*words), shop(*words, "--json")
        assert for_people.status == found[words[0]].status == (words[0] == "diff")
        assert for_people.out
        assert CARD not in for_people.out + found[words[0]].out
    assert CARD not in shop("audit", "o1", "--csv").out
    assert [(t["thread_id"], t["status"]) for t in found["threads"].json] == [
        ("o1", "waiting"),
        ("done", "completed"),
    ]
    assert [(q["thread_id"], q["node"], q["value"]) for q in found["inbox"].json] == [
        ("o1", "review", "茶")
    ]
    values = {"item": "茶", "card": "***", "receipt": "paid with ***", "log": ["reserved"]}
    assert found["show"].json["values"] == values
    assert [one["nodes"] for one in found["history"].json] == [["reserve"], ["__start__"], []]
    assert [one["actor"] for one in found["audit"].json] == ["ann"] * 3
    assert ["card"] in [one["path"] for one in found["diff"].json["differences"]]
    assert [node["name"] for node in found["draw"].json["nodes"]] == ["reserve", "review", "ship"]
    if is_encrypted:
        monkeypatch.delenv("STEPWELL_ENCRYPTION_KEY")
        locked = shop("show", "o1")
        assert (locked.status, "STEPWELL_ENCRYPTION_KEY" in locked.err) == (2, True)


@pytest.mark.parametrize(
    "words",
    [*READERS, ["export"], ["resume", "o1"], ["cancel", "o1"], ["prune", "--keep-last", "1"]],
    ids=lambda words: words[0],
)
def test_what_is_not_a_store_is_left_as_it_is(stepwell, words):
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    Path("empty.db").touch()
    Path("notes.txt").write_text("not a database at all")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for name in "missing.db", "no/folder.db", *before:
        refused = stepwell(*words, "--db", name)
        assert (refused.status, refused.out, refused.err.count("\n")) == (2, "", 1)
        assert str(name) in refused.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_reading_makes_no_tables_in_postgres(stepwell, postgres_url):
    for _ in range(2):
        assert "holds no Stepwell store" in stepwell("threads", postgres_url).err


def test_stored_text_is_shown_and_not_obeyed(shop):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e\r\nforged"
    order(shop, hostile, item=hostile + "\ud800")
    Path("down").touch()
    outputs = [shop("threads"), shop("inbox"), shop("resume", hostile, "--actor", hostile)]
    outputs += [shop("resume", hostile, "-a", "true", "--actor", hostile), shop("check", "orders")]
    for words in ["show"], ["history"], ["audit"], ["diff", "--from", "-1"]:
        outputs += shop(*words, hostile), shop(*words, hostile, "--json")
    for done in outputs:
        assert not re.search("[\x1b\x07\x9b\u202e\r]", done.out + done.err)
        assert "\nforged" not in done.out
    assert r"\x1b]0;title\x07\x1b[2J\x9b31m\u202e\r\nforged  waiting" in outputs[0].out
    assert shop("show", hostile, "--json").json["values"]["item"] == hostile + "\ud800"


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "＝1", "a;=1"])
def test_an_audit_csv_holds_no_live_formula(shop, formula):
    shop("run", "orders", "-t", "o1", "-i", json.dumps({"item": formula}), f"--actor={formula}")
    text = shop("audit", "o1", "--csv").out
    assert text.startswith("\ufeffcheckpoint_id,")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row.pop("step") for row in rows] == ["-1", "0", "1"]
    assert rows[0]["actor"].replace("'", "") == formula.replace("\t", r"\t")
    cells = [part for row in rows for cell in row.values() for part in cell.split(";")]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))]


def test_columns_line_up_under_wide_characters(shop):
    order(shop, "订单一")
    order(shop, "o1")
    lines = [row[: row.index("orders")] for row in shop("threads").out.splitlines()[1:]]
    assert lines == ["o1      waiting  ", "订单一  waiting  "]


def test_threads_are_filtered_and_a_cut_list_says_so(shop):
    for name in "a1", "a2", "b1":
        order(shop, name)
    shop("resume", "a2", "-a", "true")

    def ids(*words):
        return [one["thread_id"] for one in shop("threads", "--json", *words).json]

    assert ids() == ["a2", "b1", "a1"]
    assert ids("--status", "waiting", "--prefix", "a") == ["a1"]
    assert ids("--older-than", "1h") == ids("--status", "timed-out") == ids("-g", "votes") == []
    assert ids("stepwell.db", "--newer-than", "2020-01-01", "-n", "1") == ["a2"]
    assert "--limit 0" in shop("threads", "-n", "2").err
    assert shop("threads", "-n", "3").err == ""
    assert "Use one of: running" in shop("threads", "--status", "asleep").err
    assert "Did you mean 'a1' or 'a2'?" in shop("show", "a").err


def test_the_inbox_puts_deadlines_first(shop):
    for name, seconds in ("later", 9000), ("late", 0.001), ("soon", 900), ("never", None):
        order(shop, name, seconds=seconds)
    shop("run", "nested", "-t", "inside")
    listed = [one["thread_id"] for one in shop("inbox", "--json").json]
    assert listed == ["late", "soon", "later", "inside", "never"]
    assert [one["thread_id"] for one in shop("inbox", "--overdue", "--json").json] == ["late"]


def test_steps_inside_a_subgraph_can_be_listed_and_shown(shop):
    shop("run", "nested", "-t", "n")
    shop("resume", "n", "-a", "5")
    [step] = [
        s for s in shop("history", "n", "--subgraphs", "--json").json if s["nodes"] == ["ask"]
    ]
    assert step["namespace"].startswith("committee:")
    assert shop("diff", "n", "--to", step["checkpoint_id"][:8]).out == "+ votes[0]: 5\n"
    assert shop("diff", "n", "--from", "1", "--to", "1").status == 0
    assert "stepwell history" in shop("show", "n", "--at", "99").err


def test_a_graph_is_drawn_the_same_from_its_code_and_from_the_store(shop):
    shop("run", "nested", "-t", "n")
    words = "--format", "mermaid", "--subgraphs"
    drawn = shop("draw", "nested", *words).out
    assert "subgraph committee" in drawn
    assert shop("draw", "-t", "n", *words).out == drawn
    for name, start in ("g.png", b"\x89PNG"), ("g.svg", b"<svg"), ("g.mmd", b"---"):
        assert shop("draw", "orders", "-o", name).status == 0
        assert Path(name).read_bytes().startswith(start)
    assert shop("draw", "votes", "-o", "g.svg").status == 2
    assert shop("draw", "votes", "-o", "g.pdf").status == 2


def test_every_command_reads_the_projects_variables(shop):
    project = json.loads(Path("langgraph.json").read_text()) | {"env": ".env"}
    Path("langgraph.json").write_text(json.dumps(project))
    Path(".env").write_text("STEPWELL_DB=商店.db\r\n", "utf-8-sig")
    order(shop)
    assert shop("show", "o1").status == 0
    assert [path.name for path in Path().glob("*.db")] == ["商店.db"]


def test_json_is_utf8_and_tables_survive_in_any_locale(shop):
    order(shop)
    assert (
        json.loads(process("inbox", "--json", PYTHONIOENCODING="ascii").stdout)[0]["value"] == "茶"
    )
    assert process("inbox", PYTHONIOENCODING="ascii").stdout.endswith(b"\\u8336\n")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert list(output.with_progress(range(3), "Threads", 3)) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")
    for name in "_BAR_SECONDS", "_LOG_SECONDS":
        monkeypatch.setattr(output, name, 0)
    assert list(output.with_progress(range(3), "Threads", 3)) == [0, 1, 2]
    assert ("3/3" if is_terminal else "Threads: 3 of 3") in capsys.readouterr().err


def test_a_shell_completes_commands_options_and_threads(shop):
    def offered(typed):
        at = str(len(typed.split()) - 1)
        done = process(_STEPWELL_COMPLETE="complete_bash", COMP_WORDS=typed, COMP_CWORD=at)
        return done.stdout.decode().split()

    order(shop)
    order(shop, "o$(rm)")
    assert offered("stepwell hi") == ["history"]
    assert offered("stepwell resume --an") == ["--answer"]
    assert offered("stepwell show o") == ["o1"]
    assert offered("stepwell show --db none.db o") == []
    assert not Path("none.db").exists()


def test_help_loads_no_engine_and_no_back_end():
    program = f"""
import contextlib, sys
from stepwell.cli import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("Usage: ") == len(COMMANDS)
    heavy = {"stepwell.engine", "stepwell.journal", "rich", "pydantic", "fastapi", "asyncio"}
    assert not heavy & set(done.stderr.split())


def test_the_manual_has_every_command_and_option(stepwell):
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")
    assert set(re.findall(r"^\| \[?`([a-z]+)[ `]", page, re.M)) >= set(COMMANDS)
    known = {name for one in COMMANDS for name in re.findall(r"--[a-z-]+", stepwell(one, "-h").out)}
    known |= set(re.findall(r"--[a-z-]+", stepwell("-h").out))
    assert set(re.findall(r"--[a-z][a-z-]+", page)) <= known
