import asyncio

import pytest

from stepwell.checkpoint.sqlite import SqliteSaver


@pytest.fixture(params=["sync", "async"])
def call(request):
    """Calls a graph's method, or its async twin."""

    def call(app, method, *args, **kwargs):
        if request.param == "sync":
            return getattr(app, method)(*args, **kwargs)
        return asyncio.run(getattr(app, f"a{method}")(*args, **kwargs))

    return call


@pytest.fixture
def reopen(tmp_path):
    """Each call opens the same file afresh, knowing as little as a new process would."""
    opened = []
    yield lambda: opened.append(SqliteSaver(tmp_path / "s.db")) or opened[-1]
    for saver in opened:
        saver.close()
