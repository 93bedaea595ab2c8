"""The gate under test. Run as a module, it is a replica that answers one JSON line a connection."""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from callgate import UNATTENDED, Budget, Call, Caller, Denied, Gate, Refusal, StoreError
from callgate.web import create_app
from tests.cluster.campaign.ledger import TIMEOUT
from tests.cluster.campaign.teams import CALLER_BUDGET, TENANT_BUDGET

_LEAVES_AFTER = 0.1
gate = Gate("campaign")


def bank(verb, number, key=None, facts=None):
    with socket.create_connection(("127.0.0.1", int(os.environ["BANK_PORT"]))) as connection:
        connection.sendall(json.dumps([verb, number, os.getpid(), key, facts]).encode() + b"\n")
        return bool(int(connection.recv(2)))


def transfer(number: int, account: int, call: Call) -> int:
    return pay(number, 0, call)


def pay(number: int, amount: int, call: Call) -> int:
    bank("begin", number, call.key, amount)
    time.sleep(0.01)
    if not bank("apply", number):
        raise Denied("The bank has voided this transfer.")
    time.sleep(0.005)
    return number


async def transfer_async(number: int, account: int, call: Call) -> int:
    return await asyncio.to_thread(transfer, number, account, call)


def add(number: int, value: int, call: Call) -> int:
    time.sleep(0.02)
    bank("add", number, call.key, [value, call.conversation, call.caller.attributes.get("project")])
    return value


def slow_add(number: int, value: int, call: Call) -> int:
    time.sleep(2 * _LEAVES_AFTER)
    return add(number, value, call)


def happened(number):
    return bank("void", number)


budgets = [
    Budget("own", CALLER_BUDGET, amount="amount"),
    Budget("team", TENANT_BUDGET, amount="amount", scope="tenant"),
]
grant = {"approval": UNATTENDED, "budget": budgets, "happened": happened}
wire = grant | {"approval": ["manager", "finance"], "editable": "amount"}
for name, function, options in [
    ("grant", pay, grant),
    ("wire", pay, wire),
    ("queued_wire", pay, wire | {"queue": "q"}),
    ("refund", transfer, {"approval": "staff", "lock": "account"}),
    ("credit", transfer_async, {"approval": "staff"}),
    (
        "payout",
        transfer,
        {"approval": "staff", "lock": "account", "queue": "q", "happened": happened},
    ),
    ("note", transfer, {"approval": UNATTENDED}),
    ("ship", transfer_async, {"approval": UNATTENDED, "queue": "q"}),
    ("upsert", transfer, {"approval": UNATTENDED, "idempotent": True}),
    ("add", add, {"approval": UNATTENDED}),
    ("slow_add", slow_add, {"approval": UNATTENDED}),
    ("switch", add, {"approval": "staff"}),
]:
    gate.write(function, name=name, timeout=TIMEOUT, **options)


def _break_compare_and_set():
    """Whoever took a ticket up gets to run it."""
    from msgspec.structs import replace

    from callgate.core.tickets import life

    resume = life._resume
    life._resume = lambda ticket, event, facts: resume(
        replace(ticket, state=life.State.APPROVED, runs=event.runs), event, facts
    )


def _presume_all_the_time():
    """So many retries would keep the express closed, and the faults would seldom meet it."""
    from callgate.core.calls import express, steps

    express._BUSY_STEPS, steps._RECENT_CALLS = 1, 0
    express._LEAST_REST_SECONDS = express._MOST_REST_SECONDS = 0
    gate.engine.ledger._express._rest_seconds = 0


if os.environ.get("WITHOUT_COMPARE_AND_SET"):
    _break_compare_and_set()


def _person(who, roles=(), **details):
    id, _, tenant = who.partition("@")
    return Caller(id, roles, tenant=tenant or None, **details)


async def _call(who, tool, arguments, conversation=None, project=None, leaves=False, **options):
    session = gate.session(_person(who, attributes=project and {"project": project}), conversation)
    async with asyncio.timeout(_LEAVES_AFTER if leaves else None):
        return await session.call(tool, arguments, **options)


async def _do(verb, who, roles, *rest):
    by = _person(who, roles)
    if verb == "call":
        tool, arguments, how = rest
        result = await _call(who, tool, arguments, **how)
    elif verb == "doubts":
        return [[t.id, t.arguments["number"]] for t in await gate.tickets("in_doubt", by=by)]
    elif verb == "settle":
        result = await gate.settle(rest[0], by=by, happened=rest[1])
    elif verb in ("pause", "unpause"):
        await getattr(gate, verb)(by=by)
        return ["ok", None]
    elif verb == "paused":
        return [pause.tenant for pause in await gate.pauses()]
    elif verb == "approve" and rest[1:]:
        result = await gate.approve(rest[0], by=by, arguments=rest[1])
    else:
        result = await getattr(gate, verb)(rest[0], by=by)
    return [result.status, result.ticket]


async def _while_connected(reader, work):
    """A client that hangs up cancels its request, as it does over REST and MCP."""
    working, leaving = asyncio.create_task(work), asyncio.create_task(_hangs_up(reader))
    await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    working.cancel()
    await asyncio.wait([working])
    return None if working.cancelled() else working.result()


async def _hangs_up(reader):
    with suppress(ConnectionError):
        await reader.read()


async def _answer(reader, writer):
    with suppress(ConnectionError):
        if line := await reader.readline():
            try:
                answer = await _while_connected(reader, _do(*json.loads(line)))
            except Refusal as refusal:
                answer = [refusal.status, None]
            except (StoreError, TimeoutError):
                answer = None
            writer.write(json.dumps(answer).encode() + b"\n")
    writer.close()


async def _serve(port):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    recovering = create_app(gate, mcp=False, console=False).lifespan()
    async with recovering, await asyncio.start_server(_answer, "127.0.0.1", port, backlog=1024):
        await stop.wait()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if "presuming" in sys.argv:
        _presume_all_the_time()
    asyncio.run(_serve(int(sys.argv[1])))
