import base64
import io
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.retention import prune
from stepwell.transfer import lines
from stepwell.transfer.importing import Export
from tests.transfer.programs import PROGRAMS, library

LIB = library("stepwell")
NAMES = ["Finished", "Forked", "NestedSubgraph", "NestedTasks", "Sends"]


def fill(url, names=NAMES, **options):
    with open_saver(url, **options) as saver:
        for name in names:
            config = {"configurable": {"thread_id": name}, "metadata": {"user": "张三"}}
            PROGRAMS[name].start(LIB, PROGRAMS[name].compile(LIB, saver), config)


def contents(saver):
    return {
        thread.thread_id: [
            (thread.status, thread.graph, thread.metadata, thread.due),
            [(ns, one.seq, one.record) for ns, one in saver.records(thread.thread_id)],
        ]
        for thread in saver.threads()
    }


def read(url, **options):
    with open_saver(url, **options) as saver:
        return contents(saver)


@pytest.fixture
def exported(cli):
    fill("a.db")
    assert cli("export", "a.db", "-o", "a.jsonl") == (0, "5 threads exported.\n")
    return Path("a.jsonl").read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis"])
def test_threads_go_there_and_back_and_resume(cli, exported, kind, request):
    url = "b.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    assert cli("import", "a.jsonl", "--to", url) == (0, "5 threads imported.\n")
    assert read(url) == read("a.db")
    assert cli("export", url, "-o", "b.jsonl")[0] == 0
    assert sorted(Path("b.jsonl").read_bytes().splitlines(keepends=True)) == sorted(exported)
    with open_saver("a.db") as first, open_saver(url) as second:
        for name in NAMES:
            program, config = PROGRAMS[name], {"configurable": {"thread_id": name}}
            results = [
                program.finish(LIB, program.compile(LIB, s), config) for s in (first, second)
            ]
            assert results[0] == results[1]
    assert cli("import", "a.jsonl", "--to", url) == (0, "0 threads imported, 5 already there.\n")


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis"])
def test_a_pruned_thread_keeps_its_ids(cli, kind, request):
    url = "b.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    fill("a.db", ["Finished"])
    with open_saver("a.db") as saver:
        prune(saver, "Finished", keep_last=2)
    assert (
        cli("export", "a.db", "-o", "a.jsonl")[0] == cli("import", "a.jsonl", "--to", url)[0] == 0
    )
    assert read(url) == read("a.db") and read(url)["Finished"][1][0][1] > 1
    with open_saver(url) as saver:
        assert PROGRAMS["Finished"].compile(LIB, saver).invoke({}, "Finished")["log"][-1] == "a"


def test_a_different_thread_with_the_same_id_is_left_alone(cli, exported):
    fill("b.db", ["Forked"])
    before = read("b.db")
    status, said = cli("import", "a.jsonl", "--to", "b.db")
    assert status == 1 and "'Forked' was not imported: the destination has a different" in said
    assert read("b.db") == read("a.db") | before


def test_a_pipe_moves_the_threads_that_are_named(cli):
    fill("a.db")
    command = [sys.executable, "-m", "stepwell.cli"]
    out = subprocess.run([*command, "export", "a.db", "--thread", "Sends"], capture_output=True)
    subprocess.run([*command, "import", "-", "--to", "b.db"], input=out.stdout * 2, check=True)
    assert read("b.db") == {"Sends": read("a.db")["Sends"]}


def test_keys_come_from_the_environment(cli, monkeypatch):
    first, second = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
    fill("a.db", encryption_key=first)
    status, said = cli("export", "a.db", "-o", "none.jsonl")
    assert status == 2 and "STEPWELL_ENCRYPTION_KEY" in said
    monkeypatch.setenv("STEPWELL_ENCRYPTION_KEY", f"{second},{first}")
    assert (
        cli("export", "a.db", "-o", "a.jsonl")[0]
        == cli("import", "a.jsonl", "--to", "b.db")[0]
        == 0
    )
    assert read("b.db", encryption_key=second) == read("a.db", encryption_key=first)
    assert "张三".encode() not in Path("b.db").read_bytes()


def test_bad_arguments_make_nothing(cli, exported, tmp_path):
    Path("empty").touch()
    Path("wide").write_bytes(b"".join(exported).decode().encode("utf-16"))
    Path("sorted").write_text(json.dumps(json.loads(exported[0]), sort_keys=True))
    Path("newer").write_bytes(lines.encode(lines.Start(lines.FORMAT + 1)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for args, reason in [
        ("export missing.db -o out", "no SQLite file at"),
        ("export a.db -o a.db", "exists already"),
        ("export a.jsonl -o out", "not a database"),
        ("import missing --to b.db", "No such file"),
        ("import a.db --to b.db", "not the first line of a Stepwell export"),
        ("import empty --to b.db", "empty"),
        ("import wide --to b.db", "UTF-8"),
        ("import sorted --to b.db", "order of its keys"),
        ("import newer --to b.db", "format 2"),
        ("import --to b.db", "either FILE or"),
        ("import --from-langgraph a.db --to b.db --graph nameless.py", "FILE.py:name"),
    ]:
        status, said = cli(*args.split())
        assert status == 2 and reason in said, args
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_corrupt_thread_is_named_and_left_out_of_the_export(cli):
    fill("a.db")
    with closing(sqlite3.connect("a.db")) as connection, connection:
        last = "SELECT max(key) FROM stepwell_records"
        connection.execute(f"UPDATE stepwell_records SET checksum = 0 WHERE key = ({last})")
    status, said = cli("export", "a.db", "-o", "a.jsonl")
    assert status == 1 and "'Sends' was not exported" in said
    assert cli("import", "a.jsonl", "--to", "b.db") == (0, "4 threads imported.\n")


def test_a_file_that_other_tools_have_saved_reads_the_same(cli, exported):
    text = "\r\n\r\n".join(json.dumps(json.loads(line)) for line in exported)
    Path("saved.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert cli("import", "saved.jsonl", "--to", "b.db")[0] == 0
    assert read("b.db") == read("a.db")


def test_damage_names_its_line_and_costs_one_thread(cli, exported):
    Path("bad").write_bytes(b"".join(exported).replace("贷款".encode(), "存款".encode(), 1))
    line = next(n for n, text in enumerate(exported, 1) if "贷款".encode() in text)
    status, said = cli("import", "bad", "--to", "b.db")
    assert status == 1 and f"'Finished' was not imported: line {line} has been changed" in said
    assert sorted(read("b.db")) == NAMES[1:]
    Path("cut").write_bytes(b"".join(exported[:5]))
    assert "cut off after line 5" in cli("import", "cut", "--to", "c.db")[1]
    assert cli("import", "a.jsonl", "--to", "b.db") == (0, "1 thread imported, 4 already there.\n")


def test_a_record_of_a_newer_format_is_refused(cli, exported):
    item = lines.Item("Finished", 1, "", {"type": "unheard-of", "v": 2})

    Path("new").write_bytes(b"".join([*exported[:2], lines.encode(item), *exported[3:]]))
    status, said = cli("import", "new", "--to", "b.db")
    assert status == 1 and "line 3" in said and "Upgrade Stepwell" in said


def damaged(exported, rng):
    rows, data = exported.copy(), b"".join(exported)
    at, (a, b) = rng.randrange(len(rows[0]), len(data) - 1), rng.sample(range(1, len(rows)), 2)
    match rng.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :]
        case 2:
            del rows[a : max(a + 1, b)]
        case 3:
            rows.insert(a, rows[b])
        case 4:
            rows[a], rows[b] = rows[b], rows[a]
    return b"".join(rows)


def test_no_damage_brings_a_wrong_thread_or_loses_one_in_silence(exported):
    whole, rng = read("a.db"), random.Random(1)
    for _ in range(300):
        with open_saver("memory://") as saver:
            moves = list(Export(io.BytesIO(damaged(exported, rng))).import_to(saver))
            arrived = contents(saver)
        assert all(arrived[name] == whole[name] for name in arrived)
        reasons = [moved.reason for moved in moves if moved.result == "failed"]
        assert arrived == whole or any("line " in reason for reason in reasons)


def test_a_thread_whose_id_cannot_be_stored_is_passed_over(cli, exported):
    bad = lines.Thread("x" * 513, "waiting", "", {}), lines.ThreadEnd("x" * 513, 0)
    end = lines.encode(lines.End(6))
    Path("b.jsonl").write_bytes(
        b"".join([exported[0], *map(lines.encode, bad), *exported[1:-1], end])
    )
    status, said = cli("import", "b.jsonl", "--to", "b.db")
    assert (status, said.splitlines()[-1]) == (1, "5 threads imported, 1 failed.")
