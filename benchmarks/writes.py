"""Durable writes on PostgreSQL, with fsync on, beside a DBOS workflow with an id and no step."""

import asyncio
import itertools
import json
import logging
import multiprocessing
import random
import socket
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection

from benchmarks.harness import Row, main, middle_pair
from callgate import UNATTENDED, Budget, Caller, Gate
from tests.cluster.servers import Pooler, PostgresServer

_AREA = "Durable writes"
_SECONDS, _TURNS = 0.6, 15
_CALLERS = [Caller(f"user_{number}") for number in range(500)]
_PAST_WRITES = 1_000_000
_NAMES = {
    "plain": "",
    "blocking": ", a sync tool",
    "retried": ", one call in 100 a retry",
    "locked": ", a check and a lock",
    "approved": ", locked and approved",
    "caller": ", a budget for each caller",
    "tenant": ", one budget for all callers",
}
Write = Callable[[int], Awaitable[None]]
Side = Callable[[Connection], None]


def build(store: str) -> Gate:
    gate = Gate("writes", store)

    async def allowed(order: int, caller: Caller) -> None: ...

    async def pay(order: int, amount: int) -> int:
        return amount

    def pay_blocking(order: int, amount: int) -> int:
        return amount

    gate.write(pay, name="plain", approval=UNATTENDED)
    gate.write(pay_blocking, name="blocking", approval=UNATTENDED)
    gate.write(pay, name="retried", approval=UNATTENDED)
    gate.write(pay, name="locked", approval=UNATTENDED, check=allowed, lock="order")
    gate.write(pay, name="approved", approval="staff", check=allowed, lock="order")
    for scope in ("caller", "tenant"):
        budget = Budget(scope, 10**12, amount="amount", scope=scope)
        gate.write(pay, name=scope, approval=UNATTENDED, budget=budget)
    return gate


async def _take_turns(
    write: Write, at_once: int, turns: Connection, after: Callable[[], object] = lambda: None
) -> None:
    """Sends its writes a second each time that it is asked. `after` finishes deferred work."""
    numbers = itertools.count(random.randrange(10**15))  # So that no two runs share a key.

    async def client(until: float) -> int:
        done = 0
        while time.monotonic() < until:
            await write(next(numbers))
            done += 1
        return done

    while await asyncio.to_thread(turns.recv):
        began = time.monotonic()
        counts = await asyncio.gather(*(client(began + _SECONDS) for _ in range(at_once)))
        after()
        turns.send(sum(counts) / (time.monotonic() - began))


def ours(tool: str, at_once: int, store: str, turns: Connection) -> None:
    staff = Caller("staff_1", "staff")

    async def write(number: int) -> None:
        if tool == "retried" and number % 100 == 0:
            number -= 75
        session = gate.session(_CALLERS[number % len(_CALLERS)])
        result = await session.call(tool, {"order": number, "amount": 5}, key=str(number))
        if tool == "approved":
            result = await gate.approve(result.ticket, by=staff)
        assert result.ok, result

    async def measure() -> None:
        async with gate:
            await _take_turns(write, at_once, turns, after=gate.engine.ledger.chain.finish)

    gate = build(store)
    asyncio.run(measure())


def theirs(at_once: int, store: str, turns: Connection) -> None:
    from dbos import DBOS, SetWorkflowID

    url = store if "://" in store else f"sqlite:///{store}"
    DBOS(config={"name": "writes", "system_database_url": url, "log_level": "ERROR"})
    logging.disable(logging.WARNING)

    @DBOS.workflow()
    async def pay(order: int, amount: int) -> int:
        return amount

    async def write(number: int) -> None:
        with SetWorkflowID(str(number)):
            assert await pay(number, 5) == 5

    async def measure() -> None:
        DBOS.launch()
        await _take_turns(write, at_once, turns)

    asyncio.run(measure())


@contextmanager
def _started(side: Side, replicas: int) -> Iterator[Callable[[], float]]:
    """Each replica is a process of its own. Gives a way to have them all take one turn."""
    pipes, processes = [], []

    def turn() -> float:
        for pipe in pipes:
            pipe.send(True)
        if not all(pipe.poll(120) for pipe in pipes):
            raise TimeoutError("A side did not finish its turn.")
        return sum(pipe.recv() for pipe in pipes)

    try:
        for _ in range(replicas):
            near, far = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(target=side, args=(far,))
            process.start()
            far.close()
            pipes.append(near)
            processes.append(process)
            turn()  # To warm up.
        yield turn
    finally:
        for process in processes:
            process.kill()
            process.join()


def _in_turns(peer: Side, *sides: Side, replicas: int = 1) -> list[tuple[float, float]]:
    """Each side's rate beside the peer's. Turns are short, so a busy moment falls on all alike."""
    with ExitStack() as stack:
        turns = [stack.enter_context(_started(each, replicas)) for each in (peer, *sides)]
        rounds = [[turn() for turn in turns] for _ in range(_TURNS)]
    peers, *rates = zip(*rounds, strict=True)
    return [middle_pair(zip(each, peers, strict=True)) for each in rates]


def _delay(listener: socket.socket, port: int, seconds: float) -> None:
    """A proxy that holds back what each client sends, and so adds to every round trip."""

    async def pass_on(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, wait: float
    ) -> None:
        later = asyncio.get_running_loop().call_later  # As on a wire, parts travel together.
        while data := await reader.read(2**20):
            later(wait, writer.write, data)
        later(wait, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        both = pass_on(reader, server_writer, seconds), pass_on(server_reader, writer, 0)
        await asyncio.gather(*both, return_exceptions=True)

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


@contextmanager
def _a_millisecond_away(server: PostgresServer) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy = multiprocessing.Process(target=_delay, args=(listener, server.port, 0.001))
        proxy.start()
        try:
            yield server.url_at(listener.getsockname()[1])
        finally:
            proxy.kill()


def _compared(
    where: str, store: str, their_store: str, at_once: int, tools: list[str], replicas: int = 1
) -> Iterator[Row]:
    sides = (partial(ours, tool, at_once, store) for tool in tools)
    pairs = _in_turns(partial(theirs, at_once, their_store), *sides, replicas=replicas)
    for tool, (rate, peer) in zip(tools, pairs, strict=True):
        case = f"{where}, {f'{at_once} at once' if at_once > 1 else 'alone'}{_NAMES[tool]}"
        yield Row(_AREA, case, rate, peer, "DBOS", "writes/s", higher_is_better=True)


def _fill(server: PostgresServer) -> None:
    """A day's writes by every caller: their tickets, and each budget's sum with every slot used."""
    own = {
        "id": "'past_' || n",
        "caller": f"'user_' || mod(n, {len(_CALLERS)})",
        "tool": "CASE WHEN mod(n, 3) = 0 THEN 'tenant' ELSE 'caller' END",
        "fingerprint": "md5(n::text)",
    }
    for column in ("created", "started", "ended"):
        own[column] = f"{column} - n * {80_000 / _PAST_WRITES}"
    where = "table_schema = 'callgate' AND table_name = 'tickets'"
    listed = server.sql(f"SELECT column_name FROM information_schema.columns WHERE {where}")
    columns = [name for (name,) in listed]
    server.sql(
        f"INSERT INTO callgate.tickets ({', '.join(columns)}) "
        f"SELECT {', '.join(own.get(name, name) for name in columns)} "
        "FROM (SELECT * FROM callgate.tickets WHERE tool = 'caller' LIMIT 1) AS one, "
        f"generate_series({_PAST_WRITES}, 1, -1) AS n"
    )
    times = [time.time() - 864 * slot for slot in range(99, 0, -1)]
    *earlier, newest = [[at, at, "100"] for at in times]
    total = json.dumps([newest, earlier, str(100 * len(earlier)), times[0], times[-1], 86_400])
    sums = server.sql(
        "UPDATE callgate.marks SET value = %s WHERE left(value, 2) = '[[' RETURNING 1", total
    )
    assert len(sums) == len(_CALLERS) + 1
    server.sql("VACUUM ANALYZE")
    server.sql("CHECKPOINT")


def budgets() -> Iterator[Row]:
    """The row with no budget shows what a large store itself costs."""
    scopes = ["caller", "tenant"]
    with PostgresServer() as new, PostgresServer() as old:
        yield from _compared("PostgreSQL", old.url, old.url, 32, scopes)
        _fill(old)
        for tool in ("plain", *scopes):
            [(after, before)] = _in_turns(*(partial(ours, tool, 32, x.url) for x in (new, old)))
            case = f"PostgreSQL after a million writes, 32 at once{_NAMES[tool]}"
            yield Row(_AREA, case, after, before, "a new store", "writes/s", higher_is_better=True)


def run() -> Iterator[Row]:
    two = ["plain", "locked"]
    with PostgresServer() as server:
        url = server.url
        yield from _compared("PostgreSQL", url, url, 32, two)
        yield from _compared("PostgreSQL", url, url, 32, ["blocking", "retried", "approved"])
        yield from _compared("PostgreSQL", url, url, 1, ["plain", "blocking"])
        yield from _compared("PostgreSQL, two replicas", url, url, 32, ["plain"], replicas=2)
        with _a_millisecond_away(server) as far:
            yield from _compared("PostgreSQL 1 ms away", far, far, 32, ["plain"])
            yield from _compared("PostgreSQL 1 ms away", far, far, 1, ["plain"])
        with Pooler(server) as pooler:  # DBOS needs session features, so it goes direct.
            yield from _compared("PostgreSQL behind PgBouncer", pooler.url, url, 32, ["plain"])
        for setting in ("commit_siblings = 0", "commit_delay = 2000"):  # A pause before each flush.
            server.sql(f"ALTER SYSTEM SET {setting}")
        server.sql("SELECT pg_reload_conf()")
        yield from _compared("PostgreSQL with a 2 ms flush", url, url, 32, ["plain"])
    yield from budgets()
    with tempfile.TemporaryDirectory() as folder:
        stores = f"{folder}/ours.db", f"{folder}/theirs.db"
        yield from _compared("SQLite", *stores, 32, two)
        yield from _compared("SQLite", *stores, 1, ["plain"])


if __name__ == "__main__":
    main(run)
