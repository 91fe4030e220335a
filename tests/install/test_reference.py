"""The pages that are made from the code, or that repeat it, are up to date."""

import pkgutil
import re
import runpy

import pytest

from tests.services import CHECKOUT

DOCS = CHECKOUT / "docs"
LIMITS = {
    "journal.records:MAX_RECORD_BYTES": "Bytes stored by one step",
    "journal.codec:MAX_DEPTH": "Levels of nesting in a value",
    "engine.settings:DEFAULT_RECURSION_LIMIT": "Steps in one call",
    "checkpoint.address:_MAX_THREAD_ID": "Characters in a thread id",
    "checkpoint.backend:MAX_LABEL": "Characters in a metadata value that can be searched for",
    "checkpoint.backend:LEASE_SECONDS": "Seconds until another machine may take over a thread",
    "connections.retry:PATIENCE_SECONDS": "Seconds of waiting for a store that is down or locked",
    "rules.ruleset:LARGEST": "Bytes in a rules file",
    "rules.expressions:LONGEST": "Characters in a rule's condition",
    "graph.drawing.images:_MOST_PIXELS": "Pixels in a PNG picture",
    "server:Limits.body_bytes": "Bytes in a request",
    "server:Limits.nesting": "Levels of nesting in a request",
    "server:Limits.queued": "Unfinished runs",
    "server:Limits.queued_per_thread": "Unfinished runs on one thread",
    "server:Limits.running": "Runs executed at once by `serve`",
    "server:Limits.crashes": "Deaths of a worker at one step",
    "server:Limits.keep_seconds": "Seconds for which a finished run's events are kept",
}


def test_the_reference_and_llms_txt_are_current():
    for path, make in runpy.run_path(str(DOCS / "reference.py"))["FILES"].items():
        assert path.read_text("utf-8") == make(), f"{path.name} is out of date. Run: make reference"


def test_the_index_has_every_page():
    linked = set(re.findall(r"\]\((\S+)\)", (DOCS / "README.md").read_text("utf-8")))
    assert {page.name for page in DOCS.glob("*.md")} - linked == {"README.md"}


@pytest.mark.parametrize("name", LIMITS)
def test_a_stated_limit_is_that_of_the_code(name):
    value = pkgutil.resolve_name(f"stepwell.{name}")
    assert f"| {LIMITS[name]} | {value:,.0f} |" in (DOCS / "limits.md").read_text("utf-8")
