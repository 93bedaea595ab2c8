from tests.providers.conftest import api, desk, mock  # noqa: F401
