"""How long a search takes, and how many prompt tokens it saves."""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from statistics import mean
from types import SimpleNamespace

from huggingface_hub import hf_hub_download
from pydantic_ai import FunctionToolset, ToolDefinition
from pydantic_ai.toolsets._tool_search import ToolSearchToolset
from tokenizers import Tokenizer

from benchmarks.harness import Row, main, percentile
from benchmarks.recall import fastmcp_search, gate_of, queries, read
from callgate import Caller
from callgate.search import local, prepare, words
from callgate.search.discovery import pair

AREA = "Search"


async def _times(search, texts: list[str]) -> list[float]:
    """Microseconds of CPU, in all threads, for queries that have not been asked before.

    Only a gate's first timing meets new words, which cost some microseconds each.
    """
    words._word.cache_clear()
    for each in queries("bfcl", "dev")[: len(texts)]:
        await search(each["query"])
    times = []
    for text in texts:
        start = time.process_time()
        await search(text)
        times.append((time.process_time() - start) * 1e6)
    return times


def _catalogue(size: int) -> list[dict]:
    """BFCL's tools, repeated under new names when more are needed."""
    real = read("search_bfcl_tools")
    return [
        tool | {"name": tool["name"] + "_" * (index // len(real))}
        for index, tool in enumerate((real * (size // len(real) + 1))[:size])
    ]


def _pydantic_ai_search(tools: list[dict]):
    """What pydantic-ai's search tool runs. It reads names and descriptions only."""
    toolset = ToolSearchToolset(FunctionToolset(), max_results=10)
    corpus = [ToolDefinition(name=t["name"], description=t["description"]) for t in tools]
    state = SimpleNamespace(corpus=corpus, discovered_tool_names=set())

    async def search(query: str):
        return toolset._run_keywords_search([query], state)

    return search


async def _speed(size: int) -> list[Row]:
    tools, texts = _catalogue(size), [each["query"] for each in queries("bfcl")]
    fastmcp = mean(await _times(fastmcp_search(tools), texts[:: max(1, size // 250)]))
    pydantic_ai = mean(await _times(_pydantic_ai_search(tools), texts))
    async with gate_of(tools) as gate:
        start = time.process_time()
        await prepare(gate)
        indexing = (time.process_time() - start) * 1e3
        search = gate.session(Caller("reader")).search
        lexical, case = await _times(search, texts), f"Lexical, {size:,} tools"
        rows = [
            Row(AREA, case, mean(lexical), fastmcp, "fastmcp"),
            Row(AREA, case, mean(lexical), pydantic_ai, "pydantic-ai"),
        ]
        if size < 10_000:
            return rows
        half = gate.session(Caller("reader"), only=[tool["name"] for tool in tools[::2]]).search
        huge = (" ".join(texts) * 20)[: 2**20]
        rows += [
            Row(AREA, f"{case}, 99th percentile", percentile(lexical, 0.99)),
            Row(AREA, f"{case}, half of them hidden", mean(await _times(half, texts))),
            Row(AREA, f"{case}, a 1 MiB query", mean(await _times(search, [huge]))),
            Row(AREA, f"Indexing {size:,} tools", indexing, unit="ms CPU"),
        ]
        gate.embedder = local()
        await prepare(gate)
        hybrid, case = await _times(search, texts), f"Hybrid, {size:,} tools"
        return [
            *rows,
            Row(AREA, case, mean(hybrid)),
            Row(AREA, f"{case}, 99th percentile", percentile(hybrid, 0.99)),
        ]


async def _tokens() -> Row:
    """The definitions that one request carries: the best ten and the search pair, against all."""
    vocabulary = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = Tokenizer.from_file(vocabulary).compile()

    def cost(tools) -> int:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.schema}
            for tool in tools
        ]
        text = json.dumps(functions, ensure_ascii=False, separators=(",", ":"))
        return len(tokenizer.encode(text, truncation=None))

    async with gate_of(random.Random(0).sample(read("search_bfcl_tools"), 500)) as gate:
        session = gate.session(Caller("reader"))
        asked = [each for each in queries("bfcl") if gate.tools.keys() >= set(each["tools"])]
        ours = [cost([*await session.search(each["query"]), *pair(gate)]) for each in asked]
        case = "Tool definitions in a request, best 10 of 500"
        return Row(AREA, case, mean(ours), cost(gate.tools.values()), "all 500", "SmolLM2 tokens")


def run() -> Iterator[Row]:
    for size in (10, 100, 1287, 10_000):
        yield from asyncio.run(_speed(size))
    yield asyncio.run(_tokens())


if __name__ == "__main__":
    main(run)
