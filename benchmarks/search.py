"""How long a search takes, and how many prompt tokens it saves."""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from statistics import mean

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.harness import Row, main
from benchmarks.recall import fastmcp_search, gate_of, queries, read
from callgate import Caller
from callgate.search import local, prepare
from callgate.search.discovery import pair

AREA = "Search"


async def _each(search, texts: list[str]) -> float:
    """Mean microseconds of CPU, in all threads. Each query is asked once."""
    await search("warm up")
    start = time.process_time()
    for text in texts:
        await search(text)
    return (time.process_time() - start) / len(texts) * 1e6


def _catalogue(size: int) -> list[dict]:
    """BFCL's tools, repeated under new names when more are needed."""
    real = read("search_bfcl_tools")
    return [
        tool | {"name": tool["name"] + "_" * (index // len(real))}
        for index, tool in enumerate((real * (size // len(real) + 1))[:size])
    ]


async def _speed(size: int) -> list[Row]:
    tools, texts = _catalogue(size), [each["query"] for each in queries("bfcl")]
    theirs = await _each(fastmcp_search(tools), texts[:: max(1, size // 250)])
    async with gate_of(tools) as gate:
        start = time.process_time()
        await prepare(gate)
        indexing = (time.process_time() - start) * 1e3
        search = gate.session(Caller("reader")).search
        rows = [
            Row(AREA, f"Lexical, {size:,} tools", await _each(search, texts), theirs, "fastmcp")
        ]
        if size < 1000:
            return rows
        half = gate.session(Caller("reader"), only=[tool["name"] for tool in tools[::2]]).search
        rows += [
            Row(AREA, f"Lexical, {size:,} tools, half hidden", await _each(half, texts)),
            Row(AREA, f"Lexical, {size:,} tools, 1 MiB query", await _each(search, [_huge(texts)])),
            Row(AREA, f"Indexing {size:,} tools", indexing, unit="ms CPU"),
        ]
        gate.embedder = local()
        await prepare(gate)
        return [*rows, Row(AREA, f"Hybrid, {size:,} tools", await _each(search, texts))]


def _huge(texts: list[str]) -> str:
    return (" ".join(texts) * 20)[: 2**20]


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
    for size in (10, 1287, 10_000):
        yield from asyncio.run(_speed(size))
    yield asyncio.run(_tokens())


if __name__ == "__main__":
    main(run)
