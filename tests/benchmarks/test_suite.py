"""The benchmark suite's programs are right, and its sums too. Nothing here is timed."""

import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from benchmarks import flat, page, report
from benchmarks.rows import rows_of
from benchmarks.sample import FLOORS, TINY, one_round
from benchmarks.workloads import every_workload
from tests.services import CHECKOUT


@pytest.fixture(scope="module")
def elsewhere():
    """Another process, since a workload sets OpenTelemetry's provider for good."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(every_workload).result()
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize("load", every_workload(), ids=lambda load: load.name)
def test_a_workload_passes_its_own_checks(load, elsewhere, request):
    servers = {name: request.getfixturevalue(f"{name}_server").url() for name in load.needs}
    figures, _ = elsewhere(one_round, load, TINY, "stepwell", servers)
    assert figures and all(figure["count"] > 0 for figure in figures.values())
    if load.name in FLOORS:
        floor, _ = elsewhere(one_round, load, TINY, "floor", servers)
        assert floor and floor.keys() <= figures.keys()


@pytest.mark.parametrize("case", flat.CASES)
def test_a_memory_case_runs(case):
    assert len(flat.measure(case, runs=flat.READINGS)) == flat.READINGS


def test_the_command_amends_its_samples(tmp_path):
    def bench(*arguments):
        options = ["--only", "stepwell", "--size", "small", "--json", tmp_path / "samples.json"]
        command = [sys.executable, "-m", "benchmarks", *arguments, *options]
        return subprocess.check_output(command, cwd=CHECKOUT, text=True)

    bench("loop_plain")
    printed = bench("loop_memory", "--amend")
    assert "`loop_plain` | 30 steps" in printed and "`loop_memory` | 20 steps" in printed
    assert len(json.loads((tmp_path / "samples.json").read_text())["samples"]) == 2


def sample(workload, size, contender, count, seconds):
    figure = {"unit": "step", "count": count, "wall": seconds, "cpu": seconds}
    about = {"workload": workload, "size": size, "contender": contender}
    return {**about, "figures": {"": figure}, "peak_mb": 50}


SAMPLES = [
    sample("tool_agent", "usual", "langgraph", 100, 16),
    sample("tool_agent", "usual", "langgraph+delta", 100, 8),
    *(sample("tool_agent", "usual", "stepwell", 100, seconds) for seconds in (0.5, 1, 9)),
    sample("tool_agent", "large", "stepwell", 1000, 100),
    sample("loop_plain", "usual", "langgraph", 300, 1),
    sample("loop_plain", "usual", "stepwell", 300, 2),
    sample("loop_plain", "large", "stepwell", 3000, 25),
]


def test_a_ratio_is_of_the_peers_best_to_our_median():
    rows = rows_of(SAMPLES)
    assert [row.ratio("usual") for row in rows] == pytest.approx([0.5, 8])
    assert report.mean_ratio(rows, "usual") == pytest.approx(2)


def test_growth_is_judged_by_the_job():
    assert [row.outgrows_job() for row in rows_of(SAMPLES)] == [False, True]
    assert flat.is_flat([20] + [30] * 9) and not flat.is_flat(list(range(30, 40)))


def test_publishing_names_the_losses_and_keeps_the_prose():
    sections = page.sections(rows_of(SAMPLES), SAMPLES, {"No saver": [30] * 10})
    before = page.PAGE.read_text()
    after = page.filled(before, sections)
    assert "**A peer is faster:** `loop_plain`." in after
    assert "**Time grows faster than the job:** `tool_agent`." in after
    blank = dict.fromkeys(sections, "")
    assert page.filled(after, blank) == page.filled(before, blank)
