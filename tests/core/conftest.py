import pytest

from callgate import Gate


@pytest.fixture
async def make_gate(store):
    """Each gate that it makes has the same store, as another process would."""
    made = []

    def make(name="test", **options):
        made.append(Gate(name, store, **options))
        return made[-1]

    yield make
    for gate in made:
        await gate.aclose()


@pytest.fixture
def gate(make_gate):
    return make_gate()
