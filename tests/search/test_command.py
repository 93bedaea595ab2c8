import json
import subprocess
import sys

import pytest

APP = '''
from callgate import Gate

gate = Gate("desk")

@gate.write
def issue_refund(order: str) -> None:
    """Pay back \\x1b[2J an order."""

@gate.read(roles="staff")
def weather(city: str) -> str:
    """Get the forecast."""
'''


@pytest.fixture
def search(tmp_path):
    (tmp_path / "desk.py").write_text(APP)
    command = [sys.executable, "-m", "callgate", "search", "desk:gate"]
    return lambda *more: subprocess.run(
        [*command, *more], cwd=tmp_path, capture_output=True, text=True
    )


def test_the_ranking_is_shown_as_plain_text(search):
    ran = search("my", "refunds")
    assert ran.returncode == 0
    assert ran.stdout.split()[1:] == [
        "issue_refund",
        "write",
        "Pay",
        "back",
        "\\x1b[2J",
        "an",
        "order.",
    ]


def test_no_match_exits_with_1_and_mentions_roles(search):
    ran = search("forecast")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "--role" in ran.stderr


def test_hybrid_search_as_json(search):
    ran = search("will it rain", "--role", "staff", "--hybrid", "--json", "-k", "1")
    assert [row["name"] for row in json.loads(ran.stdout)] == ["weather"]


def test_a_missing_model_is_bad_usage(search):
    ran = search("rain", "--model", "./nowhere")
    assert (ran.returncode, ran.stderr) == (2, "callgate: There is no model folder nowhere.\n")
