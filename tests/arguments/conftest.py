import functools

import pytest

from callgate import Caller, Gate


class Desk:
    """A gate whose tools note what they were given."""

    def __init__(self, **options):
        self.gate = Gate("desk", store=":memory:", **options)
        self.session = self.gate.session(Caller("ann"))
        self.received = None

    def add(self, function, **options):
        @functools.wraps(function)
        async def noting(**arguments):
            self.received = arguments
            return function(**arguments)

        self.name = f"tool_{len(self.gate.tools)}"
        self.gate.read(noting, name=self.name, **options)
        return self.gate.tools[self.name]

    def add_schema(self, schema):
        return self.add(lambda arguments: None, schema=schema, description="A tool.")

    async def call(self, arguments=None):
        """Calls the tool that was added last."""
        self.received = None
        return await self.session.call(self.name, arguments)

    async def accepts(self, arguments):
        result = await self.call(arguments)
        assert result.ok, result.text
        return self.received.get("arguments", self.received)

    async def refuses(self, arguments):
        result = await self.call(arguments)
        assert (result.status, self.received) == ("invalid", None), result.text
        return result.text

    def takes(self, annotation):
        """Adds a tool with one parameter, `it`."""

        def tool(it): ...

        tool.__annotations__ = {"it": annotation}
        return self.add(tool)

    async def returning(self, value, *annotation, **options):
        def tool():
            return value

        tool.__annotations__ = dict(zip(["return"], annotation, strict=False))
        self.add(tool, **options)
        return await self.call()


@pytest.fixture
async def desk():
    made = Desk()
    yield made
    await made.gate.aclose()
