"""The four provider APIs on one loopback server, for the real SDK clients to talk to.

It refuses what each API is documented to refuse. Its rules import nothing from callgate.
"""

import pytest

from tests.mock_providers.script import MODELS, Call, Outage, Reply, Request
from tests.mock_providers.server import MockProviders

__all__ = ["MODELS", "Call", "MockProviders", "Outage", "Reply", "Request", "mock"]


@pytest.fixture
def mock():
    with MockProviders() as server:
        yield server
