"""Times the command line on a large SQLite store: `python -m benchmarks.commands`."""

import operator
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from typing import Annotated, TypedDict

from stepwell.checkpoint import open_saver
from stepwell.cli.stores import in_bulk
from stepwell.graph import END, START, StateGraph
from stepwell.types import interrupt

THREADS, STEPS = 100_000, 10_000
READING = [
    "--help",
    "run --help",
    "threads",
    "threads --limit 0",
    "inbox",
    "inbox --limit 0",
    "show long",
    "history long",
    "history long --limit 0",
    "diff long --from 0",
    "audit long --csv",
]
MOVING = [
    "export --output all.jsonl",
    "import all.jsonl --to copy.db",
    "prune --keep-last 1 --yes",
    "prune --delete --older-than 0s --yes",
]


class State(TypedDict):
    n: int
    log: Annotated[list[str], operator.add]


def fill(saver):
    """One thread whose list grows at each step, and short ones of which a tenth wait."""
    long = StateGraph(State).add_node("add", lambda s: {"n": s["n"] + 1, "log": [f"line {s['n']}"]})
    long.add_conditional_edges("add", lambda s: "add" if s["n"] < STEPS else END)
    long.add_edge(START, "add").compile(saver).invoke({"n": 0}, "long")
    short = StateGraph(State).add_node("ask", lambda s: {"n": s["n"] % 10 or interrupt("Go on?")})
    graph = short.add_edge(START, "ask").compile(saver)
    for number in range(THREADS):
        graph.invoke({"n": number}, f"t{number}")


def measure(words):
    began = time.perf_counter()
    command = [sys.executable, "-m", "stepwell.cli", *words.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == words.startswith("diff"), words
    return time.perf_counter() - began, used.ru_utime + used.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["STEPWELL_DB"] = "stepwell.db"
        with open_saver("stepwell.db") as saver, in_bulk(saver):
            fill(saver)
        for words in READING + MOVING:
            wall, cpu = min(measure(words) for _ in range(3 if words in READING else 1))
            print(f"| `{words}` | {wall:.2f} s | {cpu:.2f} s |", flush=True)
