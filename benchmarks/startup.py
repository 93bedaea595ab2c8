"""Whole processes: from a cold start to the first registered tool, and the command line."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, main

AREA = "Cold start and the command line"
TOOLS = {
    "plain parameters": 'def add(a: int, b: int) -> int:\n    "Add."\n    return a + b\n',
    "a pydantic model": (
        "from pydantic import BaseModel\nclass Pair(BaseModel):\n    a: int\n    b: int\n"
        'def add(pair: Pair) -> Pair:\n    "Add."\n    return pair\n'
    ),
}
OURS = "from callgate import Gate\napp = Gate('bench')\napp.read(add)\n"
PEERS = {
    "fastmcp": "from fastmcp import FastMCP\napp = FastMCP('bench')\napp.tool(add)\n",
    "mcp": "from mcp.server.mcpserver import MCPServer\nMCPServer('bench').add_tool(add)\n",
    "pydantic-ai": "from pydantic_ai import Tool\nTool(add)\n",
    "openai-agents": "from agents import function_tool\nfunction_tool(add)\n",
    "langchain": "from langchain_core.tools import tool\ntool(add)\n",
}


def cpu_ms(folder: str, *command: str | Path, rounds: int = 5) -> float:
    """The median CPU time of the process and its children, after one run to fill the caches."""
    env = os.environ | {"CALLGATE_STORE": f"{folder}/store.db", "FASTMCP_CHECK_FOR_UPDATES": "off"}

    def once() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    once()
    return statistics.median(once() for _ in range(rounds)) * 1000


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for case, tool in TOOLS.items():
            ours = cpu_ms(folder, sys.executable, "-c", tool + OURS)
            theirs, peer = min(
                (cpu_ms(folder, sys.executable, "-c", tool + code, rounds=3), name)
                for name, code in PEERS.items()
            )
            yield Row(AREA, f"first tool, {case}", ours, theirs, peer, "ms CPU")
        Path(folder, "ours.py").write_text(TOOLS["plain parameters"] + OURS)
        Path(folder, "theirs.py").write_text(TOOLS["plain parameters"] + PEERS["fastmcp"])
        callgate, fastmcp = (Path(sys.executable).with_name(n) for n in ("callgate", "fastmcp"))
        for case, mine, other in [
            (
                "`call`",
                ["call", "ours:app", "add", '{"a": 1, "b": 2}', "--caller", "user_1"],
                ["call", "theirs.py", "add", "a=1", "b=2"],
            ),
            ("`report`, beside `inspect`", ["report", "ours:app"], ["inspect", "theirs.py"]),
        ]:
            times = cpu_ms(folder, callgate, *mine), cpu_ms(folder, fastmcp, *other, rounds=3)
            yield Row(AREA, case, *times, "fastmcp", "ms CPU")
        for command in (["tickets", "list"], ["audit"], ["replay"], ["lint"]):
            ours = cpu_ms(folder, callgate, *command, "ours:app", rounds=3)
            yield Row(AREA, f"`{' '.join(command)}`", ours, unit="ms CPU")


if __name__ == "__main__":
    main(run)
