"""A connection to one upstream with one set of credentials, whatever kind of upstream it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from callgate.core.shaping import Content
from callgate.gateway import results
from callgate.gateway.child import Child
from callgate.gateway.client import Client
from callgate.gateway.pins import Definition
from callgate.gateway.rpc import MODERN, Channel, Json
from callgate.gateway.settings import Credentials, Server
from callgate.gateway.stdio import Stdio

if TYPE_CHECKING:
    from callgate.gateway.http import Http


class Link(Protocol):
    @property
    def is_open(self) -> bool: ...

    async def definitions(self) -> list[Json]:
        """The upstream's tools, in MCP's form."""

    async def call(self, tool: Definition, arguments: Json, key: str | None) -> Content:
        """`key` is a write's idempotency key. Raises a Refusal or one of `faults`."""

    async def close(self) -> None: ...


class McpLink(Client):
    async def definitions(self) -> list[Json]:
        self.listen()
        return await self.every("tools/list", "tools")

    async def others(self, resources: bool, prompts: bool) -> tuple[list[Json], list[Json]]:
        """The resources with their templates, and the prompts, where they are wanted."""
        found = []
        if resources:
            found += await self.every("resources/list", "resources")
            found += await self.every("resources/templates/list", "resourceTemplates")
        return found, await self.every("prompts/list", "prompts") if prompts else []

    async def call(self, tool: Definition, arguments: Json, key: str | None) -> Content:
        headers: Mapping[str, str] = {}
        if self.channel.version == MODERN:
            headers = self.channel.mirrored(tool, arguments)
        params = {"name": tool.name, "arguments": arguments}
        return results.content(await self.ask("tools/call", params, headers))


@dataclass
class Dialler:
    """Opens links on one event loop. They share its HTTP connections, which hold no credential."""

    name: str
    server: Server
    folder: Path
    most_bytes: int
    on_change: Callable[[], None]

    @cached_property
    def _http(self) -> "Http":
        from callgate.gateway.http import Http  # A gateway with only commands needs no extra.

        return Http(self.server.url or "", self.most_bytes)

    async def open(self, own: Credentials) -> Link:
        server, headers = self.server, self.server.headers | own.headers
        channel: Channel
        if server.openapi:
            from callgate.gateway.rest import RestLink

            return RestLink(self._http, headers, server.openapi, self.folder)
        if server.command:
            command = [_home(each) for each in (server.command, *server.args)]
            child = Child(command, server.env | own.env, self.folder / _home(server.cwd or ""))
            channel = Stdio(self.name, self.on_change, child, self.most_bytes)
        elif server.type == "sse":
            from callgate.gateway.sse import Sse

            channel = Sse(self.name, self.on_change, self._http, headers)
        else:
            from callgate.gateway.streamable import Streamable

            channel = Streamable(self.name, self.on_change, self._http, headers)
        link = McpLink(channel)
        try:
            await channel.open()
            await link.greet()
        except BaseException:
            await link.close()
            raise
        return link

    async def close(self) -> None:
        if "_http" in self.__dict__:
            await self._http.close()


def _home(text: str) -> str:
    return str(Path.home()) + text[1:] if text == "~" or text.startswith("~/") else text
