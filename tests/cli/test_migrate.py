import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.cli import main


@pytest.fixture
def migrate(tmp_path, monkeypatch, capsys):
    """Write `files` into an empty folder and run the command there."""
    monkeypatch.chdir(tmp_path)

    def run(files, *args):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(SystemExit) as stop:
            main(["migrate", *(args or [".", "--write"])])
        output = capsys.readouterr()
        return stop.value.code, output.out + output.err

    return run


IMPORT = "from langgraph.types import Command\n"
MIGRATED = "from stepwell.types import Command\n"

REWRITES = {
    "aliased module": ("import langgraph.types as t\nt.Send", "import stepwell.types as t\nt.Send"),
    "module from package": ("from langgraph import types", "from stepwell import types"),
    "among other modules": (
        "import os, langgraph.types as t, langgraph_sdk",
        "import os, stepwell.types as t, langgraph_sdk",
    ),
    "dotted uses": (
        "import langgraph.types\n名 = '名'; x = langgraph.types.Command.PARENT, a.langgraph.types",
        "import stepwell.types\n名 = '名'; x = stepwell.types.Command.PARENT, a.langgraph.types",
    ),
    "dotted use in an f-string": (
        "import langgraph.constants\nf'langgraph {langgraph.constants.END}'",
        "import stepwell.constants\nf'langgraph {stepwell.constants.END}'",
    ),
    "module used but never imported": (
        "import langgraph.types\nlanggraph.errors.GraphRecursionError",
        "import stepwell.types, stepwell.errors\nstepwell.errors.GraphRecursionError",
    ),
    "layout kept": (
        "def f():\n\tfrom  langgraph.types  import (  # langgraph\n\t\tSend as S,\n\t)",
        "def f():\n\tfrom  stepwell.types  import (  # langgraph\n\t\tSend as S,\n\t)",
    ),
    "backslash": (
        "from \\\n langgraph.types import Send, \\\n Command",
        "from \\\n stepwell.types import Send, \\\n Command",
    ),
    "former home": (
        "from langgraph.constants import END, Send",
        "from stepwell.constants import END\nfrom stepwell.types import Send",
    ),
    "defining file": (
        "from langgraph.managed.is_last_step import RemainingSteps",
        "from stepwell.managed import RemainingSteps",
    ),
}


@pytest.mark.parametrize(("before", "after"), REWRITES.values(), ids=REWRITES)
def test_rewrites(migrate, before, after):
    assert migrate({"app.py": before})[0] == 0
    assert Path("app.py").read_text("utf-8") == after
    assert "0 rewritten" in migrate({})[1]


PARTIAL = {
    "one line": (
        "if x:\n    from langgraph.errors import NodeInterrupt as N, NodeError  # why\n",
        "if x:\n    from langgraph.errors import NodeInterrupt as N\n"
        "    from stepwell.errors import NodeError  # why\n",
    ),
    "after a colon": (
        "if x: from langgraph.errors import NodeError, NodeInterrupt\n",
        "if x: from stepwell.errors import NodeError; from langgraph.errors import NodeInterrupt\n",
    ),
    "comments and CRLF": (
        "from langgraph.errors import (  # noqa\r\n    NodeError,  # new\r\n    # more\r\n"
        "    NodeInterrupt  # old\r\n)\r\n",
        "from stepwell.errors import (  # noqa\r\n    NodeError,  # new\r\n    # more\r\n)\r\n"
        "from langgraph.errors import (  # noqa\r\n    NodeInterrupt,  # old\r\n)\r\n",
    ),
    "dotted": (
        "import langgraph.errors\nlanggraph.errors.NodeError, langgraph.errors.NodeInterrupt\n",
        "import langgraph.errors, stepwell.errors\n"
        "stepwell.errors.NodeError, langgraph.errors.NodeInterrupt\n",
    ),
}


@pytest.mark.parametrize(("before", "after"), PARTIAL.values(), ids=PARTIAL)
def test_what_is_not_offered_stays_with_langgraph(migrate, before, after):
    for files in ({"app.py": before}, {}):
        status, output = migrate(files)
        assert status == 1
        assert "langgraph.errors.NodeInterrupt is not offered" in output
        assert Path("app.py").read_bytes() == after.encode()


def test_lookalikes_are_left_alone(migrate):
    text = (
        '"""from langgraph.graph import StateGraph"""\n'
        "# import langgraph\n"
        "from langgraph_sdk import get_client\n"
        "from .langgraph import helper\n"
        "import langgraph_helpers\n"
        "langgraph = {'langgraph.graph': 1}\n"
        "network.add_node(1, retry=2)\n"
        "client.get(version='v3', serde=1, input=2)\n"
    )
    status, output = migrate({"app.py": text, "langgraph_helpers.py": ""})
    assert (status, Path("app.py").read_text()) == (0, text), output


LISTED = """\
from langgraph.graph import StateGraph as G
from langgraph.pregel import Pregel  #! langgraph.pregel.Pregel
from langgraph.checkpoint.mongodb import MongoDBSaver  #! MongoDBSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
import langgraph.errors as errors
from langgraph.constants import *  #! import *
from langgraph_supervisor import create_supervisor  #! langgraph_supervisor is built on
import langmem  #! langmem is built on
from langchain.agents import create_agent  #! create_react_agent
app = Pregel(nodes={})  #! langgraph.pregel.Pregel
raise errors.NodeInterrupt("x")  #! langgraph.errors.NodeInterrupt
builder = G(
    State,
    config_schema=C,  #! context_schema=
    input=In,  #! input_schema=
    output=Out,  #! output_schema=
)
builder.add_node("a", a, retry=policy)  #! retry_policy=
builder.compile(transformers=[T])  #! transformers=
graph.invoke(input={}, checkpoint_during=False)  #! durability=
graph.astream_events({}, version="v3")  #! version="v3"
graph.astream_events({}, version="v2")
InMemorySaver(serde=mine)  #! serde=
class Mine(InMemorySaver): ...  #! subclassing InMemorySaver
@task(retry=policy)  #! retry_policy=
def step(): ...
@entrypoint(config_schema=C)  #! context_schema=
def flow(x): ...
mock.patch("langgraph.types.interrupt")  #! in a string
"""


def test_each_use_is_listed_with_file_and_line(migrate):
    expected = [
        (f"app.py:{number}: ", line.partition("#! ")[2])
        for number, line in enumerate(LISTED.splitlines(), 1)
        if "#!" in line
    ]
    status, output = migrate({"app.py": LISTED})
    listed = [line for line in output.splitlines() if line.startswith("app.py:")]
    assert status == 1
    assert len(listed) == len(expected), output
    for line, (place, words) in zip(listed, expected, strict=True):
        assert line.startswith(place) and words in line
    status, output = migrate({})
    assert status == 1 and "config_schema=" in output and "subclassing" in output


def test_run_options_are_listed_in_a_file_that_only_calls_a_graph(migrate):
    _, output = migrate({"api.py": "from app import g\ng.invoke({}, checkpoint_during=True)"})
    assert "api.py:2: checkpoint_during=" in output


def test_a_variable_named_like_the_package_stops_the_dotted_rewrite(migrate):
    text = "import langgraph.types\nstepwell = 1\nlanggraph.types.Send\n"
    status, output = migrate({"app.py": text})
    assert (status, Path("app.py").read_text()) == (1, text)
    assert "app.py:1: not rewritten" in output


def test_without_write_a_diff_is_shown_and_nothing_changes(migrate):
    text = IMPORT + "x = '[bold]\f'"
    status, output = migrate({"app.py": text}, "app.py")
    assert status == 0
    assert f"@@ -1,2 +1,2 @@\n-{IMPORT}+{MIGRATED} x = '[bold]\f'\n\\ No newline" in output
    assert Path("app.py").read_text() == text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("# coding: gbk\n", "gbk")]
)
def test_encoding_line_endings_and_mode_are_kept(migrate, newline, head, encoding):
    def saved(statement):
        return f"{head}名 = '订单'; {statement}# 完".replace("\n", newline).encode(encoding)

    Path("app.py").touch(0o700)
    assert migrate({"app.py": saved(IMPORT)})[0] == 0
    assert Path("app.py").read_bytes() == saved(MIGRATED)
    assert Path("app.py").stat().st_mode & 0o777 == 0o700
    assert os.listdir() == ["app.py"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.py", IMPORT + "def (", "line 2 is not valid"),
        ("bad.py", IMPORT.encode("utf-16"), "save it as UTF-8"),
        ("bad.py", IMPORT.encode("utf-16-le"), "save it as UTF-8"),
        ("bad.py", (IMPORT + "\n# 订单").encode("gbk"), "save it as UTF-8"),
        ("bad.ipynb", '{"cells": [langgraph', "not a notebook"),
        ("bad.ipynb", '{"cells": [{"cell_type": "Code", "source": "langgraph"}]}', "cell_type"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_go_on(migrate, name, content, cause):
    status, output = migrate({name: content, "good.py": IMPORT})
    assert status == 2
    assert f"{name}: not migrated" in output and cause in output
    assert Path("good.py").read_text() == MIGRATED


def test_a_missing_path_is_an_error(migrate):
    status, output = migrate({}, "nowhere")
    assert status == 2 and "does not exist" in output


def test_only_the_projects_own_files_are_touched(migrate):
    taken = ["app/a.py", "app/types.pyi", "app/gen_keep.py", "app/env/real.py"]
    skipped = [
        *("app/py/x.py", "app/conda/x.py", "app/.tox/x.py", "app/node_modules/x.py"),
        *("app/build/x.py", "app/gen_x.py", "app/notes.txt", "outside.py"),
    ]
    Path("app").mkdir()
    Path("app/link.py").symlink_to("../outside.py")
    marks = {
        ".git/HEAD": "",
        ".gitignore": "build/\ngen_*.py\n",
        "app/.gitignore": "!gen_keep.py\n",
        "app/py/pyvenv.cfg": "",
        "app/conda/conda-meta/history": "",
    }
    migrate(dict.fromkeys(taken + skipped, IMPORT) | marks, "app", "--write")
    assert [name for name in taken + skipped if Path(name).read_text() == MIGRATED] == taken
    migrate({}, "app/build", "--write")
    assert Path("app/build/x.py").read_text() == MIGRATED


@pytest.mark.parametrize(
    "layout", [{"indent": 1, "ensure_ascii": False}, {"indent": 2}, {"separators": (",", ":")}]
)
def test_notebooks(migrate, layout):
    def notebook(package):
        def code(source):
            outputs = [{"text": [IMPORT], "data": {"source": float("nan")}}]
            return {"cell_type": "code", "outputs": outputs, "source": source}

        cells = [
            {"cell_type": "markdown", "source": [IMPORT]},
            code([IMPORT.replace("langgraph", package)]),
            code(["%pip install \\\n", "  langgraph\n", f"import {package}.types  # 订单\n", "x?"]),
            code(f"%%time\nfiles = !ls\nawait run({package}.types.Send)"),
            code(["%%bash\n", "pip install langgraph"]),
            code([]),
            code(["\n", "from langgraph.pregel import Pregel"]),
            code(["import langgraph.graph as"]),
        ]
        return json.dumps({"cells": cells, "nbformat": 4}, **layout)

    status, output = migrate({"n.ipynb": notebook("langgraph")})
    assert Path("n.ipynb").read_text("utf-8") == notebook("stepwell")
    assert status == 1
    assert "n.ipynb:cell 7:2: langgraph.pregel.Pregel is not offered" in output
    assert "n.ipynb:cell 8:1: cell left as is" in output
    assert "2 places" in output


def test_help_loads_no_command():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stepwell.cli", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "migrate" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"stepwell.cli.migrate.files", "rich", "langchain_core", "pydantic"}
