"""A server on the official Python SDK. Run it for stdio."""

from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field


def build():
    server = MCPServer("python", log_level="ERROR")

    @server.tool()
    async def add(a: int, b: int, context: Context) -> int:
        await context.report_progress(1, 2, "Adding")
        return a + b

    @server.tool(name="định_tuyến")
    async def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        return region

    @server.resource("notes://{id}")
    async def note(id: str) -> str:
        return f"Note {id}"

    @server.prompt()
    async def greet(name: str) -> str:
        return f"Greet {name}"

    return server


if __name__ == "__main__":
    build().run()
