import pytest

from callgate import Gate
from tests.gateway.fake import Plan, over_http


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path / "plan.json")


@pytest.fixture
async def gate():
    gate = Gate("test", ":memory:")
    yield gate
    await gate.aclose()


@pytest.fixture(params=["stdio", "http"])
def upstream(request, plan):
    """The keys that reach the planned server, over each transport."""
    if request.param == "stdio":
        yield plan.stdio
    else:
        with over_http(plan) as (url, _):
            yield {"url": url}
