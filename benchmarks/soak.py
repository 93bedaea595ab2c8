"""Two million calls an hour for ten minutes, then overload: `python -m benchmarks.soak`.

Calls arrive on a schedule, whether or not earlier ones have ended, and each is timed from when it
was due, and from when it began: the two differ if this process is short of CPU.
They go to one gate in this process. PostgreSQL is a server of its own, with fsync on.
"""

import argparse
import asyncio
import itertools
import logging
import math
import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from callgate import UNATTENDED, Caller, Gate, NotFound, Result, StoreError
from tests.cluster.servers import PostgresServer

RATE = 2_000_000 / 3600
_STAFF = Caller("staff", roles="staff")
_STEP = 1.05


def build(store: str) -> Gate:
    gate = Gate("soak", store)

    async def exists(order: int) -> None:
        if order % 100 == 0:
            raise NotFound("There is no such order.")

    @gate.read(check=exists)
    def status(order: int) -> dict[str, int | str]:
        return {"order": order, "status": "shipped", "note": "x" * 200}

    @gate.read(cache=60)
    async def catalogue(order: int) -> list[str]:
        return ["item"] * 20

    @gate.write(approval=UNATTENDED, invalidates="status")
    def note(order: int) -> int:
        return order

    @gate.write(check=exists, approval="staff", lock="order")
    def refund(order: int) -> int:
        return order

    return gate


class Times:
    """A histogram in steps of 5%, so that measuring does not itself take more and more memory."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.counts[math.ceil(math.log(max(seconds, 1e-6), _STEP))] += 1

    def ms(self, share: float) -> float:
        steps = sorted(self.counts)
        totals = itertools.accumulate(self.counts[step] for step in steps)
        goal = share * self.counts.total()
        return 1000 * _STEP ** next(s for s, n in zip(steps, totals, strict=True) if n >= goal)


def _megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


async def phase(gate: Gate, title: str, rate: float, writes: float, seconds: float) -> None:
    dice, times = random.Random(title), defaultdict(lambda: (Times(), Times()))
    tasks, memory, loads = set(), [], []

    async def one(number: int, due: float) -> None:
        begun = time.monotonic()
        if dice.random() < writes:
            tool = dice.choice(["note", "refund"])
        else:
            tool = dice.choice(["status", "status", "catalogue"])
        session = gate.session(Caller(f"user_{dice.randrange(1000)}"), f"{title} {number // 20}")
        order = 1 if tool == "catalogue" else dice.randrange(10**6)
        result: Result = await session.call(tool, f'{{"order": {order}}}', f"call_{number}")
        status = str(result.status)
        if status == "pending":
            try:
                status = str((await gate.approve(result.ticket, by=_STAFF)).status)
            except StoreError:
                status = "approval refused"
        for histogram, since in zip(times[tool, status], (due, begun), strict=True):
            histogram.add(time.monotonic() - since)

    began, cpu = time.monotonic(), time.process_time()
    for number in range(round(rate * seconds)):
        due = began + number / rate
        if due > time.monotonic() or number % 50 == 0:
            await asyncio.sleep(max(0, due - time.monotonic()))
        if number % round(rate * seconds / 10) == 0:
            memory.append(_megabytes())
            loads.append(os.getloadavg()[0])
        tasks.add(task := asyncio.create_task(one(number, due)))
        task.add_done_callback(tasks.discard)
    await asyncio.gather(*tasks)
    spent, cpu = time.monotonic() - began, time.process_time() - cpu
    print(f"\n### {title}\n\n{rate:,.0f} calls a second, {writes:.0%} writes, for {seconds:.0f} s.")
    print(f"Took {spent:.1f} s, and {cpu / spent:.0%} of a core.", end=" ")
    print(f"Load average {min(loads):.1f} to {max(loads):.1f} on {os.cpu_count()} cores.")
    print("Resident MiB:", *(f"{each:.0f}" for each in [*memory, _megabytes()]))
    print("\n| Tool | Status | Calls | From due: p50, p99, ms | From begun: p50, p99, ms |")
    print("|---|---|--:|--:|--:|")
    for (tool, status), both in sorted(times.items()):
        figures = " | ".join(f"{each.ms(0.5):.1f}, {each.ms(0.99):.1f}" for each in both)
        print(f"| {tool} | {status} | {both[0].counts.total():,} | {figures} |", flush=True)


async def soak(store: str, seconds: float, overload: float) -> None:
    async with build(store) as gate:
        await gate.tickets(limit=1)
        await phase(gate, "Steady", RATE, 0.1, seconds)
        await phase(gate, "Ten times the calls", RATE * 10, 0.1, overload)
        await phase(gate, "Ten times the writes, alone", RATE, 1, overload)
        await phase(gate, "Steady again", RATE, 0.1, overload)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["postgres", "sqlite"], default="postgres")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--overload-seconds", type=float, default=30)
    options = parser.parse_args()
    logging.basicConfig(filename=os.devnull)  # Each refusal is logged, and that has its cost.
    with ExitStack() as stack:
        if options.store == "postgres":
            location = stack.enter_context(PostgresServer()).url
        else:
            location = stack.enter_context(tempfile.TemporaryDirectory()) + "/store.db"
        asyncio.run(soak(location, options.seconds, options.overload_seconds))
