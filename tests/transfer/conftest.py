import sys
from contextlib import ExitStack

import pytest

from stepwell.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command line in an empty folder. Gives its status and what it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_ENCRYPTION_KEY", raising=False)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return stop.value.code, capsys.readouterr().err

    yield run
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture(params=["sqlite", "postgres"])
def theirs(request, tmp_path):
    """A LangGraph saver, with its address as `url`."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            from langgraph.checkpoint.sqlite import SqliteSaver as Saver

            url = str(tmp_path / "旧 #1.db")
        else:
            from langgraph.checkpoint.postgres import PostgresSaver as Saver

            url = request.getfixturevalue("postgres_url")
        saver = stack.enter_context(Saver.from_conn_string(url))
        saver.setup()
        saver.url = url
        yield saver
