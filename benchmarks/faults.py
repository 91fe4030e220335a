"""Injects faults while processes work on shared threads: python -m benchmarks.faults BACKEND

Every input and every step adds a token of its own to a list in the state. A worker notes a token
as acknowledged when a later node starts or the run returns. Afterwards each acknowledged token must
be where it was, no token may be there twice, and every thread must run again.
"""

import argparse
import itertools
import json
import operator
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TypedDict

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.backend import LEASE_SECONDS
from stepwell.errors import ConcurrencyError
from stepwell.graph import END, START, StateGraph
from tests.checkpoint.proxy import Proxy
from tests.checkpoint.support import shorten_leases, until
from tests.services import CHECKOUT, Postgres, Redis

THREADS = [f"t{number}" for number in range(12)]
WORKERS, RUNS_PER_WORKER = 4, 2
SERVERS = {"postgres": Postgres, "redis": Redis}


class State(TypedDict):
    thread: str
    left: int
    tokens: Annotated[list, operator.add]


def token():
    return os.urandom(6).hex()


def graph(saver, acknowledge=lambda state: None):
    def step(state):
        acknowledge(state)
        time.sleep(0.05)
        return {"left": state["left"] - 1, "tokens": [token()]}

    builder = StateGraph(State).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["left"] else END)
    return builder.compile(saver)


def work(url, notes, seed, lease):
    shorten_leases(lease)
    file = os.open(notes, os.O_WRONLY | os.O_APPEND)

    def note(*fact):
        os.write(file, f"{json.dumps(fact)}\n".encode())

    def acknowledge(state):
        note("token", state["thread"], len(state["tokens"]) - 1, state["tokens"][-1])

    def keep_running(rng):
        while os.getppid() == parent:
            thread = rng.choice(THREADS)
            given = {"thread": thread, "left": rng.randint(1, 6), "tokens": [token()]}
            try:
                acknowledge(app.invoke(None if app.get_state(thread).next else given, thread))
            except Exception as error:
                if not isinstance(error, ConcurrencyError):
                    note("error", type(error).__name__)
                elif "stalled" in str(error):
                    note("fenced")
                time.sleep(0.05)

    parent, saver = os.getppid(), open_saver(url)
    # A saver that has never reached its server gives up at once, so wait for the server here.
    until(lambda: succeeds(saver.setup), 60)
    app = graph(saver, acknowledge)
    with ThreadPoolExecutor(RUNS_PER_WORKER) as pool:
        rngs = [random.Random(f"{seed} {number}") for number in range(RUNS_PER_WORKER)]
        list(pool.map(keep_running, rngs))


def succeeds(call):
    try:
        call()
    except Exception:
        return False
    return True


class Trial:
    def __init__(self, stack, backend, seed, lease):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.rng, self.lease, self.notes = random.Random(seed), lease, folder / "notes"
        self.notes.touch()
        self.url = self.worker_url = str(folder / "threads.db")
        self.faults = [self.kill, self.freeze]
        if backend in SERVERS:
            self.server = stack.enter_context(SERVERS[backend]())
            self.url = self.server.url()
            self.proxy = stack.enter_context(Proxy(self.url))
            self.worker_url = self.proxy.url
            self.faults += [self.drop_connections, self.restart_server]
        self.frozen = {}
        self.workers = [self.spawn() for _ in range(WORKERS)]
        stack.callback(self.kill_all)

    def spawn(self):
        given = json.dumps([self.worker_url, str(self.notes), self.rng.random(), self.lease])
        command = [sys.executable, "-m", "benchmarks.faults", "worker", given]
        return subprocess.Popen(command, cwd=CHECKOUT)

    def kill_all(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def wait_for(self, condition):
        """Meanwhile, wake the frozen workers whose time is up."""

        def check():
            for worker in [w for w, end in self.frozen.items() if end < time.monotonic()]:
                worker.send_signal(signal.SIGCONT)
                del self.frozen[worker]
            return condition()

        until(check, 120)

    def wait_for_progress(self):
        goal = self.notes.stat().st_size + self.rng.randint(600, 1600)
        self.wait_for(lambda: self.notes.stat().st_size > goal)

    def victim(self):
        return self.rng.choice([worker for worker in self.workers if worker not in self.frozen])

    def kill(self):
        worker = self.victim()
        assert worker.poll() is None, "a worker has died by itself"
        worker.kill()
        worker.wait()
        self.workers[self.workers.index(worker)] = self.spawn()

    def freeze(self):
        self.wait_for(lambda: len(self.frozen) < WORKERS // 2)
        worker = self.victim()
        worker.send_signal(signal.SIGSTOP)
        self.frozen[worker] = time.monotonic() + self.lease * 1.2 + 0.5

    def drop_connections(self):
        """Lose the replies to the next few requests, and then cut every connection."""
        goal = self.proxy.lost + 3
        self.proxy.lose = lambda request: "reply" if self.proxy.lost < goal else None
        self.wait_for(lambda: self.proxy.lost >= goal)
        self.proxy.drop_all()

    def restart_server(self):
        self.rng.choice([self.server.kill, self.server.stop])()
        self.server.start()


def verify(url, facts):
    result = Counter(lost=0, twice=0, stuck=0)
    with open_saver(url) as saver:
        app = graph(saver)
        for thread in THREADS:
            given = {"thread": thread, "left": 1, "tokens": [token()]}
            try:
                # Every owner is dead by now, so not even a lease may stand in the way.
                tokens = app.invoke(given, thread)["tokens"]
            except ConcurrencyError:
                result["stuck"] += 1
                continue
            acknowledged = {tuple(fact[2:]) for fact in facts if fact[:2] == ["token", thread]}
            records = [one.record for _, one in saver.records(thread)]
            steps = [record.step for record in records if hasattr(record, "step")]
            result["acknowledged"] += len(acknowledged)
            result["lost"] += len(acknowledged - set(enumerate(tokens)))
            result["twice"] += len(tokens) - len(set(tokens)) + len(steps) - len(set(steps))
    return dict(result)


def run(backend, faults, seed, lease=LEASE_SECONDS):
    began = time.monotonic()
    with ExitStack() as stack:
        trial = Trial(stack, backend, seed, lease)
        plan = list(itertools.islice(itertools.cycle(trial.faults), faults))
        trial.rng.shuffle(plan)
        for fault in plan:
            trial.wait_for_progress()
            fault()
        trial.wait_for(lambda: not trial.frozen)
        trial.wait_for_progress()
        trial.kill_all()
        facts = [json.loads(line) for line in trial.notes.read_text().splitlines()]
        return verify(trial.url, facts) | {
            "faults": dict(Counter(fault.__name__ for fault in plan)),
            "stale writes refused": facts.count(["fenced"]),
            "errors": dict(Counter(fact[1] for fact in facts if fact[0] == "error")),
            "seconds": round(time.monotonic() - began),
        }


def main():
    if sys.argv[1:2] == ["worker"]:
        return work(*json.loads(sys.argv[2]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["sqlite", *SERVERS])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    result = run(**vars(parser.parse_args()))
    print(json.dumps(result))
    return int(any(result[kind] for kind in ("lost", "twice", "stuck", "errors")))


if __name__ == "__main__":
    sys.exit(main())
