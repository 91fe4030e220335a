"""Real `stepwell serve` and `stepwell worker` processes on loopback."""

import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client

GRAPHS = Path(__file__).with_name("graphs.py")
NAMES = ["steps", "asks", "asks_twice", "colours", "fails", "chat", "nested", "vault"]
VENDOR_KEY = "sk-not-for-clients"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def specs(*names):
    return [f"{GRAPHS}:{name}" for name in names or NAMES]


class Process:
    def __init__(self, folder, *arguments, env=None):
        self.log = Path(folder) / f"{uuid.uuid4().hex}.log"
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "stepwell.cli", *map(str, arguments)],
                cwd=folder,
                env={**os.environ, "VENDOR_API_KEY": VENDOR_KEY, **(env or {})},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.greeting = ""

    def ready(self):
        self.greeting = self.greeting or self.process.stdout.readline()
        assert self.greeting, self.log.read_text()
        return self

    @property
    def url(self):
        return self.ready().greeting.split()[-1]

    def client(self, key=None):
        return get_sync_client(url=self.url, api_key=key)

    def http(self, key=None):
        return httpx.Client(
            base_url=self.url, headers={"x-api-key": key} if key else {}, timeout=60
        )

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


class Processes:
    """Starts processes in a folder, and kills them all at the end of a `with` block."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *arguments, env=None):
        self.started.append(Process(self.folder, *arguments, env=env))
        return self.started[-1]

    def serve(self, *arguments, env=None):
        return self.start("serve", "--port", 0, *arguments, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for one in self.started:
            one.kill()


class Gate:
    """Keeps the node `held` from ending until it is opened."""

    def __init__(self, folder):
        self.path = Path(folder) / uuid.uuid4().hex
        self.input = {"gate": str(self.path)}

    def _lines(self):
        calls = self.path.with_suffix(".calls")
        return [line.split() for line in calls.read_text().splitlines()] if calls.exists() else []

    @property
    def calls(self):
        return [name for name, _ in self._lines()]

    def reached(self, times=1):
        """Wait for `held` to begin, and return the id of its process."""
        until(lambda: self.calls.count("held") >= times)
        return int(self._lines()[-1][1])

    def open(self):
        self.path.touch()
