"""Each target makes one trial from a source of randomness, and raises unless it went well."""

import io
import json
import operator
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypedDict
from zlib import crc32

import msgspec
from xxhash import xxh3_64_intdigest

from stepwell.checkpoint.backend import Append, Claim, Release, Row
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.errors import FormatVersionError, StorageError
from stepwell.func import task
from stepwell.graph import START, StateGraph, add_messages
from stepwell.transfer.exporting import export_threads
from stepwell.transfer.importing import Export
from stepwell.types import Command, Send, interrupt
from tests.fuzz.mutations import changed_bytes, changed_json
from tests.journal.values import LEAVES, WRAPPERS


class State(TypedDict, total=False):
    value: Any
    text: str
    log: Annotated[list, operator.add]
    messages: Annotated[list, add_messages]


def _grow(state):
    state["log"].insert(0, {"edited": [1, 2]})
    return {
        "text": state["text"] + "!",
        "messages": [("ai", "好")],
        "value": task(abs)(-1).result(),
    }


def _part(given):
    if given["n"] == 2 and interrupt({"n": 2}, timeout=10**6) == "fail":
        raise ValueError("refused")
    return {"log": [given["n"]]}


_inner = StateGraph(State).add_node("ask", lambda _: {"log": [interrupt("inner")]})
BUILDER = StateGraph(State).add_node("grow", _grow).add_node("part", _part)
BUILDER.add_node("inner", _inner.add_edge(START, "ask").compile())
BUILDER.add_edge(START, "grow").add_edge("grow", "inner")
BUILDER.add_conditional_edges("inner", lambda s: [Send("part", {**s, "n": n}) for n in (1, 2)])


@cache
def recorded():
    """Threads that hold every kind of record, and every kind of value."""
    saver = InMemorySaver()
    graph = BUILDER.compile(saver)
    for number, last in enumerate([None, "fine", "fail"]):
        thread = f"flow-{number}"
        graph.invoke({"text": "长" * 100, "log": [0], "messages": [("user", "hi")]}, thread)
        graph.invoke(Command(resume="yes", update={"log": ["steered"]}), thread)
        graph.update_state(thread, {"text": "长" * 90 + "短"})
        with suppress(ValueError):
            graph.invoke(last and Command(resume=last), thread)
    graph.invoke(None, list(graph.get_state_history("flow-1"))[-2].config)
    for number, value in enumerate([*LEAVES, *(wrap([1, "a"]) for wrap in WRAPPERS)]):
        graph.update_state(f"value-{number}", {"value": value})
    threads = {}
    for thread in saver.threads(limit=1000, prefix=""):
        rows = [saver.codec.row("", ns, s.seq, s.record) for ns, s in saver.records(thread[0])]
        if sum(len(row.body) for row in rows) < 20_000 and b"[" * 50 not in rows[0].body:
            threads[thread.thread_id] = rows
    return saver, threads


def _pick(random):
    kind = random.choice(["flow", "value"])
    return random.choice([name for name in recorded()[1] if name.startswith(kind)])


def _read_all(saver, thread):
    """Reading gives values, or says that the thread is damaged."""
    graph = BUILDER.compile(saver)
    for read in (
        lambda: list(saver.list(thread)),
        lambda: graph.get_state(thread),
        lambda: list(graph.get_state_history(thread)),
    ):
        with suppress(StorageError):
            read()


def records(random):
    threads = recorded()[1]
    rows = list(threads[_pick(random)])
    others = [row.body for row in rows + threads[_pick(random)]]
    row = rows[at := random.randrange(len(rows))]
    if random.random() < 0.1:
        body = changed_bytes(random, row.body)
    else:
        body = changed_json(random, row.body, others)
    rows[at] = Row(row.seq, row.ns, row.is_checkpoint, xxh3_64_intdigest(body) & 0xFFFFFFFF, body)
    saver = InMemorySaver()
    saver.backend.claim([Claim("t", "fuzzer")])
    saver.backend.append([Append("t", "fuzzer", rows, Release("waiting", 0, ""))])
    _read_all(saver, "t")


def _export(saver, threads):
    file = io.BytesIO()
    list(export_threads(saver, file, threads))
    return file.getvalue()


def _signed(line):
    data = json.loads(line)
    data.pop("crc", None)
    return json.dumps(data | {"crc": crc32(msgspec.json.encode(data))}).encode()


def exports(random):
    source, names = recorded()[0], [_pick(random), _pick(random)]
    lines = _export(source, names).splitlines()
    at, way = random.randrange(len(lines)), random.random()
    if is_forged := way < 0.7:
        lines[at] = _signed(changed_json(random, lines[at], lines))
    elif way < 0.8:
        lines[at : at + random.randrange(3)] = random.sample(lines, random.randrange(3))
    else:
        lines = [changed_bytes(random, b"\n".join(lines))]
    try:
        export = Export(io.BytesIO(b"\n".join(lines)))
    except (ValueError, FormatVersionError) as error:
        assert "export" in str(error)
        return
    saver = InMemorySaver()
    with suppress(FormatVersionError):
        for thread_id, result, reason in export.import_to(saver):
            assert bool(reason) == (result == "failed")
            if result == "moved" and not is_forged:
                assert _export(saver, [thread_id]) == _export(source, [thread_id])
    for thread in saver.threads():
        _read_all(saver, thread.thread_id)


TARGETS = {"records": records, "exports": exports}
