"""The quick campaign. `scripts/campaign` is the long one."""

from dataclasses import replace

import pytest

from tests.cluster.campaign.drive import campaign
from tests.cluster.campaign.ledger import Fault, Stored, Write, verdict
from tests.cluster.servers import Missing


@pytest.fixture(params=["sqlite", "postgres"])
def run(request):
    async def run(*args):
        try:
            return await campaign(request.param, *args)
        except Missing as error:
            pytest.skip(str(error))

    return run


async def test_every_guarantee_holds_under_each_kind_of_fault(run):
    breaches, counts = await run(600, 1, 7)
    assert breaches == []
    assert counts["took effect"] > 300


async def test_the_campaign_fails_without_the_compare_and_set(run):
    breaches, _ = await run(300, 0, 7, {"WITHOUT_COMPARE_AND_SET": "1"})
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
