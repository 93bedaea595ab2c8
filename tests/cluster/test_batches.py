"""What goes wrong in the middle of a batch, whose first rows PostgreSQL has been given already."""

import asyncio
import threading
from contextlib import asynccontextmanager, closing, suppress

import psycopg
import pytest

from callgate import UNATTENDED, Gate, StoreError
from callgate.core.calls.ledger import target_of
from callgate.core.tickets import events
from callgate.store.books import Books, Wanted
from callgate.store.ticket_rows import turn_key
from tests.cluster.apps import ANN, pay, paying, until
from tests.cluster.servers import Missing, Pooler

ORDERS = range(12)
"""Enough for three parts: the first four steps, the next four, and the rest with the commit."""
EARLY, LATE = 1, 9


@pytest.fixture(params=["direct", "pooled"])
def url(request, postgres_server, postgres, monkeypatch):
    for module in ("store", "store.lines", "core.calls.ledger", "core.calls.attempt"):
        monkeypatch.setattr(f"callgate.{module}.PATIENCE_SECONDS", 60)
    if request.param == "direct":
        yield postgres
        return
    try:
        pooler = Pooler(postgres_server)
    except Missing as error:
        pytest.skip(str(error))
    with pooler:
        yield f"{pooler.url}?{postgres.partition('?')[2]}"


@asynccontextmanager
async def one_batch(gate, kind):
    """Holds the ledger until it has a step of that kind for each order. Gives those steps."""
    ledger, steps = gate.engine.ledger, []
    submit, is_held, go_on = ledger.submit, threading.Event(), threading.Event()

    def hold(answer, error):
        is_held.set()
        go_on.wait()

    def note(*arguments):
        step = submit(*arguments)
        if isinstance(step.event, kind):
            steps.append(step)
        return step

    try:
        submit(target_of(ANN, "none"), events.Noticed(), hold)
        await until(is_held.is_set)
        ledger.submit = note
        yield steps
        await until(lambda: len(steps) == len(ORDERS))
    finally:
        ledger.submit = submit
        go_on.set()


async def propose_all(gate, position, interfere):
    """Calls `interfere` whenever the step at that position is decided. Statuses are by position."""

    def hook(tx, ticket, news):
        if ticket.id == steps[position].target.id:
            interfere(tx, steps)

    async with one_batch(gate, events.Proposed) as steps:
        gate.engine.ledger.in_commit.append(hook)
        calls = asyncio.gather(*(pay(gate, order) for order in ORDERS))
    results = await calls
    gate.engine.ledger.in_commit.remove(hook)
    return [results[step.event.request.draft.arguments["order"]].status for step in steps]


async def assert_stored_once(gate, count):
    """Then each call, sent again, finds its ticket or opens the one that it lacks."""
    tickets = {ticket.id for ticket in await gate.tickets()}
    assert len(tickets) == count
    recorded = [record.ticket for record in await gate.audit(status="pending", event="call")]
    assert sorted(recorded) == sorted(tickets)
    again = [await pay(gate, order) for order in ORDERS]
    assert {result.status for result in again} == {"pending"}
    assert {result.ticket for result in again if result.repeated} == tickets


def refused_row(tx, steps):
    tx.send("INSERT INTO calls (identity, ticket) VALUES (NULL, NULL)")


def unsendable_text(tx, steps):
    tx.send("SELECT 1 FROM calls WHERE identity = ?", "\0")


def crash(tx, steps):
    raise RuntimeError("a bug")


@pytest.mark.parametrize(
    ("position", "fault"), [(EARLY, refused_row), (LATE, unsendable_text), (LATE, crash)]
)
async def test_one_steps_fault_leaves_the_rest_of_its_batch_stored_once(url, position, fault):
    gate, _ = paying(url, approval="staff")
    async with gate:
        statuses = await propose_all(gate, position, fault)
        assert statuses.pop(position) != "pending"
        assert set(statuses) == {"pending"}
        await assert_stored_once(gate, len(ORDERS) - 1)


async def test_a_step_that_is_withdrawn_after_its_rows_were_sent_leaves_none(url):
    gate, _ = paying(url, approval="staff")
    async with gate:
        withdraw = gate.engine.ledger.withdraw
        statuses = await propose_all(gate, LATE, lambda tx, steps: withdraw(steps[EARLY]))
        assert statuses.pop(EARLY) == "unavailable"
        assert set(statuses) == {"pending"}
        await assert_stored_once(gate, len(ORDERS) - 1)


async def test_a_connection_that_is_lost_between_parts_leaves_nothing_of_the_batch(url):
    def hang_up(tx, steps):
        tx.send("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)")

    gate, _ = paying(url, approval="staff")
    async with gate:
        assert set(await propose_all(gate, 5, hang_up)) == {"unavailable"}
        await assert_stored_once(gate, 0)


async def test_a_retry_in_a_later_part_finds_the_ticket_of_an_earlier_one(url):
    gate, ran = paying(url, timeout=120)
    async with gate:
        async with one_batch(gate, events.Proposed):
            calls = asyncio.gather(*(pay(gate, order % 3) for order in ORDERS))
        assert len({result.ticket for result in await calls}) == 3
        assert sorted(ran) == [0, 1, 2]


async def test_outcomes_are_stored_and_free_their_locks_though_an_early_ticket_had_changed(url):
    gate, begun, may_end = Gate("shop", url), [], asyncio.Event()

    @gate.write(name="pay", approval=UNATTENDED, lock="order", timeout=120)
    async def pay_slowly(order: int) -> None:
        begun.append(order)
        await may_end.wait()

    async with gate:
        calls = asyncio.gather(*(pay(gate, order) for order in ORDERS))
        await until(lambda: len(begun) == len(ORDERS))
        async with one_batch(gate, events.Ended) as steps:
            may_end.set()
            await until(lambda: len(steps) > EARLY)
            change = "UPDATE tickets SET version = version + 1 WHERE id = ?"
            await gate.engine.store.write(lambda tx: tx.run(change, steps[EARLY].target.id))
        assert all(result.ok for result in await calls)
        assert len(await gate.tickets("done")) == len(ORDERS)
        assert len(await gate.audit(event="outcome")) == len(ORDERS)
        assert await gate.engine.store.read(lambda tx: tx.all("SELECT * FROM locks")) == []


async def test_a_batch_can_take_more_locks_than_a_statement_has_parameters(url):
    names = set(map(str, range(70_000)))
    asked = Wanted(locks=names), Wanted(leases={(name, "attempt") for name in names})
    async with Gate("shop", url) as gate:
        with gate.engine.store.database().transaction(write=True, patient=True) as tx:
            tx.run("INSERT INTO locks (name, attempt) VALUES ('7', 'attempt'), ('8', 'another')")
            for wanted in asked:
                facts = Books(tx, "shop", gate.limits, "operator", "runner")
                facts.fetch(wanted)
                assert [facts.lock(name).attempt for name in "78"] == ["attempt", "another"]


def stop_between_parts(tx):
    tx.send("SELECT 1")
    tx.begin_on_sent()


def stop_within_a_part(tx):
    send_half(tx.connection)


def send_half(connection):
    """libpq sends a large part in pieces, so the server can have a statement and no sync."""
    connection.pgconn.enter_pipeline_mode()
    connection.pgconn.send_query_params(b"SELECT 1", None)
    connection.pgconn.flush()


@pytest.fixture
def bystander_lives(postgres_server):
    """Another program's connection, stopped in the same way. Gives a test of whether it lives."""
    with closing(psycopg.connect(postgres_server.url)) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(7)")
        send_half(connection)
        its_lock = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = %s"
        yield lambda: bool(postgres_server.sql(its_lock, connection.info.backend_pid))


@pytest.mark.parametrize("stop", [stop_between_parts, stop_within_a_part])
async def test_a_process_that_freezes_in_a_batch_does_not_lock_its_callers_out(
    url, stop, bystander_lives
):
    gate, ran = paying(url, timeout=120)

    async def is_paid():
        return (await pay(gate, 1)).ok

    async with gate, Gate("shop", url) as frozen:
        with suppress(StoreError), frozen.engine.store.database().transaction(write=True) as tx:
            tx.serialize(turn_key("shop", target_of(ANN, "")))
            tx.one("SELECT 1")
            stop(tx)
            await until(is_paid)
            tx.pipeline.close()
    assert ran == [1]
    assert bystander_lives()
