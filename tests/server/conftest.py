import pytest

from tests.conftest import _serve
from tests.server.support import Gate, Processes, specs
from tests.services import Temporal


@pytest.fixture(scope="package")
def temporal_server():
    yield from _serve(Temporal)


@pytest.fixture(scope="module", params=["in process", "temporal"])
def server(request, tmp_path_factory):
    """Both dispatchers pass the same tests."""
    with Processes(tmp_path_factory.mktemp("server")) as processes:
        options = []
        if request.param == "temporal":
            postgres = request.getfixturevalue("postgres_server")
            address = request.getfixturevalue("temporal_server").address
            options = ["--db", postgres.url(postgres.create_database()), "--temporal", address]
            processes.start("worker", *specs(), *options)
        serving = processes.serve(*specs(), *options)
        for one in processes.started:
            one.ready()
        yield serving


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
