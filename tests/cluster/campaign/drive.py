"""Drives writes through a cluster while faults hit it. A seed fixes the calls and the faults."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

from tests.cluster.campaign import ledger, series, teams
from tests.cluster.campaign.cluster import Cluster

_TOOLS = ("refund", "credit", "payout", "note", "ship", "upsert")
_CLIENTS = 24
_PATIENCE = 120
_LEFT_TO_RECOVERY = 4
"""Seconds for which the operator leaves an idempotent write in doubt."""


@dataclass(frozen=True)
class Plan:
    writes: int
    """One in five is a series of writes that look alike, and one in twenty a team's payments."""
    rounds: int
    seed: int
    faults: tuple | None = None
    """The kinds that strike, once in each round. None stands for all."""
    calm: float = 0.8
    """The share of each round's writes that no fault comes near, so that none excuses a doubt."""
    longest_freeze: float = 8


async def campaign(kind, plan, environment=None):
    """Gives the breaches and some counts."""
    dice = random.Random(plan.seed)
    jobs = [_job(number, dice) for number in range(plan.writes)]
    bank = ledger.Bank({each.number: each for each in (*jobs, *_payments(jobs))})
    async with await asyncio.start_server(bank.serve, "127.0.0.1", 0, backlog=1024) as server:
        with ExitStack() as stack:
            port = {"BANK_PORT": str(server.sockets[0].getsockname()[1])}
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            environment = port | (environment or {})
            cluster = Cluster(kind, folder, environment, dice, stack, plan.longest_freeze)
            kinds = cluster.kinds if plan.faults is None else plan.faults
            rounds = [dice.sample(kinds, len(kinds)) for _ in range(plan.rounds)]
            await cluster.ready()
            async with asyncio.TaskGroup() as group:
                operator = group.create_task(_operate(cluster, bank))
                for part, faults in zip(_split(jobs, plan.rounds), rounds, strict=True):
                    await _round(cluster, part, faults, plan)
                give_up = time.monotonic() + _PATIENCE
                while await asyncio.to_thread(cluster.unfinished) and time.monotonic() < give_up:
                    await _lift_late_pauses(cluster)
                    await asyncio.sleep(0.2)
                operator.cancel()
            await asyncio.gather(*map(cluster.stop, range(4)))
            breaches, counts = _judge(cluster, jobs)
    return breaches, {"faults": dict(Counter(chain(*rounds)))} | counts


def _job(number, dice):
    if number % 5 == 4:
        return series.make(number, series.KINDS[number // 5 % len(series.KINDS)])
    if number % 20 == 2:
        return teams.make(number, dice)
    return ledger.Write(number, dice.choice(_TOOLS), dice.randrange(100), has_key=number % 2 == 1)


def _payments(jobs):
    return [payment for job in jobs if isinstance(job, teams.Team) for payment in job.payments]


async def _lift_late_pauses(cluster):
    """A frozen replica may carry out a pause long after its operator gave up on it."""
    for tenant in await cluster.ask(0, "paused", "op", []) or ():
        await cluster.ask(0, "unpause", f"op@{tenant}", ["operator"])


def _judge(cluster, jobs):
    writes = [each for each in jobs if isinstance(each, ledger.Write)]
    alike = [each for each in jobs if isinstance(each, series.Series)]
    steps = [step for each in alike for step in each.steps]
    tickets, faults = cluster.tickets(), cluster.faults
    breaches = ledger.verdict(writes, tickets, faults) + series.verdict(alike, tickets, faults)
    all_teams, payments = [each for each in jobs if isinstance(each, teams.Team)], _payments(jobs)
    breaches += teams.verdict(all_teams, tickets, faults)
    writes += payments
    breaches += [f"left unfinished: {row}" for row in cluster.unfinished()]
    breaches += [f"audit: {fault}" for fault in cluster.audit_faults()]
    if "Traceback" in (logs := cluster.logs()):
        breaches.append(f"crash: {logs[logs.index('Traceback') :][:3000]}")
    ran = [ticket for ticket in tickets if ticket.starts]
    near = sum(ticket.is_near(faults) for ticket in ran)
    return breaches, {
        "writes": len(writes) + len(steps),
        "writes that look alike": len(steps),
        "payments": len(payments),
        "payments made": sum(bool(each.effects) for each in payments),
        "payments past a budget": sum("limited" in dict(each.answers) for each in payments),
        "pauses": sum(each.paused[0] < time.time() for each in all_teams),
        "answers": dict(Counter(status for each in writes + steps for status, _ in each.answers)),
        "took effect": sum(bool(w.effects) for w in writes) + sum(len(s.effects) for s in alike),
        "final states": dict(Counter(ticket.state for ticket in tickets)),
        "ever in doubt": sum(ticket.was_in_doubt for ticket in tickets),
        "runs": len(ran),
        "wrong presumptions": cluster.wrong_presumptions(),
        "percent of runs near a fault": round(100 * near / len(ran)),
    }


def _split(jobs, parts):
    return [jobs[len(jobs) * n // parts : len(jobs) * (n + 1) // parts] for n in range(parts)]


async def _round(cluster, jobs, faults, plan):
    """First a calm, and then the rest in equal parts, with a fault in the middle of each."""
    calm = round(len(jobs) * plan.calm) if faults else len(jobs)
    await _load(cluster, jobs[:calm], plan.seed)
    if faults:
        await asyncio.sleep(ledger.TIMEOUT)  # Until the last calm run is past its deadline.
        for part, fault in zip(_split(jobs[calm:], len(faults)), faults, strict=True):
            await _load(cluster, part, plan.seed, fault)


async def _load(cluster, jobs, seed, fault=None):
    free = asyncio.Semaphore(_CLIENTS)

    async def client(job):
        send = {ledger.Write: _use, series.Series: series.send, teams.Team: teams.send}[type(job)]
        try:
            async with asyncio.timeout(_PATIENCE):
                await send(cluster, job, random.Random(f"{seed} {job.number}"))
        finally:
            free.release()

    async with asyncio.TaskGroup() as group:
        for position, job in enumerate(jobs):
            await free.acquire()
            group.create_task(client(job))
            if fault and position == len(jobs) // 2:
                group.create_task(cluster.suffer(fault))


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
        arguments = {"number": write.number, "account": write.account}
        how = {"key" if write.has_key else "id": f"call_{write.number}"}
        request = owner, [], write.tool, arguments, how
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
    first_seen = {}
    while True:
        for replica in (0, 1):
            for ticket, number in await cluster.ask(replica, "doubts", "op", ["operator"]) or ():
                tool = getattr(bank.writes[number], "tool", None)
                waited = time.monotonic() - first_seen.setdefault(ticket, time.monotonic())
                is_left = tool in ledger.IDEMPOTENT and waited > _LEFT_TO_RECOVERY
                if tool in ("refund", "credit") or is_left:
                    settle = "settle", "op", ["operator"], ticket, bank.void(number)
                    # "It did not happen" listens for a silent process before it is believed.
                    await cluster.ask(replica, *settle, seconds=10)
            await asyncio.sleep(0.3)
