"""The `store` fixture, which runs a test on SQLite and again on a PostgreSQL of the tests' own."""

import itertools

import pytest

from tests.cluster.servers import Missing, PostgresServer

_schemas = itertools.count()


@pytest.fixture(scope="session")
def postgres_server():
    try:
        server = PostgresServer(fsync=False)
    except Missing as error:
        pytest.skip(str(error))
    with server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty PostgreSQL store."""
    yield f"{postgres_server.url}?schema=test_{next(_schemas)}"
    postgres_server.hang_up()  # Gates that a test left open would use up the connections.


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """Where a test's gate keeps its tickets."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "store.db")
