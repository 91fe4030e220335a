"""The tutorial, typed into one shell from top to bottom."""

import os
import re
import signal
import subprocess
import sysconfig

import pytest
from playwright.sync_api import expect

from tests.inspector.support import chromium
from tests.services import CHECKOUT, MissingProgramError

PAGE = (CHECKOUT / "docs/tutorial.md").read_text("utf-8")
# Set this to try another installation's commands.
SCRIPTS = os.environ.get("TUTORIAL_SCRIPTS") or sysconfig.get_path("scripts")


class Shell:
    """Goes on after exit status 3, as the tutorial's reader does, and stops at any other."""

    def __init__(self, process):
        self.process = process
        self.type("set -o pipefail; trap '[ $? = 3 ] || exit' ERR")

    def type(self, commands):
        print(commands, "echo =done=", sep="\n", file=self.process.stdin, flush=True)
        return self.read("=done=")

    def read(self, until):
        said = ""
        while until not in said:
            line = self.process.stdout.readline()
            assert line, said
            said += line
        return said


def answer_in_the_inspector(shell):
    print("stepwell serve --port 0 & echo pid $!", file=shell.process.stdin, flush=True)
    said = shell.read("/inspector/")
    try:
        with chromium() as browser:
            page = browser.new_page(locale="en-US")
            page.set_default_timeout(30_000)
            page.goto(re.search(r"http://\S+/inspector/", said)[0])
            page.get_by_role("link", name="Inbox").click()
            page.get_by_role("radio", name="Yes").check()
            page.get_by_role("button", name="Send answer").click()
            page.get_by_text("Your answer was sent.").wait_for()
            page.get_by_role("link", name="Threads").first.click()
            page.locator("a.whole-row", has_text="order-3").click()
            expect(page.locator(".thread-head")).to_contain_text("Completed", timeout=30_000)
    except MissingProgramError as error:
        pytest.skip(f"the tutorial was left out: {error}")
    finally:
        os.kill(int(re.search(r"pid (\d+)", said)[1]), signal.SIGTERM)
        shell.type("wait")


def test_the_tutorial_does_what_it_says(tmp_path, postgres_url):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STEPWELL_")}
    with subprocess.Popen(
        ["bash"],
        cwd=tmp_path,
        env=environment | {"PATH": SCRIPTS + os.pathsep + os.environ["PATH"]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as process:
        shell, said = Shell(process), ""
        for kind, block in re.findall(r"^```(sh|text|py)\n(.*?)^```", PAGE, re.M | re.S):
            if kind == "text":
                lines = (
                    re.escape(line).replace(r"\." * 8, r"\w{8}") for line in block.splitlines()
                )
                assert re.search(".*".join(lines), said, re.S), said
            elif kind == "py":
                assert "Refund 500 to Lena?" in shell.type(f"python - <<'EOF'\n{block}EOF")
            elif block == "stepwell serve\n":
                answer_in_the_inspector(shell)
            else:
                said = shell.type(block.replace("postgresql://localhost/refunds", postgres_url))
