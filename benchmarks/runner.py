"""Starts the servers, and a fresh process for each sample."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.services import MissingProgramError, PgBouncer, Postgres, Redis

CHECKOUT = Path(__file__).resolve().parent.parent
CHILD = "import json, sys; from benchmarks.sample import main; main(**json.loads(sys.argv[1]))"
# Whatever the caller's environment says, no sample reports to a tracing service.
OFFLINE = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@contextmanager
def start_servers(needed):
    """Give the URL of each server that is needed and installed."""
    with ExitStack() as stack:
        started = {}
        for name, make in {
            "postgres": Postgres,
            "pgbouncer": lambda: PgBouncer(started["postgres"]),
            "redis": Redis,
        }.items():
            if name in needed and (name != "pgbouncer" or "postgres" in started):
                try:
                    started[name] = stack.enter_context(make())
                except MissingProgramError as error:
                    print(f"Leaving out the rows on {name}: {error}", file=sys.stderr)
        yield {name: server.url() for name, server in started.items()}


def sample(load, n, contender, servers, timeout, profile=False):
    """Return a sample's figures and peak memory, or its `error`."""
    task = {"group": load.group, "name": load.name, "n": n, "contender": contender}
    task |= {"servers": servers, "profile": profile}
    with subprocess.Popen(
        [sys.executable, "-c", CHILD, json.dumps(task)],
        cwd=CHECKOUT,
        env=os.environ | OFFLINE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            printed, errors = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            return {"error": f"over {timeout:g} s", "timed_out": True}
        finally:
            if child.returncode is None:
                # The whole group, since a workload may have started a server.
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        print(errors, file=sys.stderr)
        return {"error": (errors.strip() or f"exit {child.returncode}").splitlines()[-1]}
    profiles, _, result = printed.rstrip().rpartition("\n")
    if profile:
        print(profiles)
    return json.loads(result)
