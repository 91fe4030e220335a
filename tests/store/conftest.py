from contextlib import ExitStack

import pytest

from stepwell.store.memory import InMemoryStore
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore


@pytest.fixture
def unprivileged_url(postgres_server, postgres_database):
    """An empty database whose owner may not add pgvector to it."""
    postgres_server.execute(f"CREATE ROLE {postgres_database} LOGIN")
    postgres_server.execute(f"ALTER DATABASE {postgres_database} OWNER TO {postgres_database}")
    return postgres_server.url(postgres_database).replace("postgres@", f"{postgres_database}@")


@pytest.fixture(params=["memory", "sqlite", "postgres", "pgbouncer", "unprivileged"])
def open_store(request, tmp_path):
    """Opens an empty store on each back end, with the options given."""
    with ExitStack() as stack:

        def open_store(**options):
            if request.param == "memory":
                store = InMemoryStore(**{"ttl": {}, **options})
            elif request.param == "sqlite":
                store = SqliteStore.from_conn_string(tmp_path / "记忆.db", **options)
            else:
                url = request.getfixturevalue(f"{request.param}_url")
                store = PostgresStore.from_conn_string(url, **options)
            return stack.enter_context(store)

        yield open_store


@pytest.fixture
def store(open_store):
    return open_store()
