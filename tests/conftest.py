"""Fixtures for real servers, and the rule that CI skips nothing."""

import gc
import os

import pytest

from tests.services import MissingProgramError, PgBouncer, Postgres, Redis


def _serve(kind, *arguments):
    try:
        server = kind(*arguments)
    except MissingProgramError as error:
        pytest.skip(f"the tests on {kind.__name__} were left out: {error}")
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    yield from _serve(Postgres)


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    yield from _serve(PgBouncer, postgres_server)


@pytest.fixture(scope="session")
def redis_server():
    yield from _serve(Redis)


@pytest.fixture
def postgres_database(postgres_server):
    """The name of an empty database."""
    name = postgres_server.create_database()
    yield name
    # Dropped at once, its files never reach the disk, from which deleting them is slow.
    if postgres_server.process is not None:
        postgres_server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_url(postgres_server, postgres_database):
    return postgres_server.url(postgres_database)


@pytest.fixture
def pgbouncer_url(pgbouncer_server, postgres_database):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    return pgbouncer_server.url(postgres_database)


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis."""
    import redis

    with redis.Redis.from_url(redis_server.url()) as client:
        client.flushall()
    return redis_server.url()


def pytest_collection_finish():
    # A full collection among all that the tests import would outlast their shorter time limits.
    gc.freeze()


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped or expected to fail in CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
