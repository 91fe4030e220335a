"""A user's own graph passes mypy and pyright, both strict, and their mistakes do not."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.cli import starter

PROGRAM = Path(__file__).with_name("typed_program.py")
CHECKERS = {
    "mypy": ["mypy", "--strict", "--cache-dir", str(PROGRAM.parents[2] / ".mypy_cache/user"), "."],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_only_the_wrong_lines_are_refused(checker, tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    shutil.copy(Path(starter.__path__[0], "workflow.py"), tmp_path)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "strict"}))
    # Otherwise pyright's launcher asks the network for a newer release.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *CHECKERS[checker]]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    refused = set(re.findall(r"(\w+\.py):(\d+)[:\d -]+error", done.stdout))
    lines = enumerate(PROGRAM.read_text("utf-8").splitlines(), 1)
    wrong = {(PROGRAM.name, str(number)) for number, line in lines if line.endswith("# wrong")}
    assert refused == wrong, done.stdout + done.stderr


def test_the_program_runs():
    subprocess.run([sys.executable, PROGRAM], check=True)
