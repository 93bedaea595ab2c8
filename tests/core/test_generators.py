import asyncio
import itertools
import threading
from collections.abc import AsyncIterator, Iterator

import pytest
from pydantic import BaseModel, SecretStr

from callgate import DefinitionError, Gate, Limits, NotFound, Retryable
from tests.core.people import ANN


class Row(BaseModel):
    id: int


def as_generator(items):
    def tool() -> Iterator[Row]:
        yield from items()

    return tool


def as_async_generator(items):
    async def tool() -> AsyncIterator[Row]:
        for item in items():
            yield item

    return tool


def returned_by_an_async_function(items):
    async def tool() -> list[Row]:
        return (item for item in items())

    return tool


every_form = pytest.mark.parametrize(
    "form", [as_generator, as_async_generator, returned_by_an_async_function]
)


async def call(tool, arguments=None, **limits):
    async with Gate("test", ":memory:", limits=Limits(**limits)) as gate:
        gate.read(tool, name="tool")
        return await gate.session(ANN).call("tool", arguments)


@every_form
async def test_what_a_read_yields_is_shaped_as_a_list(form):
    result = await call(form(lambda: [{"id": 1, "cost": 9}, {"id": 2, "cost": 9}]))
    assert result.value == [{"id": 1}, {"id": 2}]


@every_form
async def test_an_endless_generator_is_closed_at_the_deadline(form):
    closed = threading.Event()

    def endless():
        try:
            while not closed.wait(0.002):
                yield {"id": 1}
        finally:
            closed.set()

    assert (await call(form(endless), timeout=1)).status == "timeout"
    assert await asyncio.to_thread(closed.wait, 20)


@every_form
async def test_a_generator_cannot_fill_the_memory(form):
    result = await call(form(lambda: itertools.repeat({"id": 1})), kept_bytes=10_000)
    assert (result.status, result.text) == ("failed", "The result is too large. Ask for less.")


@every_form
async def test_a_generator_is_retried_from_its_start(form):
    tries = itertools.count()

    def flaky():
        yield {"id": 1}
        if not next(tries):
            raise Retryable("Not yet.")

    assert (await call(form(flaky))).value == [{"id": 1}]


async def test_a_generator_cannot_quote_a_secret():
    def tool(code: SecretStr):
        yield 1
        raise NotFound(f"No voucher {code.get_secret_value()}.")

    assert (await call(tool, {"code": "SPRING"})).text == "No voucher **********."


@pytest.mark.parametrize("form", [as_generator, as_async_generator])
def test_a_write_cannot_be_a_generator(form):
    with pytest.raises(DefinitionError, match="cannot be a generator"):
        Gate("test", ":memory:").write(form(list))
