import pytest


@pytest.fixture
def store(tmp_path):
    """Where a test's gate keeps its tickets."""
    return str(tmp_path / "store.db")
