"""Writes the figures into docs/performance.md, between its markers, and draws the plot."""

import os
import platform
import re
import sqlite3
import subprocess
import textwrap
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import flat, report
from benchmarks.sample import SIZES
from tests.services import CHECKOUT, find_program

PAGE = CHECKOUT / "docs/performance.md"
PLOT = CHECKOUT / "docs/images/performance.svg"
PACKAGES = {
    "LangGraph": "langgraph",
    "langchain-core": "langchain-core",
    "Burr": "apache-burr",
    "pydantic-graph": "pydantic-graph",
    "DBOS": "dbos",
}


def publish(rows, samples, memory, measured_on):
    PAGE.write_text(
        filled(PAGE.read_text(), sections(rows, samples, memory) | {"machine": measured_on})
    )
    plot(rows, PLOT)


def sections(rows, samples, memory):
    groups = []
    for name, members in report.by_group(rows).items():
        programs = {row.load.name: row.load.program.__doc__ for row in members}
        legend = "\n".join(f"- `{program}`: {about}" for program, about in programs.items())
        groups += [f"### {name.title()}", report.table(members), legend]
    if unfinished := report.failures(samples):
        groups += ["### Samples that did not finish", unfinished]
    return {
        "means": report.means(rows),
        "plot": f"![LangGraph's time over Stepwell's, row by row](images/{PLOT.name})",
        "peers": report.other_peers(rows),
        "shortfalls": report.shortfalls(rows),
        "floors": report.floors(rows),
        "flat": flat.table(memory),
        "rows": "\n\n".join(groups),
    }


def filled(page, sections):
    for name, text in sections.items():
        before, start, rest = page.partition(f"<!-- bench: {name} -->")
        _, end, after = rest.partition("<!-- bench: end -->")
        if not end:
            raise ValueError(f"{PAGE} has lost the markers of its section {name!r}.")
        page = f"{before}{start}\n\n{text}\n\n{end}{after}"
    return page


def machine():
    def release(program):
        said = subprocess.check_output([find_program(program), "--version"], text=True)
        return re.search(r"\d+\.\d+", said)[0]

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    software = {
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        "PostgreSQL": release("postgres"),
        "Redis": release("redis-server"),
    } | {title: version(package) for title, package in PACKAGES.items()}
    return textwrap.fill(
        f"Measured on {len(os.sched_getaffinity(0))} cores "
        f"({model[1] if model else platform.machine()}) and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB under {platform.system()}, with "
        + ", ".join(f"{title} {number}" for title, number in software.items())
        + f". Other programs were using {psutil.cpu_percent(2):.0f}% of the cores at the start.",
        100,
        break_on_hyphens=False,
    )


def plot(rows, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    rows = sorted((row for row in rows if row.ratio("usual")), key=lambda row: row.ratio("usual"))
    figure = Figure(figsize=(8, 1 + len(rows) * 0.155), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    ratios = {size: [row.ratio(size) or float("nan") for row in rows] for size in SIZES}
    colours = ["#4c86b5" if ratio >= 1 else "#d1603d" for ratio in ratios["usual"]]
    axes.barh(places, [ratio - 1 for ratio in ratios["usual"]], 0.7, 1, color=colours)
    axes.scatter(ratios["small"], places, 14, "white", edgecolors="#222", label="a tenth the size")
    axes.scatter(ratios["large"], places, 14, "#222", label="ten times the size")
    axes.axvline(1, color="#222", linewidth=0.8)
    axes.set(xscale="log", ylim=(-1, len(rows)), axisbelow=True)
    axes.set_title("LangGraph's time over Stepwell's; bars are the usual size", fontsize=10)
    axes.set_yticks(places, [row.name for row in rows], fontsize=8)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(top=True, labeltop=True)
    axes.grid(color="#e4e4e4")
    axes.legend(loc="lower right", fontsize=8)
    path.parent.mkdir(exist_ok=True)
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "stepwell"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
