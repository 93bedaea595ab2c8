"""A small gate that the tests of stores and workers share."""

import asyncio
import time
from pathlib import Path

from callgate import UNATTENDED, Caller, Gate

ANN, STAFF = Caller("ann"), Caller("bob", roles="staff")


def paying(store, **options):
    """A gate whose one write, `pay`, notes each run in the list that comes with it."""
    gate, ran = Gate("shop", store, **options.pop("gate", {})), []

    def pay(order: int) -> int:
        ran.append(order)
        return order

    gate.write(pay, **{"approval": UNATTENDED} | options)
    return gate, ran


def pay(gate, order, **options):
    return gate.session(ANN).call("pay", {"order": order}, id=f"call_{order}", **options)


async def until(condition):
    async with asyncio.timeout(90):
        while not (value := await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.02)
    return value


async def reaches(gate, ticket, state):
    async def has():
        return (await gate.ticket(ticket)).state == state

    await until(has)


def slow(store=None):
    """For `callgate worker`: its write says that it has begun, and waits to be let go."""
    gate = Gate("shop", store)

    def hold(folder: str) -> str:
        with Path(folder, "begun").open("a") as file:
            file.write("x")
        while not Path(folder, "go").exists():
            time.sleep(0.01)
        return "held"

    gate.write(hold, approval=UNATTENDED, queue="slow", timeout=120)
    gate.write(hold, name="brief", approval=UNATTENDED, queue="slow", timeout=3)
    return gate
