"""A write reads a few tickets, however many the store holds and whatever its planner believes."""

import asyncio
import sqlite3
from itertools import count

import pytest

from callgate import UNATTENDED, Budget, Caller, Gate
from callgate.store.books import Books
from tests.cluster.apps import ANN, STAFF, until

ROUNDS = 12
"""PostgreSQL settles on a statement's plan after five runs."""
CROWD = 10_000
OTHERS = ["'other' || n, 'done' || n, 'done'", "'other' || n, 'waiting' || n, 'pending'"]
OWN_HISTORY = ["caller, fingerprint, 'done'"]
orders = count()


def open_gate(store):
    def pay(order: int, amount: int = 5) -> None: ...

    gate = Gate("test", store)
    gate.write(pay, name="note", approval=UNATTENDED, budget=Budget("day", 10**9, amount="amount"))
    gate.write(pay, name="pay", approval="staff", lock="order", editable=["amount"])
    return gate


async def write_in_every_way(gate, caller):
    session, order = gate.session(caller, "chat"), {"order": next(orders)}
    assert (await session.call("note", order, key=str(order))).ok
    assert (await session.call("note", {"order": -1})).ok
    assert (await session.call("note", {"order": next(orders)}, repeat_seconds=60)).ok
    waiting = await session.call("pay", order)
    assert (await session.call("pay", order)).ticket == waiting.ticket
    assert (await gate.approve(waiting.ticket, by=STAFF, arguments={"amount": 4})).ok
    again = await session.call("note", order, repeat_seconds=60)
    assert again.ok or (await gate.approve(again.ticket, by=caller)).ok

    def as_a_busy_gate_asks(tx):
        Books(tx, gate.name, gate.limits, "operator", "runner").rule_out_later_starts({caller.id})

    if gate.engine.store.is_postgres:
        await gate.engine.store.write(as_a_busy_gate_asks)


async def work(gate):
    for number in range(ROUNDS):
        await write_in_every_way(gate, ANN)
        others = [Caller(f"user_{number}_{each}") for each in range(4)]
        await asyncio.gather(*(write_in_every_way(gate, each) for each in others))


def add_crowds(gate, crowds):
    """Copies of the ticket of the call that Ann repeats, with three columns changed."""
    latest = "caller = 'ann' AND arguments LIKE '%-1%' ORDER BY created DESC LIMIT 1"
    same = "gate, tenant, packed_caller, conversation, tool, kind, schema_digest, arguments, runs"
    numbers = f"numbers (n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers WHERE n < {CROWD})"
    with gate.engine.store.database().transaction(write=True, patient=True) as tx:
        [(original,)] = tx.all(f"SELECT id FROM tickets WHERE {latest}")
        for place, changed in enumerate(crowds):
            tx.run(
                f"WITH RECURSIVE {numbers} INSERT INTO tickets "
                f"(id, caller, fingerprint, state, created, approval, alive, {same}) "
                f"SELECT '{place}.' || n, {changed}, created - n, 'staff', 0, {same} "
                "FROM numbers, tickets WHERE id = ?",
                original,
            )


@pytest.mark.parametrize("analysed", ["never", "before the crowd", "after the crowd"])
async def test_postgresql_reads_through_no_crowd(postgres_server, postgres, analysed):
    schema = postgres.partition("schema=")[2]
    async with open_gate(f"{postgres}&application_name={schema}") as gate:
        await work(gate)
        postgres_server.sql(f"ALTER TABLE {schema}.tickets SET (autovacuum_enabled = false)")
        if analysed == "before the crowd":
            postgres_server.sql(f"ANALYZE {schema}.tickets")
        await work(gate)
        # A caller cannot have a long history in the minute before a new table is first analysed.
        add_crowds(gate, OTHERS if analysed == "never" else OTHERS + OWN_HISTORY)
        if analysed == "after the crowd":
            postgres_server.sql(f"ANALYZE {schema}.tickets")
        await work(gate)

    # A connection reports what it has read when it ends.
    postgres_server.hang_up()
    connected = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
    await until(lambda: not postgres_server.sql(connected, schema))
    ours = "schemaname = %s AND relname = 'tickets'"
    read = postgres_server.sql(
        f"SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE {ours} "
        f"UNION SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE {ours}",
        schema,
        schema,
    )
    assert dict(read)["tickets_pkey"] > 0
    assert {name: entries for name, entries in read if entries >= CROWD} == {}


async def test_sqlite_reads_through_no_crowd(tmp_path, monkeypatch):
    connect, hundreds = sqlite3.connect, []

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: hundreds.append(1), 100)
        return connection

    async def steps():
        hundreds.clear()
        await work(gate)
        return len(hundreds)

    monkeypatch.setattr(sqlite3, "connect", counting)
    async with open_gate(str(tmp_path / "store.db")) as gate:
        before = await steps()
        add_crowds(gate, OTHERS + OWN_HISTORY)
        assert await steps() < 1.5 * before
