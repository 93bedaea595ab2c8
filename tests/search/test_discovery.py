import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from callgate import DefinitionError
from callgate.search.discovery import pair, unwrap
from tests.search.catalogues import ANN, SHOP, add, gate_of


@pytest.fixture
async def gate():
    gate = gate_of(SHOP)
    add(gate, "refund_all", "Refund everyone.", roles="staff")

    @gate.write
    def pay(amount: Decimal, pin: SecretStr | None = None) -> str:
        """Send a payment."""

    pair(gate)
    async with gate:
        yield gate


async def test_the_pair_is_made_once_and_listed_nowhere(gate):
    assert pair(gate) == pair(gate)
    assert [tool.name for tool in pair(gate)] == ["search_tools", "call_tool"]
    assert not set(pair(gate)) & set(gate.session(ANN).tools())


def test_a_clash_with_the_user_s_tool_is_named():
    with pytest.raises(DefinitionError, match="call_tool"):
        pair(gate_of({"call_tool": "Mine."}))


async def test_search_tools_returns_definitions_and_is_audited(gate):
    result = await gate.session(ANN).call("search_tools", {"query": "refunds"})
    assert result.value == [
        {
            "name": "issue_refund",
            "description": SHOP["issue_refund"],
            "input_schema": gate.tools["issue_refund"].schema,
        }
    ]
    assert [record.tool for record in await gate.audit()] == ["search_tools"]


async def test_search_tools_keeps_to_the_session_s_tools(gate):
    session = gate.session(ANN, only="weather")
    result = await session.call("search_tools", {"query": "refund the weather"})
    assert [each["name"] for each in result.value] == ["weather"]


async def test_search_tools_is_bounded(gate):
    for number in range(30):
        add(gate, f"stock_{number}", "Count stock. " * 300)
    session = gate.session(ANN)
    assert (await session.call("search_tools", {"query": "a", "limit": 21})).status == "invalid"
    result = await session.call("search_tools", {"query": "stock", "limit": 20})
    assert result.more
    assert len(result.text) <= gate.limits.result_chars


async def by_name(gate, text):
    return await gate.session(ANN).call(*unwrap("call_tool", text))


async def test_a_write_by_name_waits_under_its_own_name_with_its_digits(gate):
    digits = "12345678901234567890.10"
    result = await by_name(gate, f'{{"name": "pay", "arguments": {{"amount": {digits}}}}}')
    ticket = await gate.ticket(result.ticket)
    assert (result.status, ticket.tool) == ("pending", "pay")
    assert digits in str(ticket.arguments)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('{"name": "weather"}', "ok"),
        (b'{"arguments": null, "name": "weather"}', "ok"),
        ({"name": "pay", "arguments": {"amount": 5}}, "pending"),
        ('{"name": "pay", "arguments": "{\\"amount\\": 5}"}', "pending"),
        ('{"name": "refund_all", "arguments": {}}', "unknown_tool"),
        ('{"name": "pay", "arguments": {"amount": 1, "amount": 2}}', "invalid"),
        ('{"name": "pay", "n\\u0061me": "weather", "arguments": {}}', "invalid"),
        ('{"name": "pay", "arguments": {}, "arguments": {"amount": 2}}', "invalid"),
        ('{"name": "weather", "city": "Hue"}', "invalid"),
        ('{"name": "weather", "arguments": []}', "invalid"),
        ('{"name": {"a": 1}, "arguments": {}}', "invalid"),
        ('{"name": "pay", "arguments": {"amount": 12', "invalid"),
        ('{"name": "call_tool", "arguments": {"name": "weather", "arguments": {}}}', "invalid"),
        pytest.param('{"name": "weather", "arguments": ' + '{"a":' * 10**5, "invalid", id="deep"),
        (None, "invalid"),
    ],
)
async def test_a_call_by_name_takes_the_full_path(gate, text, status):
    assert (await by_name(gate, text)).status == status


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "pay", "arguments": {"amount": 1, "pin": "hunter2"}, "why": 1}',
        '{"name": "pay", "pin": "hunter2"}',
        '{"name": "pay", "arguments": {"pin": "hunter2"',
        '{"name": "pay", "arguments": ["hunter2"]}',
    ],
)
async def test_a_malformed_call_by_name_leaves_no_secret_in_the_audit(gate, text):
    await by_name(gate, text)
    (record,) = await gate.audit()
    assert record.tool == "call_tool"
    assert "hunter2" not in repr(record)


VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(st.text(), st.dictionaries(st.text(), VALUES), st.sampled_from([None, 2]), st.booleans())
def test_the_inner_text_is_exact(name, arguments, indent, escaped):
    inner = json.dumps(arguments, indent=indent, ensure_ascii=escaped)
    text = f'{{ "arguments" :\n{inner} , "name":{json.dumps(name)}}}'
    assert unwrap("call_tool", text) == (name, inner)
    assert unwrap("other", text) == ("other", text)


@given(st.binary() | st.text() | VALUES.map(json.dumps))
def test_noise_comes_back_unchanged(noise):
    assert unwrap("call_tool", noise) == ("call_tool", noise)
