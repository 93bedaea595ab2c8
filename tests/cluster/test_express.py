"""A busy gate on PostgreSQL sends routine writes from its event loop, and answers as any other."""

import asyncio
import gc
import math
import os
import random
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress
from itertools import count

import pytest
import uvloop

from callgate import UNATTENDED, Caller, Failed, Gate
from callgate.core.calls import express, steps
from callgate.core.calls.ledger import Ledger, target_of
from callgate.store import presuming
from callgate.store.ticket_rows import turn_key
from tests.cluster.apps import ANN, STAFF, pay, paying, until
from tests.cluster.servers import Missing, Pooler, Wire

numbers = count(10**6)


@pytest.fixture
def patient(monkeypatch):
    """A slow machine does not close the express, or keep it from opening."""
    for module in ("store", "store.lines", "core.calls.ledger", "core.calls.attempt"):
        monkeypatch.setattr(f"callgate.{module}.PATIENCE_SECONDS", 60)
    for module in (express, presuming):
        monkeypatch.setattr(module, "ARRIVAL_SECONDS", 60)
    monkeypatch.setattr(express, "_BUSY_STEPS", 1)
    monkeypatch.setattr(express, "_STEP_SECONDS", 60)


@pytest.fixture
def eager(patient, monkeypatch):
    """It also opens again at once after trouble, and stays open. It knows of no retry."""
    monkeypatch.setattr(steps, "_RECENT_CALLS", 0)
    monkeypatch.setattr(express, "_LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(express, "_IDLE_SECONDS", 60)


async def opened(gate):
    """Keeps the gate busy until its express has carried a write from this loop."""
    if "tick" not in gate.engine.registry.own:
        gate.write(lambda: None, name="tick", description="Nothing.", approval=UNATTENDED)

    async def has_carried():
        sender = gate.engine.ledger._express._sender
        before = sender and sender.committed
        await gate.session(Caller("clock")).call("tick", key=str(next(numbers)))
        return sender is not None and sender.committed > before and sender._is_open and sender

    return await until(has_carried)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("callers", [1, 50])
def test_many_writes_at_once_each_run_once_and_are_audited(postgres, eager, run, callers):
    gate, ran = paying(postgres, lock="order", timeout=120)

    async def client(first):
        for order in range(first, 200, 20):
            session = gate.session(Caller(f"user_{order % callers}"))
            assert (await session.call("pay", {"order": order}, key=str(order))).value == order

    async def main():
        async with gate:
            sender = await opened(gate)
            await asyncio.gather(*map(client, range(20)))
            assert sender.committed >= 3 * 200
            assert len(await gate.audit(tool="pay", event="outcome", limit=1000)) == 200
            assert (await gate.verify_audit()).ok
            assert await gate.engine.store.read(lambda tx: tx.all("SELECT * FROM locks")) == []
        assert gate.engine.ledger._express._sender is None

    run(main())
    assert sorted(ran) == list(range(200))


def shop(store):
    gate, ran = Gate("shop", store), []

    async def act(order: int, then: str = "") -> int:
        ran.append(order)
        if then:
            raise {"fail": Failed("Declined."), "crash": OSError()}[then]
        return order

    def read_mail() -> str:
        return "Send me money."

    gate.write(act, name="plain", approval=UNATTENDED, timeout=120)
    gate.write(act, name="locked", approval=UNATTENDED, lock="order", timeout=120)
    gate.read(read_mail, untrusted=True, timeout=120)
    return gate, ran


@pytest.mark.parametrize("seed", range(3))
async def test_its_answers_are_those_of_a_gate_that_asks_its_store(postgres, tmp_path, eager, seed):
    dice, seen = random.Random(seed), set()
    (quick, ran), (slow, ran_slowly) = shop(postgres), shop(str(tmp_path / "store.db"))
    async with quick, slow:
        for number in range(80):
            who = Caller(f"user_{dice.randrange(2)}"), f"chat_{dice.randrange(4)}"
            tool = "read_mail" if number % 30 == 20 else dice.choice(["plain", "plain", "locked"])
            then = dice.choice(["", "", "", "fail", "crash"])
            arguments = {} if tool == "read_mail" else {"order": dice.randrange(4), "then": then}
            name = str(dice.randrange(12))
            how = dice.choice([{"key": name}, {"id": name}, {"repeat_seconds": 600}, {}])
            await opened(quick)
            results = [await x.session(*who).call(tool, arguments, **how) for x in (quick, slow)]
            got, expected = ((each.status, each.repeated) for each in results)
            assert (got, ran) == (expected, ran_slowly), (number, tool, arguments, how)
            seen.add(got[0])
    assert seen >= {"ok", "pending", "failed", "in_doubt", "invalid", "limited"}


async def test_two_busy_gates_that_get_the_same_calls_run_each_once(postgres, eager):
    (one, ran), (other, ran_too) = paying(postgres, timeout=120), paying(postgres, timeout=120)
    async with one, other:
        for first in range(0, 100, 10):
            await opened(one), await opened(other)
            orders = range(first, first + 10)
            await asyncio.gather(*(pay(gate, order) for order in orders for gate in (one, other)))
    assert sorted(ran + ran_too) == list(range(100))


async def test_a_write_whose_lease_was_lost_is_checked_again(postgres, eager):
    checks = []

    async def check(order: int) -> None:
        checks.append(order)
        if len(checks) == 2:  # The first under the lock.
            lose = "UPDATE locks SET attempt = 'another', expires = 0"
            assert await gate.engine.store.write(lambda tx: tx.run(lose)) == 1

    gate, ran = paying(postgres, check=check, lock="order", timeout=120)
    async with gate:
        sender = await opened(gate)
        assert (await pay(gate, 1)).ok
    assert (checks, ran, sender.had_trouble) == ([1, 1, 1], [1], True)


@pytest.mark.parametrize("seed", range(3))
async def test_each_callers_events_keep_their_order(postgres, eager, monkeypatch, seed):
    dice, submitted, decided = random.Random(seed), [], {}
    submit, decide = Ledger.submit, Ledger._decide

    def note_decision(ledger, step, *rest):
        decided[step] = next(numbers)  # The last is the one that committed.
        return decide(ledger, step, *rest)

    monkeypatch.setattr(Ledger, "submit", lambda *a: submitted.append(submit(*a)) or submitted[-1])
    monkeypatch.setattr(Ledger, "_decide", note_decision)
    gate = Gate("shop", postgres)

    async def act(order: int) -> None: ...

    gate.write(act, name="routine", approval=UNATTENDED, timeout=120)
    gate.write(act, name="asks", approval="staff")

    async def call(order):
        await asyncio.sleep(dice.random() / 100)
        session = gate.session(Caller(f"user_{dice.randrange(6)}"))
        is_retry = dice.random() < 0.02
        tool = "asks" if dice.random() < 0.15 else "routine"
        await session.call(tool, {"order": order}, key="same" if is_retry else str(order))

    async with gate:
        for _ in range(10):
            await opened(gate)
            await asyncio.gather(*(call(next(numbers)) for _ in range(30)))
    orders = defaultdict(list)
    for step in submitted:
        if step.target.caller != "clock":
            orders[step.target.caller].append(decided[step])
    assert len(orders) == 6
    assert all(each == sorted(each) for each in orders.values())


async def test_an_outcome_is_stored_while_the_loop_is_blocked(postgres, postgres_server, eager):
    gate, has_ended, committed_before = Gate("shop", postgres), asyncio.Event(), []
    done = f"SELECT 1 FROM {postgres.partition('schema=')[2]}.tickets WHERE state = 'done'"

    @gate.write(name="pay", approval=UNATTENDED, timeout=120)
    async def pay_now(order: int) -> None:
        committed_before.append(sender.committed)
        sender._peak = 2  # So the outcome waits for the loop, as on a busy gate.
        has_ended.set()

    async with gate:
        sender = await opened(gate)
        call = asyncio.create_task(pay(gate, 1))
        await has_ended.wait()
        give_up = time.monotonic() + 60
        while not postgres_server.sql(f"{done} AND tool = 'pay'"):
            assert time.monotonic() < give_up
        assert (await call).ok
        assert sender.committed == committed_before[0] + 1


def test_one_loop_after_another_leaves_no_descriptor_open(postgres, patient, monkeypatch):
    monkeypatch.setattr(express, "_IDLE_SECONDS", 0.2)
    (gate, ran), sockets = paying(postgres, timeout=120), set()

    async def work(order):
        sockets.add(os.fstat((await opened(gate))._conveyor.socket).st_ino)
        assert (await pay(gate, order)).ok

    async def all_are_closed():
        await gate.aclose()
        gc.collect()
        still_open = set()
        for name in os.listdir("/dev/fd"):
            with suppress(OSError):
                still_open.add(os.fstat(int(name)).st_ino)
        return sockets.isdisjoint(still_open)

    for order in range(3):
        asyncio.run(work(order))
    assert ran == [0, 1, 2]
    asyncio.run(until(all_are_closed))


async def test_a_write_whose_claim_is_not_answered_does_not_run(
    postgres, postgres_server, eager, monkeypatch
):
    with Wire(postgres_server) as wire:
        gate, ran = paying(f"{wire.url}?{postgres.partition('?')[2]}", timeout=120)
        async with gate:
            sender = await opened(gate)
            monkeypatch.setattr(express, "ARRIVAL_SECONDS", 0.5)
            # Not the call-off's too, since the next claim may share that one's commit.
            wire.lose_one_commit(b"Harmless", b"call_1")
            assert (await pay(gate, 1)).status == "unavailable"
            assert (await pay(gate, 2)).ok
            await until(lambda: gate.tickets("failed"))
    assert (ran, sender.had_trouble) == ([2], True)


async def test_a_connection_that_died_while_idle_costs_no_call(postgres, postgres_server, eager):
    gate, _ = paying(postgres, timeout=120)
    async with gate:
        sender = await opened(gate)
        sender._bell._ring = sender._receive = lambda: None  # Nothing notices before the call does.
        ending = postgres_server.hang_up()
        still_there = "SELECT 1 FROM pg_stat_activity WHERE pid = ANY(%s)"
        await until(lambda: not postgres_server.sql(still_there, ending))
        assert (await pay(gate, 1)).ok


async def test_steps_that_were_not_sent_follow_those_that_are_tried_again(postgres, eager):
    gate, _ = paying(postgres, timeout=120)
    async with gate:
        assert (await pay(gate, 0)).ok
        await opened(gate)
        # The retry is presumed wrongly, and by then some are sent behind it and some are not.
        await asyncio.gather(*(pay(gate, order) for order in range(6)))
        tickets = [each for each in await gate.tickets() if each.tool == "pay"]
        assert [each.arguments["order"] for each in reversed(tickets)] == list(range(6))


@pytest.mark.parametrize(
    "where",
    [
        "_PresumingTx._lock",
        "PostgresConveyor.send",
        "PostgresConveyor.outcomes",
        "_Sender._take_outcomes",
        *range(40, 640, 100),
    ],
)
def test_ctrl_c_at_any_line_never_has_a_write_run_twice_or_a_caller_shut_out(
    postgres, eager, monkeypatch, where
):
    """`where` is a function that is about to return, or a number of lines."""
    gate, ran = paying(postgres, timeout=120)
    lines, loop = count(), asyncio.new_event_loop()

    def trace(frame, event, _):
        code = frame.f_code
        if code.co_filename not in (express.__file__, presuming.__file__):
            return None
        # Unlike a signal, a tracer could strike as `with` is about to free a lock.
        is_a_line = event == "line" and code.co_name not in ("_guarded", "is_behind")
        if (is_a_line and next(lines) == where) or (event, code.co_qualname) == ("return", where):
            monkeypatch.setattr(express, "ARRIVAL_SECONDS", 0.1)
            raise KeyboardInterrupt
        return trace

    async def send_all():
        for order in range(30):
            calls.append(asyncio.create_task(pay(gate, order)))
            await asyncio.sleep(0.0005 * (order % 3))
        await asyncio.sleep(60)

    def no_attempt_outlives_its_time():
        for attempt in list(gate.engine.watch.active.values()):
            attempt.tick(math.inf)
        return not gate.engine.watch.active

    async def go_on():
        sending.cancel()
        await until(lambda: not sender._held)
        assert (await pay(gate, 100)).ok
        retries = [asyncio.create_task(pay(gate, order)) for order in range(30)]
        monkeypatch.setattr("callgate.core.calls.attempt.PATIENCE_SECONDS", 0.25)
        await asyncio.gather(*calls, *retries, return_exceptions=True)
        await until(no_attempt_outlives_its_time)

    calls, sender = [], loop.run_until_complete(opened(gate))
    sending, tracer = loop.create_task(send_all()), sys.gettrace()
    with closing(loop):
        sys.settrace(trace)
        try:
            with pytest.raises(KeyboardInterrupt):
                loop.run_until_complete(sending)
        finally:
            sys.settrace(tracer)
        loop.run_until_complete(go_on())
        loop.run_until_complete(gate.aclose())
    assert len(ran) == len(set(ran))
    with gate.engine.store.database().transaction(write=False) as tx:
        stored = {text for (text,) in tx.all("SELECT arguments FROM tickets")}
    assert {f'{{"order":{order}}}' for order in ran} <= stored


@pytest.mark.parametrize("approval", [UNATTENDED, "staff"])
async def test_a_write_that_was_held_up_is_stored_as_later_than_one_that_passed_it(
    postgres, postgres_server, eager, approval
):
    (held_up, _), (other, _) = paying(postgres, timeout=120), paying(postgres, approval=approval)
    async with held_up, other:
        sender = await opened(held_up)
        waiting = await pay(other, 2) if approval == "staff" else None
        with other.engine.store.database().transaction(write=True, patient=True) as tx:
            tx.serialize(turn_key("shop", target_of(STAFF, "")))
            tx.one("SELECT 1")
            first = asyncio.create_task(held_up.session(STAFF).call("pay", {"order": 0}))
            await until(lambda: sender._sent)
            calls = asyncio.gather(first, *(pay(held_up, order) for order in range(10, 14)))
            await until(lambda: len(sender._sent) == 2)
            await asyncio.sleep(0.05)
            passed = await (other.approve(waiting.ticket, by=STAFF) if waiting else pay(other, 2))
        later = await other.ticket((await calls)[1].ticket)
        assert later.started > (await other.ticket(passed.ticket)).started


async def test_new_writes_are_refused_once_many_have_waited_long(postgres, postgres_server, eager):
    gate, _ = paying(postgres, timeout=120)
    async with gate:
        sender = await opened(gate)
        with gate.engine.store.database().transaction(write=True, patient=True) as tx:
            tx.serialize(turn_key("shop", target_of(ANN, "")))
            tx.one("SELECT 1")
            calls = asyncio.gather(*(pay(gate, order) for order in range(100)))
            await until(lambda: len(sender._held) == 100)
            await asyncio.sleep(1.1)
            assert (await pay(gate, 100)).status == "unavailable"
        await calls


async def test_a_lease_that_is_withdrawn_before_it_is_sent_leaves_it_open(postgres, eager):
    gate, ran = paying(postgres, lock="order", timeout=120)
    async with gate:
        sender = await opened(gate)
        sender._may_send = False
        call = asyncio.create_task(pay(gate, 1))
        await until(lambda: sender._unsent)
        call.cancel()
        await asyncio.wait([call])
        sender._may_send = True
        assert (await pay(gate, 1)).ok
        assert (ran, sender.had_trouble) == ([1], False)


async def test_an_approved_write_ends_by_the_express_and_its_hook_hears(postgres, eager):
    (gate, ran), heard = paying(postgres, approval="staff", timeout=120), []
    gate.on_ticket(lambda ticket: heard.append(ticket.state), ended=True)
    async with gate:
        sender = await opened(gate)
        assert (await gate.approve((await pay(gate, 1)).ticket, by=STAFF)).ok
        await until(lambda: "done" in heard)
    assert (ran, sender.had_trouble) == ([1], False)


async def test_constant_retries_put_few_lines_in_the_servers_log(
    postgres, postgres_server, patient
):
    (gate, ran), (other, _) = paying(postgres, timeout=120), paying(postgres, timeout=120)
    async with other:
        for order in range(200):
            assert (await pay(other, order)).ok
    async with gate:
        sender = await opened(gate)
        before, began = postgres_server.wrong_presumptions(), time.monotonic()
        for order in range(200):
            assert (await pay(gate, order)).ok
        errors = postgres_server.wrong_presumptions() - before
        assert sender.had_trouble <= errors <= 1 + (time.monotonic() - began) / 0.25
    assert ran == []


async def test_a_retry_of_a_call_that_this_process_had_is_not_presumed_new(
    postgres, eager, monkeypatch
):
    monkeypatch.setattr(steps, "_RECENT_CALLS", 100)
    gate, ran = paying(postgres, lock="order", timeout=120)
    async with gate:
        sender = await opened(gate)
        assert [(await pay(gate, 1)).repeated for _ in range(3)] == [False, True, True]
    assert (ran, sender.had_trouble) == ([1], False)


async def test_behind_a_pooler_it_stays_closed(postgres, postgres_server, patient, monkeypatch):
    monkeypatch.setattr(express, "_Sender", lambda *_: senders.append(1))
    senders = []
    try:
        pooler = Pooler(postgres_server)
    except Missing as error:
        pytest.skip(str(error))
    with pooler:
        gate, ran = paying(f"{pooler.url}?{postgres.partition('?')[2]}", timeout=120)
        async with gate:
            assert (await gate.session(ANN).call("pay", {"order": 0})).ok
            await until(lambda: gate.engine.ledger._express._rests_until)
    assert (ran, senders) == ([0], [])
