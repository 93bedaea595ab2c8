"""Drives writes through a cluster while faults hit it. A seed fixes the calls and the faults."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack

from tests.cluster.campaign import ledger
from tests.cluster.campaign.cluster import Cluster

_TOOLS = ("refund", "credit", "payout", "note", "ship", "upsert")
_CLIENTS = 24
_PATIENCE = 120


async def campaign(kind, count, rounds, seed, environment=None):
    """Gives the breaches and some counts. Each kind of fault strikes once in each round."""
    dice = random.Random(seed)
    writes = [ledger.Write(n, dice.choice(_TOOLS), dice.randrange(100)) for n in range(count)]
    bank = ledger.Bank(writes)
    async with await asyncio.start_server(bank.serve, "127.0.0.1", 0, backlog=1024) as server:
        with ExitStack() as stack:
            environment = {"BANK_PORT": str(server.sockets[0].getsockname()[1])} | (
                environment or {}
            )
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            cluster = Cluster(kind, folder, environment, dice, stack)
            kinds = cluster.kinds
            plan = [each for _ in range(rounds) for each in dice.sample(kinds, len(kinds))]
            await cluster.ready()
            async with asyncio.TaskGroup() as group:
                operator = group.create_task(_operate(cluster, bank))
                await _load(cluster, writes, plan, seed)
                give_up = time.monotonic() + _PATIENCE
                while await asyncio.to_thread(cluster.unfinished) and time.monotonic() < give_up:
                    await asyncio.sleep(0.5)
                operator.cancel()
            await asyncio.gather(*map(cluster.stop, range(4)))
            tickets, faults = cluster.tickets(), cluster.faults
            breaches = ledger.verdict(writes, tickets, faults)
            breaches += [f"left unfinished: {row}" for row in cluster.unfinished()]
            if "Traceback" in (logs := cluster.logs()):
                breaches.append(f"crash: {logs[logs.index('Traceback') :][:3000]}")
    ran = [ticket for ticket in tickets if ticket.starts]
    return breaches, {
        "writes": count,
        "faults": dict(Counter(plan)),
        "calls sent": sum(write.sent for write in writes),
        "answers": dict(Counter(status for write in writes for status, _ in write.answers)),
        "took effect": sum(bool(write.effects) for write in writes),
        "final states": dict(Counter(ticket.state for ticket in tickets)),
        "ever in doubt": sum(ticket.was_in_doubt for ticket in tickets),
        "runs near a fault": sum(ledger.was_hit(writes[t.number], t, faults) for t in ran),
    }


async def _load(cluster, writes, plan, seed):
    """The writes go in equal parts, and a fault strikes while each is under way."""
    free = asyncio.Semaphore(_CLIENTS)

    async def client(write):
        try:
            async with asyncio.timeout(_PATIENCE):
                await _use(cluster, write, random.Random(f"{seed} {write.number}"))
        finally:
            free.release()

    parts = len(plan) or 1
    for index in range(parts):
        part = writes[len(writes) * index // parts : len(writes) * (index + 1) // parts]
        async with asyncio.TaskGroup() as group:
            for position, write in enumerate(part):
                await free.acquire()
                group.create_task(client(write))
                if plan and position == len(part) // 2:
                    group.create_task(cluster.suffer(plan[index]))


async def _use(cluster, write, dice):
    owner = f"user_{write.number % 200}"

    async def send(replica, verb, *request, until, tries=10**6):
        for _ in range(tries):
            write.sent += verb == "call"
            if answer := await cluster.ask(replica, verb, *request):
                write.answers.append(tuple(answer))
                if until(*answer):
                    return answer
            await asyncio.sleep(dice.uniform(0.05, 0.3))
            replica = dice.randrange(2)
        return None, None

    def call(replica, **options):
        request = owner, [], write.tool, write.number, write.account
        return send(replica, "call", *request, until=lambda _, ticket: ticket, **options)

    def decide(replica, verb, who, roles=("staff",)):
        if verb == "approve" and roles and who != owner:
            write.approved_at = write.approved_at or time.time()
        return send(replica, verb, who, roles, ticket, until=lambda status, _: True)

    habit = dice.random()
    if habit < 0.1:  # This client believes the first answer.
        status, ticket = await call(dice.randrange(2), tries=1)
    elif habit < 0.4:  # This one is impatient.
        (status, ticket), _ = await asyncio.gather(call(0), call(1))
    else:
        status, ticket = await call(dice.randrange(2))
    if status == "pending":
        mood, one = dice.random(), dice.randrange(2)
        if mood < 0.75:
            await asyncio.gather(decide(0, "approve", "ann"), decide(1, "approve", "bob"))
        elif mood < 0.9:
            await asyncio.gather(decide(one, "approve", "ann"), decide(1 - one, "reject", "bob"))
        elif mood < 0.95:
            await decide(one, "reject", "bob")
        else:  # Neither of these may decide.
            await asyncio.gather(decide(0, "approve", owner), decide(1, "approve", "eve", ()))
    if habit > 0.8:
        await call(dice.randrange(2))


async def _operate(cluster, bank):
    """A person who asks the bank about the doubts that nothing else resolves, and leaves some."""
    while True:
        for replica in (0, 1):
            for ticket, number in await cluster.ask(replica, "doubts", "op", ["operator"]) or ():
                if bank.writes[number].tool in ("refund", "credit"):
                    await cluster.ask(
                        replica, "settle", "op", ["operator"], ticket, bank.void(number)
                    )
            await asyncio.sleep(0.3)
