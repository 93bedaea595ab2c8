"""Odd exceptions, secrets that toggle, loops that end early, and runs that outlive a verdict."""

import asyncio
import threading
import time
from contextvars import ContextVar
from unittest.mock import Mock

import pytest
from pydantic import SecretStr

from callgate import UNATTENDED, Gate, Invalid, Retryable
from callgate.core.calls import retries
from tests.core.clock import pass_the_deadline
from tests.core.people import ANN, OPERATOR, reaches
from tests.truth.till import until


class Empty(Exception):
    def __len__(self):
        return 0


class Unprintable(Invalid):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("error", [Empty, Unprintable])
async def test_an_odd_exception_is_a_doubt_like_any_other(gate, error):
    @gate.write(approval=UNATTENDED)
    def pay() -> None:
        raise error

    assert (await gate.session(ANN).call("pay")).status == "in_doubt"


async def test_a_toggle_of_secrets_keeps_all_three_writes(gate):
    pins = []

    @gate.write
    def set_pin(pin: SecretStr) -> None:
        pins.append(pin.get_secret_value())

    session = gate.session(ANN, "chat")
    for result in [await session.call("set_pin", {"pin": p}) for p in ("1111", "2222", "1111")]:
        await gate.approve(result.ticket, by=ANN)
    assert pins == ["1111", "2222", "1111"]


async def test_a_call_that_its_client_gave_up_on_and_then_undid_is_asked_about(gate):
    started, release = asyncio.Event(), asyncio.Event()

    @gate.write(approval=UNATTENDED)
    async def alarm(on: bool) -> None:
        started.set()
        if on:
            await release.wait()

    def call(on):
        return gate.session(ANN).call("alarm", {"on": on}, repeat_seconds=60)

    first = asyncio.create_task(call(True))
    await started.wait()
    first.cancel()
    await asyncio.wait([first])
    assert (await call(False)).ok
    release.set()
    assert (await call(True)).status == "pending"


async def test_a_write_that_is_settled_while_it_runs_keeps_its_locks_until_it_ends(gate):
    release = threading.Event()

    @gate.write(approval=UNATTENDED, lock="order")
    def refund(order: str, slow: bool) -> None:
        if slow:
            pass_the_deadline(gate)
            release.wait()

    gate.write(refund, name="hasty", approval=UNATTENDED, lock="order", timeout=0.2)
    session = gate.session(ANN)
    overdue = await session.call("refund", {"order": "A", "slow": True})
    assert (await gate.settle(overdue.ticket, by=OPERATOR, happened=True)).ok
    assert (await session.call("hasty", {"order": "A", "slow": False})).status == "limited"
    release.set()
    assert (await session.call("refund", {"order": "A", "slow": False})).ok


async def test_a_rejection_reaches_the_ticket_that_replaced_the_one_named(gate):
    prices = [900, 10]
    gate.write(lambda: None, name="buy", summary=lambda: f"Pay {prices.pop()}")
    old = (await gate.session(ANN).call("buy")).ticket
    new = (await gate.approve(old, by=ANN)).ticket
    assert (await gate.reject(old, by=ANN)).status == "rejected"
    await reaches(gate, new, "rejected")


def test_a_loop_that_ends_while_a_write_is_being_claimed_waits_for_it(store):
    gate, steps = Gate("test", store), []

    @gate.write(approval=UNATTENDED)
    async def transfer() -> None:
        steps.append("debit")
        await asyncio.sleep(0.2)
        steps.append("credit")

    async def request():
        call = asyncio.create_task(gate.session(ANN).call("transfer"))
        while not gate.engine.watch.active and not call.done():
            await asyncio.sleep(0)

    asyncio.run(request())
    assert steps == ["debit", "credit"]
    gate.close()


def test_an_approval_is_tried_again_after_the_loop_that_made_it_has_ended(store, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.05)
    gate, faults, paid = Gate("test", store), [], []

    def check():
        if faults:
            raise faults.pop()

    gate.write(lambda: paid.append(1), name="pay", check=check)
    ticket = asyncio.run(gate.session(ANN).call("pay")).ticket
    faults += [Retryable("Busy."), ConnectionError()]
    assert asyncio.run(gate.approve(ticket, by=ANN)).status == "unavailable"
    give_up = time.monotonic() + 10
    while not paid and time.monotonic() < give_up:
        time.sleep(0.02)
    assert paid == [1]
    gate.close()


@pytest.mark.parametrize("edit", [None, {"amount": 6}])
async def test_an_approval_that_was_cancelled_once_stored_runs_by_itself(gate, monkeypatch, edit):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.05)
    paid, stalls, company = [], [True], ContextVar("company", default=None)

    async def check():
        if await gate.tickets("approved") and stalls and stalls.pop():
            approving.cancel()
            await asyncio.Event().wait()

    @gate.write(check=check, editable="amount")
    async def pay(amount: int) -> None:
        paid.append((amount, asyncio.get_running_loop(), company.get()))

    ticket = (await gate.session(ANN).call("pay", {"amount": 5})).ticket
    company.set("acme")
    approving = asyncio.create_task(gate.approve(ticket, by=ANN, arguments=edit))
    await asyncio.wait([approving])
    assert approving.cancelled()
    await until(lambda: paid)
    assert paid == [(6 if edit else 5, asyncio.get_running_loop(), "acme")]


async def test_an_approval_that_was_cancelled_before_it_was_stored_runs_nothing(gate, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.05)
    gate.write(lambda: None, name="pay")
    ticket = (await gate.session(ANN).call("pay")).ticket
    with monkeypatch.context() as patch:
        patch.setattr(gate.engine.ledger, "submit", Mock(side_effect=asyncio.CancelledError))
        with pytest.raises(asyncio.CancelledError):
            await gate.approve(ticket, by=ANN)
    await until(lambda: not gate._retries._trying)
    assert (await gate.ticket(ticket)).state == "pending"


def test_an_approval_that_is_cancelled_by_the_end_of_its_loop_still_runs(store, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.05)
    gate, stalls, paid = Gate("test", store), [], threading.Event()

    async def check():
        if stalls and stalls.pop():
            await asyncio.Event().wait()

    async def request():
        ticket = (await gate.session(ANN).call("pay")).ticket
        stalls.append(True)
        approving = asyncio.create_task(gate.approve(ticket, by=ANN))
        await until(lambda: not stalls)
        return approving

    gate.write(lambda: paid.set(), name="pay", check=check)
    assert asyncio.run(request()).cancelled()
    assert paid.wait(60)
    gate.close()


async def test_closing_says_that_an_approved_write_is_left(gate, caplog):
    gate.write(lambda: None, name="pay")
    ticket = (await gate.session(ANN).call("pay")).ticket
    await gate.pause(by=OPERATOR)
    await gate.approve(ticket, by=ANN)
    await gate.aclose()
    assert "may not have run (1)" in caplog.text
