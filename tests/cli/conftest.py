import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from stepwell.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def stepwell(tmp_path, monkeypatch, capsys):
    """Runs the command line in an empty folder. Each call imports the folder's modules anew."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_DB", raising=False)
    monkeypatch.delenv("STEPWELL_ENCRYPTION_KEY", raising=False)
    monkeypatch.setenv("STEPWELL_ACTOR", "ann")

    def run(*args):
        with (
            patch.dict(os.environ),
            patch.object(sys, "path", [*sys.path]),
            pytest.raises(SystemExit) as stop,
        ):
            main([str(arg) for arg in args])
        for name in "shop", "workflow":
            sys.modules.pop(name, None)
        return Done(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shop(stepwell):
    """The same, in a project of the graphs in shop.py."""
    shutil.copy(Path(__file__).with_name("shop.py"), "shop.py")
    names = "orders", "votes", "chat", "doubler", "nested"
    graphs = {name: f"./shop.py:{name}" for name in names}
    Path("langgraph.json").write_text(json.dumps({"graphs": graphs}))
    return stepwell
