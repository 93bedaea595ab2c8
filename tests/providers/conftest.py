import pytest

from tests.mock_providers import mock  # noqa: F401
from tests.providers.desk import APIS, Desk


@pytest.fixture
async def desk():
    made = Desk()
    yield made
    made.release.set()
    await made.gate.aclose()


@pytest.fixture(params=APIS)
def api(request):
    return request.param
