"""A transaction that is sent whole commits only if all that it presumed is true."""

import asyncio
import time
from contextlib import closing

import pytest

from callgate import StoreError
from callgate.store import Store, presuming
from tests.cluster.apps import until

ADD = "INSERT INTO calls (identity, ticket) VALUES (?, ?)"
FIND = "SELECT ticket FROM calls WHERE identity = ?"


@pytest.fixture
def database(postgres, monkeypatch):
    monkeypatch.setattr(presuming, "ARRIVAL_SECONDS", 60)
    monkeypatch.setattr(presuming, "SILENCE_SECONDS", 60)
    with closing(Store(postgres)) as store:
        yield store.database()


def adding(conveyor, identity, unless="nothing", ticket="t"):
    tx = conveyor.begin(durable=True)
    tx.serialize("key")
    assert tx.send(FIND, unless)() == []
    tx.send(ADD, identity, ticket)
    return tx


async def outcomes(conveyor, *transactions, count=None):
    found = []
    for tx in transactions:
        conveyor.send(tx)
    await until(
        lambda: found.extend(conveyor.outcomes()) or len(found) == (count or len(transactions))
    )
    return [has_committed for _, has_committed in found]


def stored(database):
    with database.transaction(write=False) as tx:
        return [name for (name,) in tx.all("SELECT identity FROM calls ORDER BY identity")]


async def test_a_row_that_is_found_undoes_its_transaction_and_all_behind_it(database):
    with database.conveyor() as conveyor:
        batches = adding(conveyor, "a"), adding(conveyor, "b", unless="a"), adding(conveyor, "c")
        assert await outcomes(conveyor, *batches) == [True, False, False]
    assert stored(database) == ["a"]


async def test_it_finds_a_row_that_was_written_while_it_waited_for_its_lock(
    database, postgres_server
):
    with database.conveyor() as conveyor:
        with database.transaction(write=True, patient=True) as holder:
            holder.serialize("key")
            holder.run(ADD, "a", "t")
            conveyor.send(adding(conveyor, "b", unless="a"))
            await until(lambda: postgres_server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert await outcomes(conveyor, count=1) == [False]
    assert stored(database) == ["a"]


async def test_it_does_not_wait_long_for_a_lock(database, monkeypatch):
    monkeypatch.setattr(presuming, "ARRIVAL_SECONDS", 0.05)
    with database.conveyor() as conveyor, database.transaction(write=True, patient=True) as holder:
        holder.serialize("key")
        holder.one("SELECT 1")
        no_limit = conveyor.begin(durable=False)
        no_limit.send("SET LOCAL statement_timeout = 0")
        no_limit.serialize("key")
        no_limit.send(ADD, "a", "t")
        assert await outcomes(conveyor, no_limit) == [False]


async def test_one_that_arrives_late_never_commits(database, monkeypatch):
    monkeypatch.setattr(presuming, "ARRIVAL_SECONDS", 0.05)
    with database.conveyor() as conveyor:
        late = adding(conveyor, "a")
        await asyncio.sleep(0.1)
        assert await outcomes(conveyor, late) == [False]


@pytest.mark.parametrize("error", [-3600, 3600])
async def test_one_with_a_wrong_time_does_not_commit_and_the_next_conveyor_has_it_right(
    database, error
):
    with database.conveyor() as conveyor:
        database._clock.closest += error
        assert await outcomes(conveyor, adding(conveyor, "a")) == [False]
    with database.conveyor() as conveyor:
        assert await outcomes(conveyor, adding(conveyor, "a")) == [True]


def test_its_time_is_never_before_one_that_this_process_has_used(database):
    with database.conveyor() as conveyor:
        for _ in range(200):
            with database.transaction(write=False) as tx:
                earlier = tx.now
            assert earlier < conveyor.begin(durable=True).now <= time.time()


async def test_more_than_the_socket_takes_is_sent_in_parts(database):
    with database.conveyor() as conveyor:
        with database.transaction(write=True, patient=True) as holder:
            holder.serialize("key")
            holder.one("SELECT 1")
            conveyor.send(adding(conveyor, "a", ticket="x" * 30_000_000))
            assert conveyor.has_unsent
        assert await outcomes(conveyor, count=1) == [True]


async def test_text_that_cannot_be_sent_leaves_it_usable(database):
    with database.conveyor() as conveyor:
        assert not any(conveyor.send(adding(conveyor, text)) for text in ("\0", "\ud800"))
        assert await outcomes(conveyor, adding(conveyor, "a")) == [True]


def test_a_statement_that_needs_its_answer_is_refused(database):
    with database.conveyor() as conveyor, pytest.raises(StoreError, match="cannot wait"):
        conveyor.begin(durable=True).one(FIND, "a")


async def test_its_connection_goes_back_as_it_was(database):
    asked = "SELECT pg_backend_pid(), current_setting('lock_timeout')"
    with database.transaction(write=True) as tx:
        before = tx.one(asked)
    with database.conveyor() as conveyor:
        batches = adding(conveyor, "a"), adding(conveyor, "b", unless="a")
        assert await outcomes(conveyor, *batches) == [True, False]
    with database.transaction(write=True) as tx:
        assert tx.one(asked) == before
