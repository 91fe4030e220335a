"""Times the same programs on Stepwell and on its peers, each sample in a fresh process.

A name selects a group, or the workloads that begin with it; `flat` is the check of memory over
100,000 runs. To time another copy of Stepwell, put its `src` in PYTHONPATH. The exit status is 1
if a program failed, Stepwell timed out or grew faster than a job needs, or memory was not flat.
"""

import argparse
import importlib.util
import json
import sys
import time
from pathlib import Path

from benchmarks import flat, page, report, runner
from benchmarks.rows import rows_of
from benchmarks.sample import FLOORS, SIZES
from benchmarks.workloads import every_workload

RESULTS = Path(__file__).with_name("results.json")


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*")
    add("--size", choices=SIZES, action="append", help="repeatable; by default all three")
    add("--only", action="append", metavar="PACKAGE", help="such as stepwell; repeatable")
    add("--repeat", type=int, default=1, help="samples, of which the median is shown")
    add("--timeout", type=float, default=120, help="seconds for one sample")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    add("--profile", action="store_true", help="print a profile of each timed part")
    add("--json", type=Path, default=RESULTS, help="where the raw samples go")
    add("--amend", action="store_true", help="keep that file's samples of all that is not run now")
    add("--publish", action="store_true", help="write the figures into docs/performance.md")
    add("--list", action="store_true", help="name the workloads, and run none")
    options = parser.parse_args()
    loads = every_workload()
    for name in options.names:
        if name != "flat" and not any(selects(name, load) for load in loads):
            parser.error(f"no workload or group is called {name}; --list names them")
    is_partial = options.names or options.size or options.only or options.profile
    if options.publish and is_partial and not options.amend:
        parser.error("--publish needs the whole suite, or --amend to add to an earlier whole run")
    if options.amend and not options.json.exists():
        parser.error(f"there is no {options.json} to amend; run once without --amend")
    names = options.names or [""]
    options.loads = [load for load in loads if any(selects(name, load) for name in names)]
    options.flat = "flat" in names or not is_partial
    return options


def selects(name, load):
    return name == load.group or load.name.startswith(name)


def contenders(load, size, options):
    only = options.only or (["stepwell"] if options.profile else None)
    floors = ["floor"] if load.name in FLOORS and size == "usual" else []
    for contender in (*load.peers, "stepwell", *floors):
        package = contender.partition("+")[0]
        if only and package not in only:
            continue
        if package == "floor" or importlib.util.find_spec(package):
            yield contender
        else:
            print(f"{package} is not installed; `make bench` installs it", file=sys.stderr)


def take_samples(load, options, servers):
    began = time.monotonic()
    for size in options.size or (["usual"] if options.profile else SIZES):
        # They take turns, so that a slow spell of the machine falls on all alike.
        for contender in list(contenders(load, size, options)) * options.repeat:
            n = load.size(size)
            result = runner.sample(load, n, contender, servers, options.timeout, options.profile)
            yield {"workload": load.name, "size": size, "contender": contender, **result}
    print(f"{load.name}: {time.monotonic() - began:.1f} s", file=sys.stderr)


def measure(options):
    print(f"Timing {Path(importlib.util.find_spec('stepwell').origin).parent}", file=sys.stderr)
    with runner.start_servers({name for load in options.loads for name in load.needs}) as servers:
        loads = [load for load in options.loads if servers.keys() >= set(load.needs)]
        samples = [one for load in loads for one in take_samples(load, options, servers)]
    memory = flat.measure_all() if options.flat else {}
    if options.amend:
        earlier = json.loads(options.json.read_text())
        anew = {(one["workload"], one["size"], one["contender"]) for one in samples}
        samples += [
            one
            for one in earlier["samples"]
            if (one["workload"], one["size"], one["contender"]) not in anew
        ]
        memory = memory or earlier["flat"]
    options.json.write_text(json.dumps({"samples": samples, "flat": memory}, indent=1))
    return samples, memory


def main():
    options = parse()
    if options.list:
        for load in options.loads:
            print(f"{load.group:10}{load.name:22}{load.program.__doc__}")
        return 0
    measured_on = page.machine() if options.publish else None
    samples, memory = measure(options)
    rows = rows_of(samples, options.clock)
    print(report.summary(rows, samples))
    if memory:
        print(f"\n{flat.table(memory)}")
    if options.publish:
        page.publish(rows, samples, memory, measured_on)
    failed = any(
        "error" in one and (one["contender"] == "stepwell" or not one.get("timed_out"))
        for one in samples
    )
    grew = any(row.outgrows_job() for row in rows)
    return int(failed or grew or not all(map(flat.is_flat, memory.values())))


if __name__ == "__main__":
    sys.exit(main())
