"""The view `stepwell_checkpoints` against what the saver itself reads."""

import json
import random
import subprocess
from typing import Any, TypedDict

import pytest

from stepwell.graph import START, StateGraph
from stepwell.journal.codec import freeze
from tests.checkpoint.support import change_record, counter, sql, upto
from tests.services import find_program

pytestmark = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)

LEAVES = [1, 1.0, 0.1 + 0.2, True, None, "", "中文😀", 'q"\\u0000\\', "a\0b", 2**62, (1, 2), [], {}]


class Document(TypedDict, total=False):
    text: str
    items: list
    tree: dict
    other: Any


def rows(url, columns, where="true"):
    return sql(url, f"SELECT {columns} FROM stepwell_checkpoints WHERE {where} ORDER BY seq")


def loaded(value):
    return json.loads(value) if isinstance(value, str) else value


def without_nul(tree):
    if isinstance(tree, dict):
        return {key: without_nul(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [without_nul(item) for item in tree]
    return tree.replace("\0", "\ufffd") if isinstance(tree, str) else tree


def editor(saver, rng):
    def edit(state):
        items, tree, text = state["items"], state["tree"], state["text"]
        at, leaf = rng.randrange(len(items) + 1), rng.choice(LEAVES)
        items[at : at + rng.randrange(3)] = [{"v": leaf}, leaf][: rng.randrange(3)]
        tree["深.层"]["list"].append(leaf)
        tree[rng.choice("abc")] = leaf
        tree.pop(rng.choice("abc"), None)
        cut = rng.choice([len(text), rng.randrange(len(text))])
        return {"text": f"{text[:cut]}{leaf}{text[cut + 2 :]}", "other": leaf}

    def around(*nodes):
        steps = [(f"n{i}", node) for i, node in enumerate(nodes)]
        return StateGraph(Document).add_sequence(steps).add_edge(START, "n0")

    inner = around(edit, around(edit, edit).compile(), edit).compile()
    return around(edit, inner, edit).compile(saver)


def test_states_are_right_for_edits_in_place_forks_and_subgraphs(url, saver):
    rng = random.Random(4)
    app = editor(saver, rng)
    tree = {"深.层": {"list": [0]}, "pad": "x" * 300}
    app.invoke({"text": "审批意见" * 80, "items": LEAVES * 9, "tree": tree}, "t")
    for _ in range(3):
        past = rng.choice(list(app.get_state_history("t"))[:-1])
        app.invoke({"other": "fork"}, past.config)
    counter(saver).invoke(upto(2), "another")
    stored = json.dumps([getattr(one.record, "changes", []) for _, one in saver.records("t")])
    assert all(f'["{verb}"' in stored for verb in ("copy", "splice", "append", "del"))

    expected = {
        found.checkpoint["id"]: without_nul(freeze(found.checkpoint["channel_values"]))
        for found in saver.list("t")
    }
    shown = {
        id: loaded(state) for id, state in rows(url, "checkpoint_id, state", "thread_id = 't'")
    }
    assert json.dumps(shown, sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_the_columns_from_the_plain_shell(url, saver):
    app = counter(saver)
    app.invoke({**upto(1), "note": "同意放款"}, "贷款", actor="王经理")
    state = app.get_state("贷款")
    query = """SELECT thread_id, checkpoint_id, parent_checkpoint_id, step, nodes, actor,
        created_at, state FROM stepwell_checkpoints ORDER BY seq DESC LIMIT 1"""
    if url.startswith("postgres"):
        command = [find_program("psql"), "-XAt", url, "-c", f"SET timezone = 'UTC'; {query}"]
    else:
        command = [find_program("sqlite3"), url, query]
    line = subprocess.check_output(command, encoding="utf-8").splitlines()[-1].split("|")
    parent, own = (c["configurable"]["checkpoint_id"] for c in (state.parent_config, state.config))
    assert line[:6] == ["贷款", own, parent, "1", '["tick"]', "王经理"]
    assert line[6][:16] == state.created_at[:16].replace("T", " ")
    assert "同意放款" in line[7]
    assert json.loads(line[7]) == state.values


def test_a_long_appended_field_is_marked_as_a_summary(url, saver):
    app = counter(saver)
    for _ in range(60):
        app.invoke({**upto(1), "seen": ["话" * 2000]}, "t")
    last = loaded(rows(url, "state", "seq = 180")[0][0])
    assert list(last["seen"]) == ["$summary"]
    assert last["n"] == 1


def test_a_key_that_needs_escaping_is_right_or_marked(url, saver):
    app = counter(saver)
    for value in 1, 2:
        app.invoke({**upto(1), "note": {"keep": 0, 'a"b': value}}, "t")
    note = loaded(rows(url, "state")[-1][0])["note"]
    assert note == {"keep": 0, 'a"b': 2} or list(note) == ["$summary"]


def test_secret_fields_are_masked(url, saver):
    counter(saver).invoke({**upto(1), "note": "身份证号"}, "t")
    for seq in 2, 3:
        change_record(url, seq, lambda body: body[:-1] + b',"secret":["note"]}')
    assert [loaded(state).get("note") for (state,) in rows(url, "state")] == [None, "***", "***"]


@pytest.mark.parametrize("damage", [lambda body: b"\xff" + body, lambda body: None])
def test_unreadable_rows_have_no_state_and_break_nothing(url, saver, connect, damage):
    counter(saver).invoke(upto(3), "t")
    change_record(url, 3, damage)
    counter(connect(encryption_key=b"k" * 32)).invoke(upto(1), "sealed")
    shown = {seq for seq, state in rows(url, "seq, state", "thread_id = 't'") if state is not None}
    assert shown == {1, 2}
    assert rows(url, "step, state", "thread_id = 'sealed'") == [(None, None)] * 3
