import asyncio
import functools
import pickle
from datetime import date

import pytest

from callgate import (
    UNATTENDED,
    Call,
    Caller,
    DefinitionError,
    Denied,
    Gate,
    Invalid,
    Limits,
    NotFound,
)
from tests.core.people import ANN, BOB, STAFF


@pytest.fixture
def plain():
    return Gate("test", ":memory:")


def echo(n: int) -> int:
    return n


async def test_a_hidden_tool_reads_word_for_word_like_a_missing_one(plain):
    other = Gate("test", ":memory:")
    for gate in (plain, other):
        gate.read(echo, name="search_orders")
    plain.read(echo, name="search_logs", roles="staff")
    for name in ("search_logs", "search_log", "search_order"):
        hidden = await plain.session(ANN).call(name, {"n": 1})
        assert hidden == await other.session(ANN).call(name, {"n": 1})
        assert hidden.status == "unknown_tool"
    assert "search_orders" in hidden.text
    assert "search_logs" in (await plain.session(STAFF).call("search_log")).text


async def test_any_one_role_is_enough_and_only_narrows(plain):
    plain.read(echo, name="a", roles=["staff", "admin"])
    plain.read(echo, name="b")
    assert [tool.name for tool in plain.session(STAFF).tools()] == ["a", "b", "read_more"]
    assert [tool.name for tool in plain.session(ANN, only=["a", "b"]).tools()] == ["b", "read_more"]
    assert plain.session(STAFF, only=[]).tools() == ()
    assert (await plain.session(STAFF, only="a").call("a", {"n": 1})).ok
    assert (await plain.session(STAFF, only="a").call("b", {"n": 1})).status == "unknown_tool"


@pytest.mark.parametrize("name", [None, 5, ["a"], "", "a\x00\ud800", "x" * 10**6])
async def test_any_name_and_id_get_a_result_and_a_record(gate, name):
    result = await gate.session(ANN).call(name, "\ud800{", id=name)
    assert result.status == "unknown_tool"
    assert len(result.text) < 200
    assert [record.status for record in await gate.audit()] == ["unknown_tool"]


@pytest.mark.parametrize(
    ("error", "status"), [(Invalid, "invalid"), (Denied, "denied"), (NotFound, "not_found")]
)
async def test_a_refusal_from_a_check_or_the_tool_reaches_the_model(plain, error, status):
    async def refuse(n: int) -> int:
        raise error(f"not {n}")

    plain.read(echo, check=refuse)
    plain.read(refuse)
    for name in ("echo", "refuse"):
        result = await plain.session(ANN).call(name, {"n": 3})
        assert (result.status, result.text) == (status, "not 3")


async def unawaited():
    return False


@pytest.mark.parametrize(
    "check",
    [lambda: False, lambda: True, lambda: 0, lambda: 1 / 0, lambda: unawaited(), lambda: exit(1)],
)
async def test_a_check_that_crashes_or_returns_anything_refuses(plain, check):
    ran = []
    plain.read(lambda: ran.append(1), name="read", check=check)
    plain.write(lambda: ran.append(1), name="write", check=check, approval=UNATTENDED)
    for name in ("read", "write"):
        assert (await plain.session(ANN).call(name)).status == "failed"
    assert ran == []


async def test_a_lambda_around_an_async_check_is_awaited(plain):
    async def at_most(n, most):
        if n > most:
            raise Denied("too many")

    def count(n: int) -> int:
        return n

    plain.read(count, check=lambda n: at_most(n, 5))
    plain.write(count, name="write", check=lambda n: at_most(n, 5), approval=UNATTENDED)
    session = plain.session(ANN)
    for name in ("count", "write"):
        assert (await session.call(name, {"n": 5})).value == 5
        assert (await session.call(name, {"n": 6})).status == "denied"


async def test_a_check_takes_parameters_by_name_with_defaults_filled(plain):
    seen = []

    def tool(day: date, caller: Caller, size: int = 5) -> None: ...

    def by_type(who: Caller, call: Call, size):
        seen.append((who.id, call.id, size))

    plain.read(tool, check=[by_type, lambda day, caller: seen.append((day, caller.id))])
    assert (await plain.session(ANN).call("tool", {"day": "2024-02-29"}, id="c1")).ok
    assert seen == [("ann", "c1", 5), (date(2024, 2, 29), "ann")]


async def test_a_raw_schemas_check_takes_properties_or_the_whole_dict(plain):
    seen = []
    schema = {"properties": {"a": {}, "b": {}}}
    checks = [lambda a, b: seen.append((a, b)), lambda given: seen.append(given)]
    plain.read(lambda given: given, name="raw", schema=schema, description="", check=checks)
    assert (await plain.session(ANN).call("raw", {"a": 1})).value == {"a": 1}
    assert seen == [(1, None), {"a": 1}]


async def test_the_model_cannot_supply_the_caller(plain):
    @plain.read
    def whoami(caller: Caller) -> str:
        return caller.id

    assert "caller" not in str(plain.tools["whoami"].schema)
    assert (await plain.session(ANN).call("whoami", {"caller": "bob"})).status == "invalid"
    assert (await plain.session(ANN).call("whoami")).value == "ann"


async def test_a_rate_limit_is_per_caller_and_shared_by_processes(make_gate):
    first, second = make_gate(), make_gate()
    for gate in (first, second):
        gate.read(echo, limit="3/minute")
    calls = [gate.session(ANN).call("echo", {"n": 1}) for gate in (first, second) * 4]
    results = await asyncio.gather(*calls)
    assert sorted(each.status for each in results) == ["limited"] * 5 + ["ok"] * 3
    assert all(each.retryable and "3/minute" in each.text for each in results if not each.ok)
    assert (await first.session(BOB).call("echo", {"n": 1})).ok
    assert (await first.session(Caller("ann", tenant="t")).call("echo", {"n": 1})).ok


async def test_a_rate_limit_lets_go_when_its_window_has_passed(gate):
    gate.read(echo, limit="1/second")
    assert (await gate.session(ANN).call("echo", {"n": 1})).ok
    await asyncio.sleep(1.05)
    assert (await gate.session(ANN).call("echo", {"n": 1})).ok


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        ("read", {"lock": "n"}, "lock"),
        ("write", {"cache": 5}, "cache"),
        ("write", {"aproval": "staff"}, "aproval"),
        ("write", {"approval": None}, "approval"),
        ("write", {"approval": False}, "approval"),
        ("write", {"approval": "@unattended"}, "approval"),
        ("write", {"lock": "order"}, "order"),
        ("write", {"retries": 3}, "idempotent"),
        ("write", {"idempotent": "no"}, "idempotent"),
        ("read", {"check": lambda order_id: None}, "order_id"),
        ("read", {"check": "own"}, "check"),
        ("read", {"roles": []}, "roles"),
        ("read", {"limit": "10 a minute"}, "limit"),
        ("read", {"timeout": 0}, "timeout"),
        ("read", {"cache": True}, "cache"),
        ("read", {"examples": [{"n": "x"}]}, "example"),
        ("read", {"name": "read_more"}, "built-in"),
    ],
)
def test_a_bad_option_fails_at_registration_by_name(plain, kind, options, named):
    with pytest.raises(DefinitionError, match=named):
        getattr(plain, kind)(echo, **options)


def test_registering_returns_the_function_unchanged(plain):
    assert plain.read(echo) is echo
    assert plain.write(name="other")(echo) is echo
    with pytest.raises(DefinitionError, match="echo"):
        plain.read(functools.partial(echo))


def test_a_caller_is_a_value_that_survives_the_store():
    attributes = {"plan": ["pro"], "n": 10**30}
    caller = Caller("ann", roles="staff", tenant="t", attributes=attributes)
    attributes["plan"].append("edited")
    assert caller.roles == {"staff"}
    assert caller.attributes["plan"] == ["pro"]
    assert pickle.loads(pickle.dumps(caller)) == caller


@pytest.mark.parametrize(
    "make",
    [
        lambda: Caller(""),
        lambda: Caller(None),
        lambda: Caller("a", tenant=""),
        lambda: Caller("a", attributes={"since": date(2024, 1, 1)}),
        lambda: Caller("a", attributes={"db": object()}),
        lambda: Gate("g", ":memory:").session("ann"),
        lambda: Gate("g", "mysql://user:secret@host/db"),
        lambda: Limits(timeout=-1),
    ],
)
def test_what_could_not_be_stored_or_meant_is_refused(make):
    with pytest.raises(DefinitionError) as caught:
        make()
    assert "secret" not in str(caught.value)
