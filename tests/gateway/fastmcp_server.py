"""A server on FastMCP. Run it for stdio."""

from fastmcp import FastMCP

server = FastMCP("fast")


@server.tool
def find(limit: int | None = None) -> list[int]:
    return list(range(1000))[:limit]


@server.tool
def nothing() -> None:
    pass


if __name__ == "__main__":
    server.run(show_banner=False, log_level="ERROR")
