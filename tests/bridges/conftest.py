import pytest

from tests.bridges.frameworks import FRAMEWORKS
from tests.bridges.worker import open_gate
from tests.mock_providers import mock  # noqa: F401


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture(params=["openai_chat", "openai_responses"])
def api(request):
    return request.param


@pytest.fixture
def framework(name, mock):  # noqa: F811
    return FRAMEWORKS[name](mock.url)


@pytest.fixture
async def gate(tmp_path):
    """It has one unattended write, `pay`."""
    async with open_gate(tmp_path) as opened:
        yield opened


@pytest.fixture
def session(gate):
    from callgate import Caller

    return gate.session(Caller("ann"))
