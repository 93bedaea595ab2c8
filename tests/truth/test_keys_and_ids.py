"""A key or an id says which call this is. Calls that differ in who or where are never merged."""

import asyncio

import pytest

from callgate import CALLER, UNATTENDED, Caller
from callgate.core.values.keys import owned
from tests.core.people import ANN, BOB
from tests.truth.till import FIVE, SIX, only_with_ids, until

STAGING = Caller("ann", attributes={"project": "staging"})
PROD = Caller("ann", attributes={"project": "prod"})


async def test_twenty_keys_at_once_are_twenty_charges(gate, door, till):
    till.add_to(gate)
    till.hold()
    calls = asyncio.gather(*(door.call("charge", FIVE, key=f"key {n}") for n in range(20)))
    await until(lambda: till.charged)
    await asyncio.sleep(0.3)
    till.release()
    answers = await calls
    assert till.charged == [5] * 20
    assert {(each.status, each.repeated) for each in answers} == {("ok", False)}
    assert len({each.text for each in answers}) == 20


async def test_each_key_gets_a_pending_ticket_of_its_own(gate, door, till):
    till.add_to(gate, approval=CALLER)
    answers = [await door.call("charge", FIVE, key=key) for key in "ab"]
    for answer in answers:
        assert (await gate.approve(answer.ticket, by=ANN)).ok
    assert till.charged == [5, 5]


async def test_one_key_sent_twenty_times_at_once_is_one_charge(gate, door, till):
    till.add_to(gate)
    answers = await asyncio.gather(*(door.call("charge", FIVE, key="a") for _ in range(20)))
    assert till.charged == [5]
    assert len({each.ticket for each in answers}) == 1
    assert sum(not each.repeated for each in answers) == 1


@pytest.mark.parametrize("key", ["", " "])
async def test_an_empty_key_is_refused(gate, till, key):
    till.add_to(gate)
    empty = await gate.session(ANN).call("charge", FIVE, key=key)
    assert (empty.status, "key is empty" in empty.text, till.charged) == ("invalid", True, [])


async def test_a_number_is_the_same_key_as_its_digits(gate, till):
    till.add_to(gate)
    for key in (0, 0, "0", "17", 17):
        assert (await gate.session(ANN).call("charge", FIVE, key=key)).ok
    assert till.charged == [5, 5]


async def test_a_key_that_was_stored_as_a_number_still_answers(gate, till):
    till.add_to(gate)
    first = await gate.session(ANN).call("charge", FIVE, key="other")
    stored = owned(gate.name, ANN, "key", None, 17)
    await gate.engine.store.write(lambda tx: tx.run("UPDATE calls SET identity = ?", stored))
    again = await gate.session(ANN).call("charge", FIVE, key=17)
    assert (again.ticket, till.charged) == (first.ticket, [5])


async def test_a_key_is_its_call_after_other_writes(gate, door, till):
    till.add_to(gate)
    first = await door.call("charge", FIVE, key="a")
    await door.call("charge", SIX, key="b")
    again = await door.call("charge", FIVE, key="a")
    assert (again.status, again.ticket, again.repeated) == ("ok", first.ticket, True)
    assert till.charged == [5, 6]


@pytest.mark.parametrize(("tool", "arguments"), [("charge", SIX), ("tip", FIVE)])
async def test_a_key_cannot_be_used_for_another_call(gate, door, till, tool, arguments):
    till.add_to(gate)
    till.add_to(gate, "tip")
    await door.call("charge", FIVE, key="a")
    assert (await door.call(tool, arguments, key="a")).status == "invalid"
    assert till.charged == [5]


async def test_a_new_key_runs_beside_an_identical_call_in_doubt(gate, door, till):
    till.add_to(gate)
    await till.doubt(door.call("charge", FIVE, key="a"))
    assert (await door.call("charge", FIVE, key="b")).status == "ok"
    assert till.charged == [5, 5]


async def test_a_new_key_runs_at_once_after_an_identical_keyless_call(gate, door, till):
    till.add_to(gate)
    await door.call("charge", FIVE)
    assert (await door.call("charge", FIVE, key="a")).status == "ok"
    assert till.charged == [5, 5]


@pytest.mark.parametrize("key", ["a", None])
async def test_no_call_is_another_callers_or_another_tenants(gate, door, till, key):
    till.add_to(gate)
    for caller in (ANN, BOB, Caller("ann", tenant="acme")):
        answer = await door.call("charge", FIVE, caller, key=key)
        assert (answer.status, answer.repeated) == ("ok", False)
    assert till.charged == [5, 5, 5]


@only_with_ids
async def test_an_id_is_its_call_only_with_the_same_conversation_and_arguments(gate, door, till):
    till.add_to(gate)
    first = await door.call("charge", FIVE, id="call_0", conversation="a")
    await door.call("charge", SIX, id="call_0", conversation="a")
    await door.call("charge", FIVE, id="call_0", conversation="b")
    await door.call("charge", FIVE, id="call_1", conversation="b")
    again = await door.call("charge", FIVE, id="call_0", conversation="a")
    assert (again.status, again.ticket, again.repeated) == ("ok", first.ticket, True)
    assert till.charged == [5, 6, 5, 5]


@only_with_ids
async def test_an_id_is_still_its_call_when_the_callers_roles_have_changed(gate, door, till):
    till.add_to(gate)
    first = await door.call("charge", FIVE, id="1")
    again = await door.call("charge", FIVE, Caller("ann", roles="gold"), id="1")
    assert (again.ticket, till.charged) == (first.ticket, [5])


@pytest.mark.parametrize("approval", [UNATTENDED, CALLER])
@pytest.mark.parametrize("second", [PROD, Caller("ann", "admin", attributes=STAGING.attributes)])
async def test_other_attributes_or_roles_make_another_call(gate, door, approval, second):
    deployed = []

    @gate.write(approval=approval)
    def deploy(version: str, caller: Caller) -> None:
        deployed.append(caller)

    answers = [await door.call("deploy", {"version": "1.2"}, each) for each in (STAGING, second)]
    if approval is CALLER:
        for answer in answers:
            await gate.approve(answer.ticket, by=ANN)
    assert deployed == [STAGING, second]


@only_with_ids
@pytest.mark.parametrize("id", ["call_0", None])
async def test_two_conversations_never_share_a_pending_ticket(gate, door, till, id):
    till.add_to(gate, approval=CALLER)
    answers = [await door.call("charge", FIVE, id=id, conversation=each) for each in "ab"]
    assert [(await gate.ticket(each.ticket)).conversation for each in answers] == ["a", "b"]
