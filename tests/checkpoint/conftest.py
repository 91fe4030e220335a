from contextlib import ExitStack

import pytest

from stepwell.checkpoint import open_saver


@pytest.fixture
def sqlite_url(tmp_path):
    return str(tmp_path / "threads.db")


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture(params=["memory", "sqlite", "postgres", "pgbouncer", "redis"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def connect(url):
    """Opens another saver on the same store, which has nothing in its cache."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(open_saver(url, **options))


@pytest.fixture
def saver(connect):
    return connect()


@pytest.fixture
def reopened(url, saver, connect):
    return saver if url == "memory://" else connect()
