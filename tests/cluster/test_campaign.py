"""The quick campaign. `scripts/campaign` is the long one."""

from dataclasses import replace

import pytest

from tests.cluster.campaign import series, teams
from tests.cluster.campaign.drive import Plan, campaign
from tests.cluster.campaign.ledger import Fault, Stored, Write, verdict
from tests.cluster.servers import Missing

# To stay quick, the stores share out the faults that do not depend on the store.
_FAULTS = {
    "sqlite": ("kill_replica", "freeze_worker", "fill_disk", "replace_worker"),
    "postgres": (
        "kill_worker",
        "freeze_replica",
        "restart_database",
        "cut_connections",
        "lose_commits",
    ),
}


@pytest.fixture(params=list(_FAULTS))
def kind(request):
    return request.param


async def run(*args):
    try:
        return await campaign(*args)
    except Missing as error:
        pytest.skip(str(error))


@pytest.mark.slow
async def test_every_guarantee_holds_under_faults(kind):
    plan = Plan(400, 1, 7, _FAULTS[kind], calm=0.5, longest_freeze=4)
    breaches, counts = await run(kind, plan)
    assert breaches == []
    assert counts["took effect"] > 350
    assert (counts["wrong presumptions"] > 0) == (kind == "postgres")
    assert counts["percent of runs near a fault"] < 60
    assert min(counts["payments made"], counts["payments past a budget"], counts["pauses"]) > 0
    assert {"cancelled", "replaced"} <= counts["final states"].keys()


@pytest.mark.slow
async def test_the_campaign_fails_without_the_compare_and_set(kind):
    breaches, _ = await run(kind, Plan(300, 1, 7, faults=()), {"WITHOUT_COMPARE_AND_SET": "1"})
    assert any(breach.startswith("ran twice") for breach in breaches)


_GOOD = Write(0, "credit", 0, [(10, 1, "t")], [10], False, 9, 1, [("pending", "t"), ("ok", "t")])
_DONE = Stored("t", 0, "done", [10], False)


@pytest.mark.parametrize(
    ("write", "ticket", "faults", "breach"),
    [
        ({}, {}, [], None),
        ({"runs": [(10, 1, "t"), (11, 2, "t")]}, {}, [], "ran twice"),
        ({"approved_at": 11}, {}, [], "ran unapproved"),
        ({"approved_at": None}, {}, [], "ran unapproved"),
        ({}, {"id": "other"}, [], "acknowledged ticket lost"),
        ({"effects": []}, {"state": "in_doubt"}, [Fault("cut", 10, 11)], "untrue ok"),
        ({"answers": []}, {"state": "failed"}, [], "untrue state"),
        ({"answers": [], "effects": []}, {}, [], "untrue state"),
        ({"tool": "note", "answers": [("unavailable", None)]}, {}, [], "told nothing was done"),
        ({}, {"was_in_doubt": True}, [Fault("kill", 10, 11, 1)], None),
        ({}, {"was_in_doubt": True}, [Fault("kill", 10, 11, 2)], "in doubt with no fault"),
        ({}, {"state": "in_doubt"}, [Fault("cut", 20, 21)], "in doubt with no fault"),
    ],
)
def test_the_ledger_sees_each_kind_of_breach(write, ticket, faults, breach):
    found = verdict([replace(_GOOD, **write)], [replace(_DONE, **ticket)], faults)
    assert [each.partition(":")[0] for each in found] == [breach] * bool(breach)


_CUT = [Fault("cut", 10, 11)]
_UNRUN = Stored("u", 0, "failed", [9.5], False)


@pytest.mark.parametrize(
    ("first", "answer", "faults", "is_sound"),
    [
        ({}, "unavailable", _CUT, True),
        ({}, "unavailable", [], False),
        ({}, "ok", _CUT, False),
        ({}, "failed", _CUT, False),
        ({"state": "in_doubt"}, "in_doubt", _CUT, False),
        ({"starts": [10.5]}, "unavailable", _CUT, False),
    ],
)
def test_a_second_ticket_may_follow_only_one_that_a_fault_kept_from_running(
    first, answer, faults, is_sound
):
    write = replace(_GOOD, answers=[(answer, "u"), ("ok", "t")])
    assert verdict([write], [replace(_UNRUN, **first), _DONE], faults) != []
    write.has_key = True
    assert (verdict([write], [replace(_UNRUN, **first), _DONE], faults) == []) == is_sound


_MERGED = ["dropped write", "untrue ok"]


@pytest.mark.parametrize(
    ("kind", "told", "ran", "in_doubt", "faults", "breaches"),
    [
        ("keys", "abc", "abc", "", [], []),
        ("keys", "aac", "ac", "", _CUT, _MERGED),
        ("keys", "aac", "ac", "a", _CUT, _MERGED),
        ("ids", "aac", "ac", "", _CUT, _MERGED),
        ("ids", "aac", "ac", "a", _CUT, []),
        ("ids", "abc", "ab", "c", _CUT, ["untrue ok"]),
        ("ids", "ab", "ab", "", [], ["dropped write"]),
        ("ids", "abc", "abc", "a", [], ["in doubt with no fault"]),
        ("retry", "a", "a", "", [], []),
        ("retry", "b", "ab", "", _CUT, ["ran twice"]),
    ],
)
def test_the_verdict_on_look_alikes_sees_each_breach(kind, told, ran, in_doubt, faults, breaches):
    """Each letter is a ticket: the one whose "ok" a step was told, or one that took effect."""
    sent = replace(series.make(0, kind), began=10, ended=11)
    for step, ticket in zip(sent.steps, told, strict=False):
        step.answers.append(("ok", ticket))
    sent.effects = [(ticket, sent.steps[0].facts) for ticket in ran]
    tickets = [
        Stored(id, 0, "done" if id in ran else "in_doubt", [10], id in in_doubt)
        for id in {*told, *ran}
    ]
    found = series.verdict([sent], tickets, faults)
    assert [each.partition(":")[0] for each in found] == breaches


_BOTH = [(9, "mia", 60), (9, "fay", 60)]


@pytest.mark.parametrize(
    ("owners", "changed", "paused", "breaches"),
    [
        ("ab", {}, (1, 2), []),
        ("aa", {}, (1, 2), ["budget passed"]),
        ("abc", {}, (1, 2), ["budget passed"]),
        ("a", {"approvals": [(9, "bea", 60)] * 2}, (1, 2), ["ran unseen by two approvers"]),
        ("a", {"approvals": [_BOTH[0], (9, "fay", 69)]}, (1, 2), ["ran unseen by two approvers"]),
        ("a", {"approvals": [_BOTH[0], (11, "fay", 60)]}, (1, 2), ["ran unseen by two approvers"]),
        ("a", {}, (9, 11), ["ran while paused"]),
        (
            "a",
            {"answers": [("cancelled", "t")]},
            (1, 2),
            ["ran though cancelled", "acknowledged outcome changed"],
        ),
    ],
)
def test_the_verdict_on_teams_sees_each_breach(owners, changed, paused, breaches):
    """Each letter is a caller who was paid 60."""
    good = vars(_GOOD) | {"tool": "wire", "amounts": [60], "approvals": _BOTH} | changed
    payments = [teams.Payment(**good | {"number": n}, owner=x) for n, x in enumerate(owners)]
    tickets = [replace(_DONE, number=each.number) for each in payments]
    found = teams.verdict([teams.Team(0, payments, paused)], tickets, [])
    assert [each.partition(":")[0] for each in found] == breaches
