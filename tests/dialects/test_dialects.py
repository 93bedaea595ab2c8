import json
import re
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter

from callgate import Caller, DefinitionError, Gate
from callgate.providers.dialects import APIS, offer, output_format, wire_name
from callgate.providers.dialects.patterns import spell_classes
from tests.dialects.wire import accepted, alone, through
from tests.mock_providers.values import with_nulls


class Card(BaseModel):
    kind: Literal["card"]
    note: str = "none"


class Bank(BaseModel):
    kind: Literal["bank"]
    note: str | None


class Patch(BaseModel):
    phone: str | None = None


class Tree(BaseModel):
    label: str = "leaf"
    children: list["Tree"]


@pytest.fixture
async def gate():
    async with Gate("dialects", store=":memory:") as gate:
        yield gate


def raw(gate, properties, name="tool", **keywords):
    schema = {"type": "object", "properties": properties, **keywords}
    gate.read(lambda arguments: arguments, name=name, description="A tool.", schema=schema)
    return gate.tools[name]


def wire_schema(tool, api, **options):
    offered, request = alone(tool, api, **options)
    return request.schemas[offered.wire_name(tool.name)]


async def call(gate, name, arguments, api="openai_chat"):
    session = gate.session(Caller("ann"))
    return await session.call(name, offer(session.tools(), api).restore(name, arguments))


async def test_a_constraint_that_gemini_lacks_is_described_and_still_enforced(gate):
    row = {"qty": {"type": "integer", "exclusiveMinimum": 0}, "kind": {"const": "box"}}
    tool = raw(gate, {"rows": {"type": "array", "items": {"type": "object", "properties": row}}})
    assert wire_schema(tool, "gemini")["properties"]["rows"]["items"]["properties"] == {
        "qty": {"type": "integer", "description": "(exclusiveMinimum: 0)"},
        "kind": {"type": "string", "enum": ["box"]},
    }
    assert offer([tool], "gemini").dropped == {"tool": (("rows[].qty", "exclusiveMinimum"),)}
    assert (await call(gate, "tool", {"rows": [{"qty": 0}]}, "gemini")).status == "invalid"


def test_a_described_reference_is_written_out_and_closed(gate):
    address = {"type": "object", "properties": {"zip": {"type": "string"}}, "required": ["zip"]}
    to = {"$ref": "#/$defs/Addr", "description": "destination"}
    tool = raw(gate, {"to": to}, required=["to"], **{"$defs": {"Addr": address}})
    closed = {**address, "description": "destination", "additionalProperties": False}
    assert wire_schema(tool, "openai_chat")["properties"]["to"] == closed


@pytest.mark.parametrize("api", APIS[:3])
def test_a_free_dict_or_untyped_list_loosens_only_its_own_tool(gate, api):
    @gate.read
    def label(item: str, tags: dict[str, str]) -> None: ...

    @gate.read
    def bare(items: list, pair: tuple) -> None: ...

    raw(gate, {"paths": {"type": "array"}}, "paths")
    raw(gate, {"q": {"type": "string"}}, "plain")
    offered = offer(list(gate.tools.values()), api)
    request = accepted(offered)
    assert list(offered.loose) == ["label", "bare", "paths"]
    assert offered.loose["label"] == "tags takes keys that it does not list"
    assert request.schemas["paths"]["properties"]["paths"]["items"] == {}
    assert offered.encoded.count(b'"strict":true') == 1


async def test_null_keeps_its_meaning_in_each_arm_of_a_tagged_union(gate):
    @gate.read
    def pay(method: Annotated[Card | Bank, Field(discriminator="kind")]) -> str:
        return repr(method)

    offered, request = alone(gate.tools["pay"], "openai_chat")
    assert request.strict == {"pay"}
    assert b"oneOf" not in offered.encoded
    card = await call(gate, "pay", '{"method": {"kind": "card", "note": null}}')
    bank = await call(gate, "pay", '{"method": {"kind": "bank", "note": null}}')
    assert (card.value, bank.value) == (
        "Card(kind='card', note='none')",
        "Bank(kind='bank', note=None)",
    )


async def test_a_union_at_the_root_is_described_and_still_enforced(gate):
    properties = {"id": {"type": "integer"}, "slug": {"type": "string"}}
    tool = raw(gate, properties, oneOf=[{"required": ["id"]}, {"required": ["slug"]}])
    for api in APIS:
        assert (
            '[{"required":["id"]},{"required":["slug"]}]' in wire_schema(tool, api)["description"]
        )
    tried = [{}, {"id": 1, "slug": "a"}, {"id": 1, "slug": None}]
    assert [(await call(gate, "tool", each)).status for each in tried] == [
        "invalid",
        "invalid",
        "ok",
    ]


async def test_null_for_an_optional_argument_gives_its_default(gate):
    @gate.read
    def find(q: str, limit: int = 20, lang: str | None = None) -> list:
        return [q, limit, lang]

    schema = wire_schema(gate.tools["find"], "openai_responses")
    assert schema["required"] == ["q", "limit", "lang"]
    assert schema["properties"]["limit"] == {
        "type": ["integer", "null"],
        "description": "(default: 20)",
    }
    assert (await call(gate, "find", '{"q":"x","limit":null,"lang":null}')).value == ["x", 20, None]
    assert (await call(gate, "find", '{"q":null}')).status == "invalid"


def test_where_null_and_omitted_can_differ_both_can_be_said(gate):
    @gate.read
    def find(limit: int | None = 20) -> None: ...

    @gate.write
    def update(changes: Patch) -> None: ...

    for name, calls in {
        "find": [{}, {"limit": None}],
        "update": [{"changes": {}}, {"changes": {"phone": None}}],
    }.items():
        offered, request = alone(gate.tools[name], "openai_chat")
        assert "omitted or null" in offered.loose[name]
        assert [through(offered, request, gate.tools[name], each) for each in calls] == calls


async def test_nulls_are_undone_all_the_way_down_a_recursive_type(gate):
    @gate.read
    def walk(tree: Tree) -> str:
        return tree.children[0].children[0].label

    tree = {"label": None, "children": []}
    for _ in range(2):
        tree = {"label": None, "children": [tree]}
    assert alone(gate.tools["walk"], "openai_chat")[1].strict == {"walk"}
    assert (await call(gate, "walk", json.dumps({"tree": tree}))).value == "leaf"


async def test_undoing_keeps_digits_and_hides_no_fault(gate):
    @gate.read
    def pay(amount: Decimal, count: int, memo: str = "") -> str:
        return f"{amount} {count}"

    digits = "0.1000000000000000000000010", "9" * 30
    exact = await call(gate, "pay", '{{"amount": {}, "count": {}, "memo": null}}'.format(*digits))
    assert exact.value == " ".join(digits)
    offered = offer([gate.tools["pay"]], "openai_chat")
    for text in (
        '{"amount": 1, "amount": 2, "memo": null}',
        '{"memo": "a", "memo": null}',
        '{"memo": null, "amount": 12',
        '{"memo": null, "amount": NaN}',
        '{"memo": null} {}',
        '{"memo": null, "\ud800": 1}',
        "[" * 100_000 + "null",
        '{"amount": 1.0}',
    ):
        assert offered.restore("pay", text) is text


def test_awkward_names_are_legal_distinct_and_the_same_for_every_caller(gate):
    names = [
        "files.read",
        "files/read",
        "files_read",
        "x" * 70 + "a",
        "x" * 70 + "b",
        "1st",
        "退款",
    ]
    tools = [raw(gate, {}, name) for name in names]
    for api in APIS:
        offered = offer(tools, api)
        sent = accepted(offered).tools
        assert [offered.tool_name(each) for each in sent] == names
        assert sent == [alone(tool, api)[1].tools[0] for tool in tools]
    assert sent[2] == "files_read"
    assert offered.tool_name("made_up") == "made_up"


@given(st.text(min_size=1))
def test_any_name_becomes_one_that_every_api_takes(name):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", wire_name(name))


def test_a_name_that_imitates_a_wire_name_never_gets_the_other_tools_calls(gate):
    tools = [raw(gate, {}, "prod.deploy"), raw(gate, {}, wire_name("prod.deploy"))]
    for order in (tools, tools[::-1]):
        offered = offer(order, "openai_chat")
        assert list(offered.withheld) == ["prod.deploy"]
        assert [offered.tool_name(each) for each in accepted(offered).tools] == [tools[1].name]


async def test_an_argument_name_that_anthropic_refuses_travels_under_another(gate):
    tool = raw(gate, {"$filter": {"type": "string"}}, required=["$filter"])
    (sent,) = wire_schema(tool, "anthropic_messages")["required"]
    assert (await call(gate, "tool", {sent: "x"}, "anthropic_messages")).value == {"$filter": "x"}
    assert not (await call(gate, "tool", {sent: "x", "$filter": "y"}, "anthropic_messages")).ok


@pytest.mark.parametrize(
    ("pattern", "spelled"),
    [
        (r"^ORD-\d+$", "^ORD-[0-9]+$"),
        (r"^[\w.]\D$", "^[A-Za-z0-9_.][^0-9]$"),
        (r"^[a\-z\.]\/$", "^[az.-]/$"),
        (r"^\\d$", r"^\\d$"),
    ],
)
def test_class_escapes_are_spelled_out(gate, pattern, spelled):
    tool = raw(gate, {"id": {"type": "string", "pattern": pattern}})
    assert (
        spelled
        in wire_schema(tool, "anthropic_messages", strict=False)["properties"]["id"].values()
    )


@given(st.lists(st.sampled_from([*"az-^.", r"\-", r"\.", r"\d", r"\w", r"\]", r"\\"]), min_size=1))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_respelled_pattern_matches_the_same_text(members):
    pattern = f"[{''.join(members)}]"
    try:
        before = re.compile(pattern, re.ASCII)
    except re.error:
        reject()
    text = "".join(map(chr, range(128)))
    assert re.findall(spell_classes(pattern), text) == before.findall(text)


def test_a_nested_object_that_requires_nothing_keeps_its_other_keys(gate):
    tool = raw(gate, {"headers": {"type": "object", "properties": {"Accept": {"type": "string"}}}})
    meant = {"headers": {"X-Trace": "1"}}
    assert all(through(*alone(tool, api), tool, meant) == meant for api in APIS)


def test_anthropics_strict_quota_goes_to_writes_first_and_leaves_room_for_the_output(gate):
    for number in range(25):
        raw(gate, {"a": {"type": "string"}, "b": {"type": "string"}}, f"read_{number}")

    @gate.write
    def last(a: str) -> None: ...

    tools, api = list(gate.tools.values()), "anthropic_messages"
    output = output_format(Card.model_json_schema(), api)
    plain, shared = offer(tools, api), offer(tools, api, output=output)
    assert accepted(plain).tools == accepted(shared, **output.fields).tools == list(gate.tools)
    assert (len(plain.loose), len(shared.loose)) == (13, 14)
    assert "last" not in plain.loose
    raised = offer(tools, api, model="claude-opus-5-6")
    assert accepted(raised, "claude-opus-5-6") and raised.loose == {}
    assert accepted(offer(tools, api, model="claude-3-7-sonnet"), "claude-3-7-sonnet")


def test_too_many_tools_point_to_select_but_replies_can_still_be_read(gate):
    offered = offer(
        [raw(gate, {"a": {"type": "string"}}, f"t{n}") for n in range(129)], "openai_chat"
    )
    assert offered.restore("t7", '{"a": null}') == "{}"
    with pytest.raises(DefinitionError, match=r"at most 128 tools.*129.*select=10"):
        _ = offered.encoded


def test_schemas_past_openais_strict_limits_go_loose(gate):
    deep = {"type": "string"}
    for _ in range(10):
        deep = {"type": "object", "properties": {"a": deep}}
    tools = [raw(gate, {"a": deep}, "deep"), raw(gate, {"a": {"enum": list(range(1001))}}, "wide")]
    offered = offer(tools, "openai_chat")
    assert accepted(offered).tools == list(offered.loose) == ["deep", "wide"]


def test_references_that_double_at_each_level_do_not_explode(gate):
    levels = {
        f"L{n}": {"type": "object", "properties": {k: {"$ref": f"#/$defs/L{n + 1}"} for k in "ab"}}
        for n in range(40)
    }
    tool = raw(
        gate, {"top": {"$ref": "#/$defs/L0"}}, **{"$defs": levels | {"L40": {"type": "string"}}}
    )
    assert all(len(offer([tool], api).encoded) < 500_000 for api in APIS)


def test_a_schema_that_cannot_be_written_out_is_withheld_alone(gate):
    node = {"type": "string"}
    for _ in range(25):
        node = {"type": "array", "items": node, "anyOf": [{"minItems": 2}, {"maxItems": 0}]}
    offered = offer([raw(gate, {"a": node}, "huge"), raw(gate, {}, "fine")], "gemini")
    assert (list(offered.withheld), accepted(offered).tools) == (["huge"], ["fine"])


def test_an_older_draft_is_respelled(gate):
    properties = {
        "at": {"type": "array", "items": [{"type": "number"}] * 2, "additionalItems": False},
        "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
    }
    tool = raw(gate, properties, **{"$schema": "http://json-schema.org/draft-04/schema#"})
    assert wire_schema(tool, "openai_chat")["properties"]["size"]["exclusiveMinimum"] == 0
    for api in APIS:
        assert through(*alone(tool, api), tool, {"at": [1, 2.5]}) == {"at": [1, 2.5]}


def test_examples_go_in_the_native_field_or_else_the_description(gate):
    @gate.read(examples=[{"weight": 1.5}])
    def quote(weight: float, express: bool = False) -> Card:
        """Price a parcel."""

    def shown(api, **options):
        return alone(gate.tools["quote"], api, **options)[0].definitions[0]

    assert shown("anthropic_messages")["input_examples"] == [{"weight": 1.5}]
    assert shown("openai_responses")["description"] == 'Price a parcel.\nExample: {"weight":1.5}'
    assert shown("openai_responses", examples=False, descriptions="structured")["description"] == (
        "Purpose: Price a parcel.\nEffect: only reads\nRequired: weight (number)\n"
        "Optional: express (boolean)\nReturns: kind, note"
    )


def test_deferred_tools_are_marked_and_an_offer_is_made_once(gate):
    raw(gate, {}, "rare")
    tools = gate.session(Caller("ann")).tools()
    offered = offer(tools, "anthropic_messages", deferred=["rare"])
    assert [each.get("defer_loading") for each in offered.definitions] == [True, None]
    assert offer(tools, "anthropic_messages", deferred={"rare"}) is offered


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (Card, {"kind": "card"}),
        (list[Card], [{"kind": "card"}]),
        (Card | Bank, {"kind": "bank", "note": None}),
        (Tree, {"children": [{"children": []}]}),
        (dict[str, int], {"value": 1}),
        (int, 7),
    ],
)
def test_any_output_type_can_be_asked_for_and_read_back(gate, api, kind, answer):
    wanted = output_format(TypeAdapter(kind).json_schema(), api)
    request = accepted(offer([raw(gate, {})], api), **wanted.fields)
    assert request.output == wanted.schema or (api, wanted.fields) == ("anthropic_messages", {})
    said = {"value": answer} if "value" in wanted.schema["properties"] else answer
    said = with_nulls(said, wanted.schema) if wanted.strict and "openai" in api else said
    jsonschema.validate(said, wanted.schema)
    assert json.loads(wanted.restore(json.dumps(said))) == answer
