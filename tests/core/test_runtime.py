import asyncio
import contextvars
import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import pytest

from callgate import UNATTENDED, Breaker, Call, Gate, Limits, NotFound, Retryable
from callgate.core.runtime.loops import Overdue, for_running_loop
from tests.core.clock import movable_clock, pass_the_deadline
from tests.core.people import ANN


@pytest.fixture
async def gate():
    async with Gate("test", ":memory:", limits=Limits(threads_per_tool=40)) as gate:
        yield gate


async def test_forty_blocking_tools_run_at_once_off_the_loop(gate):
    barrier = threading.Barrier(40, timeout=20)
    gate.read(lambda: barrier.wait(), name="meet")
    results = await asyncio.gather(*(gate.session(ANN).call("meet") for _ in range(80)))
    assert sorted(each.value for each in results) == sorted([*range(40)] * 2)


async def test_a_hung_tool_starves_no_other(gate):
    release, entered = threading.Event(), []
    gate.read(lambda: entered.append(1) or release.wait(), name="hang", timeout=0.5)
    gate.read(lambda: "pong", name="ping")
    results = await asyncio.gather(*(gate.session(ANN).call("hang") for _ in range(200)))
    assert {(each.status, each.retryable) for each in results} == {("timeout", True)}
    assert (await gate.session(ANN).call("ping")).value == "pong"
    assert len(entered) <= 40
    release.set()


async def sleeps():
    await asyncio.sleep(60)


async def swallows():
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(60)


async def never_gives_up():
    while True:
        await swallows()


async def spins():
    while True:
        await asyncio.sleep(0)


async def awaits_a_stubborn_task():
    async def stubborn():
        await swallows()
        await asyncio.sleep(60)

    await asyncio.create_task(stubborn())


@pytest.mark.parametrize("hang", [sleeps, swallows, never_gives_up, spins, awaits_a_stubborn_task])
async def test_an_async_tool_or_check_ends_at_its_deadline(gate, hang):
    gate.read(hang, name="tool", timeout=0.05)
    gate.read(lambda: 1, name="checked", check=hang, timeout=0.05)
    async with asyncio.timeout(20):
        for name in ("tool", "checked"):
            assert (await gate.session(ANN).call(name)).status == "timeout"
            assert asyncio.current_task().cancelling() == 0


async def test_a_tools_own_timeouts_and_task_groups_work(gate):
    @gate.read
    async def busy() -> int:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.sleep(60)
        async with asyncio.TaskGroup() as group:
            one = group.create_task(asyncio.sleep(0.01, 1))
        return one.result() + sum(await asyncio.gather(asyncio.sleep(0, 2), asyncio.sleep(0.01, 3)))

    assert (await gate.session(ANN).call("busy")).value == 6


async def test_cancelling_a_read_cancels_it_and_is_audited(gate):
    gate.read(sleeps)
    task = asyncio.create_task(gate.session(ANN).call("sleeps"))
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [record.status for record in await gate.audit()] == ["cancelled"]


@pytest.mark.parametrize(
    "error", [RuntimeError, SystemExit, StopIteration, TimeoutError, asyncio.CancelledError]
)
@pytest.mark.parametrize("options", [{}, {"cache": 5}])
async def test_a_crash_reaches_the_model_as_a_reference(gate, caplog, error, options):
    def blocking() -> str:
        raise error("password=CANARY")

    async def awaited() -> str:
        return blocking()

    for function in (blocking, awaited):
        gate.read(function, **options)
        caplog.clear()
        result = await gate.session(ANN).call(function.__name__)
        assert result.status == "failed"
        assert "CANARY" not in result.text
        assert "CANARY" in caplog.text
        assert result.text.split()[-1].strip(").") in caplog.text


async def test_threads_carry_context_variables(gate):
    request, seen = contextvars.ContextVar("request"), []

    def note():
        seen.append(request.get())

    gate.read(note, name="read", check=note)
    gate.write(note, name="write", approval=UNATTENDED)
    request.set("r1")
    await gate.session(ANN).call("read")
    await gate.session(ANN).call("write")
    await asyncio.to_thread(gate.session(ANN).call_sync, "read")
    assert seen == ["r1"] * 5


@pytest.mark.parametrize(("faults", "status"), [(2, "ok"), (3, "unavailable")])
async def test_a_read_is_tried_three_times_on_retryable(gate, faults, status):
    tries = []

    @gate.read
    async def flaky() -> None:
        tries.append(1)
        if len(tries) <= faults:
            raise Retryable("Busy.")

    assert ((await gate.session(ANN).call("flaky")).status, len(tries)) == (status, 3)


async def test_a_fallback_answers_a_fault_but_not_a_refusal(gate):
    async def price(how: str) -> str:
        if how == "hang":
            await asyncio.sleep(60)
        raise NotFound("No such item.") if how == "refuse" else OSError()

    options = {"fallback": lambda how: f"stale {how}", "cache": 60}
    gate.read(price, **options)
    gate.read(price, name="hasty_price", timeout=0.3, **options)
    session = gate.session(ANN)
    for name, how in [("hasty_price", "hang"), ("price", "crash"), ("price", "crash")]:
        result = await session.call(name, {"how": how})
        assert (result.value, result.cached) == (f"stale {how}", False)
    assert (await session.call("price", {"how": "refuse"})).status == "not_found"


async def test_a_breaker_rests_a_failing_tool_then_tries_it(gate, monkeypatch):
    healthy, lead = [False, False, True, True], movable_clock(monkeypatch)
    gate.read(lambda: 1 / healthy.pop(0), name="tool", breaker=Breaker(failures=2, seconds=60))
    statuses = [(await gate.session(ANN).call("tool")).status for _ in range(3)]
    lead[0] += 60
    statuses += [(await gate.session(ANN).call("tool")).status for _ in range(2)]
    assert statuses == ["failed", "failed", "unavailable", "ok", "ok"]


async def test_a_lifespan_opens_once_is_retried_and_closes():
    events = []

    @asynccontextmanager
    async def pool():
        events.append("open")
        if len(events) == 1:
            raise OSError("The database is starting.")
        await asyncio.sleep(0.01)
        yield "pool"
        events.append("close")

    gate = Gate("test", ":memory:", lifespan=pool)

    @gate.read
    def use(call: Call) -> str:
        return call.state

    assert (await gate.session(ANN).call("use")).status == "failed"
    results = await asyncio.gather(*(gate.session(ANN).call("use") for _ in range(5)))
    await gate.aclose()
    assert ({each.value for each in results}, events) == ({"pool"}, ["open", "open", "close"])


def test_one_gate_serves_many_loops_and_threads(store):
    gate, paid = Gate("test", store), []

    @gate.write(lock="order")
    async def pay(order: int, n: int) -> None:
        paid.append(n)

    def job(n):
        call = gate.session(ANN).call_sync("pay", {"order": 1, "n": n})
        if n % 2:
            return asyncio.run(gate.approve(call.ticket, by=ANN))
        return gate.approve_sync(call.ticket, by=ANN)

    with ThreadPoolExecutor(8) as threads:
        assert all(each.ok for each in threads.map(job, range(24)))
    assert sorted(paid) == [*range(24)]
    gate.close()


def program(body, *arguments):
    head = "import asyncio, os, sys, time\nfrom callgate import UNATTENDED, Caller, Gate\n"
    command = [sys.executable, "-W", "ignore", "-c", head + body, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    faults = [line for line in done.stderr.splitlines() if "has outrun its timeout" not in line]
    assert (done.returncode, faults) == (0, [])
    return done.stdout


def test_a_hung_tool_does_not_block_exit_and_exit_flushes_the_audit(store):
    program(
        """
gate = Gate("test", sys.argv[1])
gate.read(lambda: time.sleep(600), name="read", timeout=0.1)
gate.write(lambda: time.sleep(600), name="write", timeout=2, approval=UNATTENDED)
gate.tickets_sync()  # Opening the store is then no part of the write's two seconds.
asyncio.run(gate.session(Caller("ann")).call("write"))
gate.session(Caller("ann")).call_sync("read")
""",
        store,
    )
    gate = Gate("test", store)
    assert [record.status for record in gate.audit_sync()] == ["timeout", "in_doubt", "running"]
    gate.close()


def test_a_gate_that_was_used_works_in_a_forked_child(store):
    output = program(
        """
gate = Gate("test", sys.argv[1])
gate.write(lambda: "paid", name="pay", approval=UNATTENDED)
session = gate.session(Caller("ann"))
session.call_sync("pay")
if child := os.fork():
    os.waitpid(child, 0)
print(session.call_sync("pay").value, len(gate.tickets_sync()), flush=True)
""",
        store,
    )
    assert output == "paid 2\npaid 3\n"


def test_importing_loads_no_sdk_or_server():
    heavy = "{'openai', 'anthropic', 'google', 'mcp', 'starlette', 'psycopg', 'numpy', 'typer'}"
    assert program(f"print({heavy} & sys.modules.keys())") == "set()\n"


def test_a_normal_exit_lets_a_started_write_end(store):
    output = program(
        """
import threading
gate, begun = Gate("test", sys.argv[1]), threading.Event()

@gate.write(approval=UNATTENDED)
def pay() -> None:
    begun.set()
    time.sleep(0.5)
    print("paid", flush=True)

async def main():
    call = asyncio.create_task(gate.session(Caller("ann")).call("pay"))
    await asyncio.to_thread(begun.wait)

asyncio.run(main())
""",
        store,
    )
    gate = Gate("test", store)
    assert (output, [ticket.state for ticket in gate.tickets_sync()]) == ("paid\n", ["done"])
    gate.close()


def test_the_end_of_a_loop_waits_for_the_tasks_that_a_write_started(tmp_path, caplog):
    gate, steps = Gate("test", tmp_path / "store.db"), []
    answered = asyncio.Event()

    async def step(name):
        await answered.wait()
        await asyncio.sleep(0.1)
        steps.append(name)

    @gate.write(approval=UNATTENDED)
    async def transfer() -> None:
        pass_the_deadline(gate)
        await asyncio.gather(step("debit"), asyncio.wait_for(step("fee"), 20))
        await step("credit")

    async def request():
        result = await gate.session(ANN).call("transfer")
        answered.set()
        return result

    result = asyncio.run(request())
    assert (result.status, sorted(steps)) == ("in_doubt", ["credit", "debit", "fee"])
    assert [record for record in caplog.records if record.name == "asyncio"] == []
    gate.close()


async def test_finished_writes_leave_nothing_for_the_cycle_collector(gate):
    session, seen = gate.session(ANN), []

    @gate.write(approval=UNATTENDED)
    async def note(numbers: set[int]) -> None:
        seen.append(weakref.ref(numbers))

    gc.disable()
    try:
        for number in range(50):
            assert (await session.call("note", {"numbers": [number]})).ok
        assert sum(each() is not None for each in seen) < 10
    finally:
        gc.enable()


def test_a_forked_process_does_not_repeat_its_parents_ids():
    code = "import os; from callgate.core.values.keys import fresh\n"
    code += "fresh(); os.fork(); os.write(1, f'{fresh()} '.encode())"  # One write cannot be split.
    assert len(set(subprocess.check_output([sys.executable, "-c", code]).split())) == 2


async def test_an_alarm_that_takes_another_away_leaves_later_ones_ringing():
    alarms, loop = for_running_loop().alarms, asyncio.get_running_loop()
    taken, later, now = loop.create_future(), loop.create_future(), time.monotonic()
    alarms.set(lambda: alarms.pending.pop(taken), now)
    alarms.set(taken, now)
    alarms.set(later, now + 0.05)
    with pytest.raises(Overdue):
        await asyncio.wait_for(later, 60)
    assert not taken.done()


CTRL_C_ON_ANOTHER_THREAD = """
import asyncio, signal, sys, threading, time, callgate
gate = callgate.Gate("test", ":memory:")
def interrupt():
    time.sleep(0.2)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
def blocking() -> None:
    interrupt()
    time.sleep(300)
async def suspending() -> None:
    interrupt()
    await asyncio.sleep(300)
signal.signal(signal.SIGINT, signal.default_int_handler)
gate.read(globals()[sys.argv[1]], timeout=300)
try:
    gate.session(callgate.Caller("ann")).call_sync(sys.argv[1])
except KeyboardInterrupt:
    print("heard")
"""


@pytest.mark.parametrize("tool", ["blocking", "suspending"])
def test_a_sync_call_hears_a_ctrl_c_that_another_thread_was_handed(tool):
    command = [sys.executable, "-c", CTRL_C_ON_ANOTHER_THREAD, tool]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "heard\n"
