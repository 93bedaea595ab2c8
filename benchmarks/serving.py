"""`callgate serve` beside the official SDK's server, one process each.

Ours checks a token and a role, runs a check, validates and audits each call. Theirs has no auth.
HTTP has 16 connections and stdio one call at a time. The two sides take turns, and each figure is
from the best of the rounds.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.harness import Row, main, percentile
from benchmarks.serving_load import CLIENT, LEGACY, MODERN, Connection, Load, Pipe, post, rpc
from callgate import Caller, Gate
from callgate.web import Tokens

SECONDS, ROUNDS, CONNECTIONS = 0.4, 3, 16
PEER = "mcp SDK"
SMALL = "get_order", {"order_id": "ORD-10042", "verbose": True}, b"Sample Carrier"
CASES = {
    "small call": SMALL,
    "blocking tool": ("get_order_blocking", *SMALL[1:]),
    "invalid call": ("get_order", {"order_id": 5, "verbose": "perhaps"}, b"order_id"),
    "500 KB argument": ("measure_text", {"text": "some words " * 45_000}, b"495000"),
    "17 KB result": ("list_lines", {"count": 500}, b"SKU-000499"),
    "list of 100 tools": (None, {}, b"get_order_94"),
}


@dataclass(frozen=True)
class Figures:
    rate: float
    p50: float
    p99: float
    server_cpu: float
    generator_busy: float


class Client:
    """Speaks one protocol to one server: an MCP revision, or "rest"."""

    def __init__(self, connections: list[Connection], protocol: str, headers=None) -> None:
        self.connections, self.protocol, self.headers = connections, protocol, headers

    def message(self, method: str, **params) -> bytes:
        body = rpc(self.protocol, method, **params)
        if self.headers is None:
            return body + b"\n"
        headers = {"MCP-Protocol-Version": self.protocol}
        if self.protocol == MODERN:
            headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name", "")}
        return post("/mcp", body, self.headers | headers)

    def request(self, tool: str | None, arguments: dict) -> bytes:
        if self.protocol == "rest":
            return post(f"/v1/tools/{tool}", json.dumps(arguments).encode(), self.headers)
        if tool is None:
            return self.message("tools/list")
        return self.message("tools/call", name=tool, arguments=arguments)

    async def once(self, request: bytes) -> bytes:
        return await self.connections[0].start(Load(request, b"", 0, []))

    async def greet(self) -> "Client":
        if self.protocol == LEGACY:
            hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": CLIENT}
            answer = await self.once(self.message("initialize", **hello))
            session = re.search(rb"mcp-session-id: (\w+)", answer)[1].decode()
            self.headers = self.headers | {"Mcp-Session-Id": session}
            await self.once(self.message("notifications/initialized"))
        return self

    async def server_cpu(self) -> float:
        return float(re.search(rb'"text":"([\d.]+)"', await self.once(self.request("cpu", {})))[1])

    async def measure(self, tool, arguments, expected: bytes, seconds: float) -> Figures:
        request, cpu = self.request(tool, arguments), await self.server_cpu()
        began, own = time.perf_counter(), time.process_time()
        load = Load(request, expected, began + seconds, [])
        await asyncio.gather(*(each.start(load) for each in self.connections))
        spent, own = time.perf_counter() - began, time.process_time() - own
        await asyncio.sleep(0.04)  # The last of the audit is written, and counted.
        count, cpu = len(load.seconds), await self.server_cpu() - cpu
        p50, p99 = (percentile(load.seconds, share) * 1000 for share in (0.5, 0.99))
        return Figures(count / spent, p50, p99, cpu / count * 1e6, own / spent * 100)


async def compare(case: tuple, *clients: Client) -> list[Figures]:
    rounds = [
        [await each.measure(*case, seconds) for each in clients]
        for seconds in (SECONDS / 4, *[SECONDS] * ROUNDS)
    ]
    return [max(side, key=lambda each: each.rate) for side in zip(*rounds[1:], strict=True)]


def rows(area: str, case: str, ours: Figures, theirs: Figures, *, in_full: bool) -> Iterator[Row]:
    yield Row(area, case, ours.rate, theirs.rate, PEER, "requests/s", higher_is_better=True)
    yield Row(area, f"{case}, in the server", ours.server_cpu, theirs.server_cpu, PEER)
    if in_full:
        yield Row(area, f"{case}, p50", ours.p50, theirs.p50, PEER, "ms")
        yield Row(area, f"{case}, p99", ours.p99, theirs.p99, PEER, "ms")


async def over_http(ours: subprocess.Popen, theirs: subprocess.Popen, token: str) -> list[Row]:
    async def client(port: int, protocol: str, **headers: str) -> Client:
        connect = asyncio.get_running_loop().create_connection
        opened = [(await connect(Connection, "127.0.0.1", port))[1] for _ in range(CONNECTIONS)]
        return await Client(opened, protocol, {"Host": f"127.0.0.1:{port}", **headers}).greet()

    own, sdk = (int(each.stderr.readline().rpartition(b":")[2]) for each in (ours, theirs))
    auth, area, found = {"Authorization": f"Bearer {token}"}, "Serving over HTTP", list[Row]()
    pair = await client(own, MODERN, **auth), await client(sdk, MODERN)
    mcp, peer, rest = await compare(SMALL, *pair, await client(own, "rest", **auth))
    found += rows(area, "MCP, small call", mcp, peer, in_full=True)
    found += rows(area, "REST, small call", rest, peer, in_full=True)
    older = await compare(SMALL, await client(own, LEGACY, **auth), await client(sdk, LEGACY))
    found += rows(area, f"MCP {LEGACY}, small call", *older, in_full=True)
    for name, case in list(CASES.items())[1:]:
        found += rows(area, f"MCP, {name}", *await compare(case, *pair), in_full=False)
    busy = max(mcp.generator_busy, rest.generator_busy)
    return [*found, Row(area, "The load generator, on small calls", busy, unit="% of a core")]


async def over_stdio(ours: subprocess.Popen, theirs: subprocess.Popen) -> list[Row]:
    async def client(server: subprocess.Popen) -> Client:
        loop = asyncio.get_running_loop()
        _, pipe = await loop.connect_read_pipe(Pipe, server.stdout)
        pipe.transport, _ = await loop.connect_write_pipe(asyncio.Protocol, server.stdin)
        return Client([pipe], MODERN)

    pair, found = (await client(ours), await client(theirs)), list[Row]()
    for name in ("small call", "500 KB argument", "17 KB result"):
        figures = await compare(CASES[name], *pair)
        found += rows("Serving over stdio", name, *figures, in_full=name == "small call")
    return found


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        store = str(Path(folder, "store.db"))
        token = Tokens(Gate("bench", store)).create_sync(Caller("user_1", "customer"))

        def start(*command: str, **pipes: int) -> subprocess.Popen:
            env = os.environ | {"CALLGATE_STORE": store}
            process = subprocess.Popen([sys.executable, "-m", *command], env=env, **pipes)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        serve, sdk = (
            ("callgate", "serve", "benchmarks.serving_apps:gate"),
            "benchmarks.serving_apps",
        )
        http = [start(*each, stderr=subprocess.PIPE) for each in ((*serve, "--port", "0"), [sdk])]
        yield from uvloop.run(over_http(*http, token))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        local = start(*serve, "--stdio", "--caller", "user_1", "--role", "customer", **pipes)
        yield from uvloop.run(over_stdio(local, start(sdk, "--stdio", **pipes)))


if __name__ == "__main__":
    main(run)
