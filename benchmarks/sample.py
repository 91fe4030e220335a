"""What a workload is, and how one sample of it is taken inside its own process."""

import cProfile
import gc
import importlib
import itertools
import json
import os
import pstats
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

SIZES = {"small": 0.1, "usual": 1, "large": 10}
TINY = 3
# One round of a millisecond is mostly noise. So rounds go on for the shorter time, and for the
# longer one while there are fewer than three.
SHORTER, LONGER = 0.15, 0.8
WORKLOADS = {}
# By the name of a workload: its unavoidable part, as a program that uses no runtime at all.
FLOORS = {}


@dataclass(frozen=True)
class Workload:
    """`program(run, n)` times its parts with `run.timing`, and asserts that its result is right."""

    program: Callable
    usual: int
    of: str
    peers: tuple[str, ...] = ("langgraph",)
    needs: tuple[str, ...] = ()
    # Processor time misses a wait for the disk or for another process.
    waits: bool = False
    # It times whole processes, or cannot run twice in one: no warm-up, and a single round.
    once: bool = False
    # The job's own time grows with this power of the size.
    power: int = 1

    @property
    def name(self):
        return self.program.__name__

    @property
    def group(self):
        return self.program.__module__.rpartition(".")[2]

    def size(self, name):
        return max(round(self.usual * SIZES[name]), 1)


def workload(usual, of, **options):
    def register(program):
        WORKLOADS[program.__name__] = Workload(program, usual, of, **options)
        return program

    return register


def floor(program):
    FLOORS[program.__name__] = program
    return program


def peak_mb(pid="self"):
    # getrusage would count the memory of the process that started this one.
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Run(ExitStack):
    """One round of a workload: its library, scratch folder, servers and figures."""

    def __init__(self, contender, servers, profiles=None):
        super().__init__()
        self.contender = contender
        self.package = contender.partition("+")[0]
        self.servers = servers
        self.profiles = profiles
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.figures = {}
        # Set when the work is done by another process than this one.
        self.peak = None
        self.numbers = itertools.count()

    def use(self, module):
        return importlib.import_module(f"{self.package}.{module}")

    @contextmanager
    def timing(self, count, unit, part="", power=None):
        """Time a block that does `count` of `unit`. `power` overrides the workload's."""
        with ExitStack() as stack:
            if self.profiles is not None:
                stack.enter_context(self.profiles.setdefault(part, cProfile.Profile()))
            wall, cpu = time.perf_counter(), time.process_time()
            yield
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        self.figures[part] = {"unit": unit, "count": count, "wall": wall, "cpu": cpu}
        if power is not None:
            self.figures[part]["power"] = power

    def time_async(self, coroutine, *figure):
        import asyncio

        # Not `Runner.run`, which on Python 3.11 ends by making the repr of the result.
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            with self.timing(*figure):
                return loop.run_until_complete(coroutine)

    def python(self, *arguments):
        """Run another interpreter to its end, and return what it printed."""
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, printed
        self.peak = usage.ru_maxrss / 1024
        return printed

    def database(self, kind):
        """Where an empty database of this kind is."""
        if kind == "sqlite":
            path = str(self.folder / f"{next(self.numbers)}.db")
            if self.package != "stepwell":
                import sqlite3

                # Some peers default to a rollback journal, which syncs several times for the same
                # promise. The mode stays with the file.
                with closing(sqlite3.connect(path)) as connection:
                    connection.execute("PRAGMA journal_mode = WAL")
            return path
        if kind == "redis":
            import redis

            with redis.Redis.from_url(self.servers[kind]) as client:
                client.flushall()
            return self.servers[kind]
        import psycopg

        # Making a schema takes a hundredth of the time of making a database.
        name = f"bench_{uuid.uuid4().hex}"
        admin = self.enter_context(psycopg.connect(self.servers["postgres"], autocommit=True))
        if kind == "pgbouncer":
            # It passes on no search path.
            admin.execute(f"CREATE DATABASE {name}")
            return f"{self.servers[kind].rpartition('/')[0]}/{name}"
        admin.execute(f"CREATE SCHEMA {name}")
        self.callback(admin.execute, f"DROP SCHEMA {name} CASCADE")
        return f"{self.servers[kind]}?options=-csearch_path%3D{name}"

    def saver(self, kind="memory", url=None):
        if kind == "memory":
            return self.use("checkpoint.memory").InMemorySaver()
        url = url or self.database(kind)
        kind = "postgres" if kind == "pgbouncer" else kind
        cls = getattr(self.use(f"checkpoint.{kind}"), f"{kind.title()}Saver")
        saver = self.enter_context(cls.from_conn_string(url))
        saver.setup()
        return saver


def one_round(load, n, contender, servers, profiles=None):
    with Run(contender, servers, profiles) as run:
        (FLOORS[load.name] if contender == "floor" else load.program)(run, n)
        return run.figures, run.peak or peak_mb()


def take(load, n, contender, servers, profiles=None):
    if not load.once:
        one_round(load, TINY, contender, servers)
        # Or else one unlucky round would pay for scanning all that was imported.
        gc.collect()
        gc.freeze()
    began = time.perf_counter()
    figures, peak = one_round(load, n, contender, servers, profiles)
    rounds = [figures]
    while not load.once and time.perf_counter() - began < (LONGER if len(rounds) < 3 else SHORTER):
        rounds.append(one_round(load, n, contender, servers, profiles)[0])
    for part, figure in figures.items():
        for clock in ("wall", "cpu"):
            figure[clock] = statistics.median(one[part][clock] for one in rounds)
    return {"figures": figures, "peak_mb": peak}


def main(group, name, n, contender, servers, profile):
    for module in (group, "floors") if contender == "floor" else (group,):
        importlib.import_module(f"benchmarks.workloads.{module}")
    profiles = {} if profile else None
    result = take(WORKLOADS[name], n, contender, servers, profiles)
    for part, taken in (profiles or {}).items():
        print(f"=== {name} {part} at {n} on {contender}")
        stats = pstats.Stats(taken)
        stats.sort_stats("tottime").print_stats(20).sort_stats("cumulative").print_stats(35)
    print(json.dumps(result))
