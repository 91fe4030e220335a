"""Checks that memory stays flat while one process makes 100,000 runs."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.report import markdown
from benchmarks.sample import Run
from benchmarks.workloads.shapes import counter, thread

RUNS = 100_000
READINGS = 10
# Over the last half of the runs, this is 40 bytes a run.
SLACK_MB = 2


def without_saver(run):
    app = counter(run, 3).compile()
    return lambda name: app.invoke({"n": 0})["n"]


def streamed_async(run):
    async def last_value():
        return [chunk async for chunk in app.astream({"n": 0}, stream_mode="values")][-1]["n"]

    app, loop = counter(run, 3, is_async=True).compile(), run.enter_context(asyncio.Runner())
    return lambda name: loop.run(last_value())


def deleted_from_memory(run):
    def call(name):
        result = app.invoke({"n": 2}, thread(name))
        saver.delete_thread(name)
        return result["n"]

    saver = run.saver()
    app = counter(run, 3).compile(saver)
    return call


def kept_in_sqlite(run):
    app = counter(run, 3).compile(run.saver("sqlite"))
    return lambda name: app.invoke({"n": 2}, thread(name), durability="exit")["n"]


CASES = {
    "A new thread each, on SQLite": kept_in_sqlite,
    "A new thread each, in memory, then deleted": deleted_from_memory,
    "Streamed, async": streamed_async,
    "No saver": without_saver,
}


def measure(case, runs=RUNS):
    """Resident memory in MB, after each tenth of the runs."""
    readings = []
    with Run("stepwell", {}) as run:
        call = CASES[case](run)
        for number in range(1, runs + 1):
            assert call(f"thread-{number}") == 3
            if number % (runs // READINGS) == 0:
                readings.append(psutil.Process().memory_info().rss / 2**20)
    return readings


def measure_all():
    # Nothing is timed, so the cases may share the machine.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=spawn, max_tasks_per_child=1) as pool:
        return dict(zip(CASES, pool.map(measure, CASES), strict=True))


def is_flat(readings):
    return readings[-1] - readings[READINGS // 2 - 1] < SLACK_MB


def table(memory):
    shown = (1, READINGS // 2, READINGS)
    head = ["Resident MB after", *(f"{RUNS * n // READINGS:,} runs" for n in shown), "Flat"]
    lines = [
        [case, *(f"{mb[n - 1]:.1f}" for n in shown), "yes" if is_flat(mb) else "**no**"]
        for case, mb in memory.items()
    ]
    return markdown(head, lines)
