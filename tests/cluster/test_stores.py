import asyncio
import itertools
import logging
import math
import os
import signal
import sqlite3
import subprocess
import sys
import time
import traceback
from contextlib import closing

import pytest

from callgate import CALLER, UNATTENDED, Caller, DefinitionError, Denied, Gate, StoreError
from callgate.core.calls import lookups, retries
from callgate.core.calls.attempt import Attempt
from tests.cluster.apps import ANN, STAFF, pay, paying, reaches, until
from tests.cluster.servers import PASSWORD, Missing, Pooler, Wire, free_port
from tests.core.clock import pass_the_deadline


@pytest.fixture
def wire(postgres_server, postgres):
    with Wire(postgres_server) as wire:
        wire.store = f"{wire.url}?{postgres.partition('?')[2]}"
        yield wire


async def test_replicas_that_start_together_migrate_once_and_share_a_write(store):
    replicas = [paying(store) for _ in range(6)]
    results = await asyncio.gather(*(pay(gate, 1) for gate, _ in replicas))
    assert len({result.ticket for result in results}) == 1
    for gate, _ in replicas:
        await gate.aclose()
    assert [order for _, ran in replicas for order in ran] == [1]


async def test_a_store_from_a_newer_release_is_refused(store):
    gate, ran = paying(store)
    async with Gate("shop", store) as newer, gate:
        await newer.engine.store.write(
            lambda tx: tx.run("INSERT INTO callgate_migrations VALUES ('9')")
        )
        with pytest.raises(StoreError, match="newer callgate"):
            await gate.tickets()
        assert ((await pay(gate, 1)).status, ran) == ("unavailable", [])
        await newer.engine.store.write(
            lambda tx: tx.run("DELETE FROM callgate_migrations WHERE name = '9'")
        )


async def test_one_faulty_query_does_not_undo_those_that_share_its_commit(store):
    def add(tx, name):
        tx.insert("marks", ["name"], [(name,)])

    async with Gate("shop", store) as gate:
        names = [*map(str, range(40)), "7", *map(str, range(40, 80))]
        writes = (gate.engine.store.write(add, name) for name in names)
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [isinstance(each, StoreError) for each in outcomes if each] == [True]
        assert await gate.engine.store.read(lambda tx: tx.one("SELECT COUNT(*) FROM marks")) == (
            80,
        )


async def test_a_deadlock_is_tried_again(postgres):
    first_tries = {"a": asyncio.Event(), "b": asyncio.Event()}
    loop = asyncio.get_running_loop()

    def cross(tx, mine, other):
        tx.serialize(mine)
        tx.one("SELECT 1")
        loop.call_soon_threadsafe(first_tries[mine].set)
        asyncio.run_coroutine_threadsafe(first_tries[other].wait(), loop).result()
        tx.serialize(other)
        return tx.one("SELECT ?", mine)

    async with Gate("shop", postgres) as gate:
        await gate.tickets()
        both = gate.engine.store.write(cross, "a", "b"), gate.engine.store.write(cross, "b", "a")
        assert await asyncio.gather(*both) == [("a",), ("b",)]


async def test_times_come_from_the_databases_clock(postgres, postgres_server, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    gate, _ = paying(postgres, approval="staff")
    async with gate:
        ticket = await gate.ticket((await pay(gate, 1)).ticket)
    [(now,)] = postgres_server.sql("SELECT date_part('epoch', now())")
    assert now - 300 < ticket.created <= now


async def test_behind_a_pooler_it_leaves_the_applications_tables_and_settings_alone(
    postgres_server, postgres
):
    try:
        pooler = Pooler(postgres_server)
    except Missing as error:
        pytest.skip(str(error))
    postgres_server.sql("CREATE TABLE tickets AS SELECT 'theirs' AS id")
    settings = "SELECT name, setting FROM pg_settings WHERE source = 'session'"
    with pooler:
        url = f"{pooler.url}?{postgres.partition('?')[2]}"
        (one, ran), (two, more) = (paying(url, approval="staff", lock="order") for _ in "12")
        async with one, two:
            tickets = [(await pay(one, order)).ticket for order in range(20)]
            for ticket in tickets:
                await asyncio.gather(one.approve(ticket, by=STAFF), two.approve(ticket, by=STAFF))
            assert sorted(ran + more) == list(range(20))
            for _ in range(8):  # Each of the pooler's connections in turn.
                assert pooler.sql("SELECT * FROM tickets") == [("theirs",)]
                assert {name for name, _ in pooler.sql(settings)} <= {"application_name"}
                assert pooler.sql("SELECT * FROM pg_prepared_statements") == []
            held = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"
            await until(lambda: not pooler.sql(held))  # The audit may be in a transaction.
    postgres_server.sql("DROP TABLE tickets")


async def test_a_role_that_owns_only_its_schema_is_enough(postgres_server):
    postgres_server.sql(
        "CREATE ROLE small LOGIN PASSWORD 'x'; CREATE SCHEMA own AUTHORIZATION small"
    )
    gate, _ = paying(f"postgresql://small:x@127.0.0.1:{postgres_server.port}/postgres?schema=own")
    async with gate:
        assert (await pay(gate, 1)).ok


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://app:hunter2@127.0.0.1:{closed}/postgres",
        "postgresql://app@127.0.0.1:{port}/postgres?password=hunter2",
        "postgresql://app:x@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://app:hunter2/x@127.0.0.1:{port}/postgres",
        "postgresql://app:1/hunter2@127.0.0.1:{port}/postgres",
        "postgresql://app:hunter2%zz@127.0.0.1:{port}/postgres",
        "postgresql://app:hunter2@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql://app:hunter2@127.0.0.1:{port}/postgres?schema=a;b",
        "postgresql+psycopg://app:hunter2@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
async def test_no_error_or_log_shows_the_password(url, postgres_server, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises((StoreError, DefinitionError)) as caught:
        await Gate("shop", url.format(port=postgres_server.port, closed=free_port())).tickets()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def test_an_outage_refuses_writes_keeps_the_audit_and_ends_with_no_restart(wire, caplog):
    gate, ran = paying(wire.store)
    gate.read(lambda: "here", name="look")
    async with gate:
        assert (await pay(gate, 1)).ok
        wire.down = True
        wire.cut()
        refused = [await pay(gate, order) for order in range(2, 50)]
        assert {result.status for result in refused} == {"unavailable"}
        assert not gate.engine.watch.active, "a refused write must leave nothing in memory"
        assert (await gate.session(ANN).call("look")).ok
        wire.down = False
        assert (await pay(gate, 2)).ok
        assert ran == [1, 2]
        assert len(await gate.audit(status="unavailable")) == 48
        assert len(await gate.audit(tool="look")) == 1
    assert 1 <= caplog.text.count("pay was refused") < 12
    assert PASSWORD not in caplog.text


async def test_a_read_cannot_write(postgres):
    async with Gate("shop", postgres) as gate:
        with pytest.raises(StoreError, match="read-only"):
            await gate.engine.store.read(lambda tx: tx.run("DELETE FROM calls"))


async def test_connections_that_died_while_idle_cost_no_call(postgres, postgres_server):
    gate, _ = paying(postgres)
    async with gate:
        await asyncio.gather(*(pay(gate, order) for order in range(20)))
        await gate.audit()
        ending = postgres_server.hang_up()
        still_there = "SELECT 1 FROM pg_stat_activity WHERE pid = ANY(%s)"
        await until(lambda: not postgres_server.sql(still_there, ending))
        assert (await pay(gate, 100)).ok


@pytest.mark.slow
async def test_a_connection_that_hangs_is_given_up_and_its_write_never_runs(wire):
    gate, ran = paying(wire.store)
    async with gate:
        assert (await pay(gate, 1)).ok
        wire.hanging = True
        assert (await pay(gate, 2)).status == "unavailable"
        wire.hanging = False
        await until(lambda: not gate.engine.watch.active)
        assert (await pay(gate, 3)).ok
        assert ran == [1, 3]


async def test_a_claim_whose_commit_went_unanswered_ends_failed_and_not_in_doubt(wire):
    gate, ran = paying(wire.store)
    async with gate:
        wire.lose_commit = lambda sent: b"INSERT INTO tickets" in sent
        assert (await pay(gate, 1)).status == "unavailable"
        [ticket] = await gate.tickets()
        await reaches(gate, ticket.id, "failed")
        assert ran == []
        wire.lose_commit = lambda sent: False
        assert ((await pay(gate, 1)).status, ran) == ("unavailable", [])  # A replay of its id.


@pytest.mark.parametrize("then", ["closes", "retries at once"])
async def test_a_key_whose_claim_went_unanswered_in_an_outage_runs_afterwards(
    wire, monkeypatch, then
):
    def lose_and_stay_down(sent):
        wire.down |= (lost := b"INSERT INTO tickets" in sent)
        return lost

    def end_the_outage():
        wire.down, wire.lose_commit = False, lambda sent: False

    (gate, ran), (later, ran_later) = paying(wire.store, timeout=120), paying(wire.store)
    async with gate:
        wire.lose_commit = lose_and_stay_down
        if then == "retries at once":
            monkeypatch.setattr("callgate.core.calls.attempt.BEAT_SECONDS", 1000)
        assert (await pay(gate, 1, key="one")).retryable
        [attempt] = gate.engine.watch.active.values()
        if then == "closes":
            asyncio.get_running_loop().call_later(0.3, end_the_outage)
        else:
            await until(lambda: attempt._next_try > time.monotonic() + 500)
            end_the_outage()
            assert (await pay(gate, 1, key="one")).retryable
            attempt.tick(math.inf)
    async with later:
        assert (await pay(later, 1, key="one")).ok
    assert (ran, ran_later) == ([], [1])


async def test_a_retry_that_meets_a_call_off_halfway_may_try_again(store, monkeypatch):
    (gate, ran), (other, ran_too) = paying(store, timeout=120), paying(store, timeout=120)
    claimed, news = [], lookups.news

    async def call_it_off_first(engine, ticket):
        claimed[0].tick(math.inf)
        await first
        return await news(engine, ticket)

    async with gate, other:
        with monkeypatch.context() as patch:
            patch.setattr(Attempt, "_launch", lambda attempt: claimed.append(attempt))
            patch.setattr(lookups, "news", call_it_off_first)
            first = asyncio.create_task(pay(gate, 1, key="one"))
            await until(lambda: claimed)
            assert (await pay(other, 1, key="one")).retryable
        assert (await pay(other, 1, key="one")).ok
    assert (ran, ran_too) == ([], [1])


async def test_a_write_that_could_not_start_in_time_runs_when_it_is_sent_again(store, monkeypatch):
    gate, ran = paying(store)

    def call():
        return gate.session(ANN).call("pay", {"order": 1}, key="one")

    async with gate:
        with monkeypatch.context() as patch:
            patch.setattr(Attempt, "_launch", lambda attempt: attempt.tick(math.inf))
            first = await call()
        assert (first.status, first.retryable, ran) == ("timeout", True, [])
        second, third = await call(), await call()
        assert (second.ok, third.repeated, third.ticket, ran) == (True, True, second.ticket, [1])
        assert (await gate.ticket(first.ticket)).state == "failed"


async def test_a_ticket_that_changed_during_its_run_is_not_quoted_in_the_servers_log(
    postgres, postgres_server
):
    gate, change = Gate("shop", postgres), "UPDATE tickets SET version = version + 1"

    @gate.write(approval=UNATTENDED, timeout=120)
    async def greet(name: str) -> None:
        await gate.engine.store.write(lambda tx: tx.run(change))

    async with gate:
        assert (await gate.session(ANN).call("greet", {"name": "Zebedee"})).ok
        assert len(await gate.tickets("done")) == 1
    log = (postgres_server.folder / "log").read_bytes()
    assert b'integer: "Harmless' in log
    assert b"Zebedee" not in log


async def test_a_client_that_leaves_during_the_claim_puts_no_error_in_the_servers_log(
    postgres, postgres_server
):
    (gate, _), errors = paying(postgres, timeout=120), postgres_server.wrong_presumptions
    async with gate:
        assert (await pay(gate, 0)).ok
        before, call = errors(), asyncio.create_task(pay(gate, 1))
        while not (gate.engine.watch.active or call.done()):
            await asyncio.sleep(0)
        call.cancel()
        await until(lambda: not gate.engine.watch.active)
        assert (len(await gate.tickets("done")), errors()) == (2, before)


async def test_a_queued_write_whose_commit_went_unanswered_is_not_called_undone(wire):
    gate, _ = paying(wire.store, queue="q")
    async with gate:
        wire.lose_commit = lambda sent: b"INSERT INTO tickets" in sent
        assert (await pay(gate, 1)).status == "running"

        def lose_and_stay_down(sent):
            wire.down |= (lost := b"INSERT INTO tickets" in sent)
            return lost

        wire.lose_commit = lose_and_stay_down
        assert (await pay(gate, 2)).status == "in_doubt"
        wire.down = False
        assert len(await gate.tickets("approved")) == 2


async def test_an_approval_whose_commit_went_unanswered_runs_by_itself(wire, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.05)
    gate, ran = paying(wire.store, approval="staff")
    async with gate:
        ticket = (await pay(gate, 1)).ticket
        wire.lose_one_commit(b"INSERT INTO tickets")
        with pytest.raises(StoreError):
            await gate.approve(ticket, by=STAFF)
        await reaches(gate, ticket, "done")
    assert ran == [1]


async def test_a_close_in_an_outage_says_so_and_hides_no_other_error(wire, caplog):
    gate, _ = paying(wire.store)
    wire.down = True
    with pytest.raises(ZeroDivisionError):
        async with gate:
            await pay(gate, 1)
            raise ZeroDivisionError
    assert "closed with audit records not stored" in caplog.text
    with pytest.raises(StoreError):
        async with gate:
            await until(lambda: gate.engine.audit_log._failing)
    wire.down = False
    async with gate:
        assert len(await gate.audit(status="unavailable")) == 1
    assert "The store is back" in caplog.text


async def test_an_outcome_reached_during_an_outage_is_stored_after_it(wire, caplog):
    gate, _ = paying(wire.store)

    @gate.write(approval="staff")
    def unplug() -> str:
        wire.down = True
        wire.cut()
        return "done anyway"

    async with gate:
        ticket = (await gate.session(ANN).call("unplug")).ticket
        assert (await gate.approve(ticket, by=STAFF)).ok
        wire.down = False
        await reaches(gate, ticket, "done")
    assert f"Ticket {ticket} is stored now." in caplog.text


async def test_closing_waits_for_the_store_to_take_an_outcome(wire):
    gate, _ = paying(wire.store)

    @gate.write(approval=UNATTENDED, timeout=120)
    def unplug() -> None:
        wire.down = True
        wire.cut()

    async with gate:
        ticket = (await gate.session(ANN).call("unplug")).ticket
        asyncio.get_running_loop().call_later(0.3, setattr, wire, "down", False)
    async with paying(wire.store)[0] as later:
        assert (await later.ticket(ticket)).state == "done"


async def test_closing_does_not_wait_for_writes_that_begin_later():
    gate, _ = paying(":memory:", timeout=120)

    async def keep_paying(first):
        for order in itertools.count(first, 100):
            await pay(gate, order)

    async with gate:
        clients = [asyncio.create_task(keep_paying(first)) for first in range(100)]
        await until(lambda: gate.engine.watch.active)
        await asyncio.wait_for(gate.engine.watch.drain(), 60)
        assert all([each.cancel() for each in clients])  # noqa: C419
        await asyncio.wait(clients)


def test_an_outcome_that_is_lost_at_exit_is_logged(tmp_path):
    script = (
        "import os, sys, callgate\n"
        "gate = callgate.Gate('shop', sys.argv[1])\n"
        "@gate.write(approval=callgate.UNATTENDED)\n"
        "def unplug() -> None: os.rename(sys.argv[1], sys.argv[1] + '.gone')\n"
        "print(gate.session(callgate.Caller('ann')).call_sync('unplug').ticket)\n"
    )
    command = [sys.executable, "-c", script, tmp_path / "store.db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"Ticket {done.stdout.strip()} (unplug) ended ok. If the store" in done.stderr


async def test_a_write_that_outruns_its_timeout_is_logged(caplog):
    gate, has_begun, may_end = Gate("shop", ":memory:"), asyncio.Event(), asyncio.Event()

    @gate.write(approval=UNATTENDED)
    async def stall() -> None:
        has_begun.set()
        await may_end.wait()

    async with gate:
        call = asyncio.create_task(gate.session(ANN).call("stall"))
        await has_begun.wait()
        pass_the_deadline(gate)
        ticket = (await call).ticket
        may_end.set()
    assert f"Ticket {ticket} (stall) has outrun its timeout." in caplog.text


async def test_a_frozen_process_loses_the_locks_of_its_transaction(postgres):
    script = (
        "import os, signal, sys, callgate\n"
        "store = callgate.Gate('shop', sys.argv[1]).engine.store\n"
        "with store.database().transaction(write=True) as tx:\n"
        "    tx.serialize('key'); tx.one('SELECT 1'); os.kill(os.getpid(), signal.SIGSTOP)"
    )

    async def take():
        try:
            return await gate.engine.store.write(
                lambda tx: tx.serialize("key") or tx.one("SELECT 1")
            )
        except StoreError:
            return None

    with subprocess.Popen([sys.executable, "-c", script, postgres]) as frozen:
        try:
            assert os.WSTOPSIG(os.waitpid(frozen.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
            async with Gate("shop", postgres) as gate:
                assert await until(take) == (1,)
        finally:
            frozen.kill()


async def test_while_sqlite_is_locked_new_writes_are_refused_without_waiting_in_line(tmp_path):
    gate, ran = paying(tmp_path / "store.db")
    async with gate:
        await gate.tickets()
        with closing(sqlite3.connect(tmp_path / "store.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            waiting = []
            # A call that is over at its task's first step has waited for nothing.
            while not (waiting and waiting[-1].done()):
                await asyncio.sleep(0.005)
                waiting.append(asyncio.create_task(pay(gate, len(waiting))))
                await asyncio.sleep(0)
                assert len(waiting) < 4000
            assert waiting[-1].result().status == "unavailable"
        results = await asyncio.gather(*waiting)
        await until(lambda: not gate.engine.watch.active)
        assert sorted(ran) == [order for order, result in enumerate(results) if result.ok]
        assert (await pay(gate, -1)).ok


async def test_a_write_can_hold_a_thousand_locks(store):
    gate, _ = paying(store)

    @gate.write(approval="staff", lock="orders")
    def cancel(orders: list[int]) -> int:
        return len(orders)

    async with gate:
        ticket = (await gate.session(ANN).call("cancel", {"orders": list(range(1000))})).ticket
        assert (await gate.approve(ticket, by=STAFF)).value == 1000


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="UTF8"):
        await Gate("shop", postgres_server.url.removesuffix("postgres") + "latin").tickets()


@pytest.mark.parametrize(
    ("approval", "by", "ending"),
    [
        (CALLER, STAFF, "Only its caller may confirm it."),
        ("staff", Caller("eve"), 'It needs the role "staff".'),
        ("staff", Caller("ann", "staff"), "held by someone other than its caller."),
        ("staff", Caller("bob", "staff", tenant="other"), "ticket {ticket}."),
    ],
)
async def test_a_denied_decision_says_why_within_the_tenant(approval, by, ending):
    gate, _ = paying(":memory:", approval=approval)
    ticket = (await pay(gate, 1)).ticket
    with pytest.raises(Denied) as caught:
        await gate.approve(ticket, by=by)
    assert str(caught.value).endswith(ending.format(ticket=ticket))


async def test_a_number_that_no_decimal_can_hold_is_invalid():
    gate = Gate("shop", ":memory:")
    gate.write(lambda arguments: None, name="set", schema={"type": "object"}, description="Set.")
    result = await gate.session(ANN).call("set", '{"x": 1e-9999999999999999999999}')
    assert result.status == "invalid"
