"""What the settings make of an upstream's tools."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate import CALLER, UNATTENDED, Caller, DefinitionError, Denied, Gate
from callgate.gateway import mount
from tests.gateway.fake import tool

ANN = Caller("ann", attributes={"team": "7"})
TEXT = {"type": "string"}
ISSUES = tool(
    "issues",
    ["owner", "team"],
    owner=TEXT,
    team={"type": "integer"},
    state={"enum": ["open", "closed", "secret"], "default": "open"},
    count={"type": "integer", "maximum": 100, "default": 100},
    sudo={"type": "boolean"},
)


async def test_later_rules_refine_earlier_ones(gate, plan):
    def no_sudo(sudo):
        if sudo:
            raise Denied("Not as root.")

    hinted = tool("peek") | {"annotations": {"readOnlyHint": True}}
    plan.set(tools=[ISSUES, hinted, tool("delete_one"), tool("delete_all"), tool("save")])
    rules = {
        "delete_one": {"approval": "caller", "name": "delete", "invalidates": "issues"},
        "*": {"cache": 5, "idempotent": True},
        "issues": {"kind": "read", "check": no_sudo, "limit": "9/minute", "roles": ["dev", "qa"]},
    }
    keys = {"approval": "staff", "roles": "dev", "exclude": "*_all", "trust_annotations": True}
    mount(gate, "up", tools=rules, **keys, **plan.stdio)
    await gate.start()
    assert {name: (each.kind, each.approval, each.cache) for name, each in gate.tools.items()} == {
        "up_issues": ("read", UNATTENDED, 5),
        "up_peek": ("read", UNATTENDED, 5),
        "delete": ("write", CALLER, 0),
        "up_save": ("write", "staff", 0),
    }
    assert gate.tools["delete"].invalidates == {"up_issues"}
    assert (await gate.session(ANN).call("up_peek")).status == "unknown_tool"
    arguments = {"owner": "x", "team": 1, "sudo": True}
    refused = await gate.session(Caller("q", roles="qa")).call("up_issues", arguments)
    assert refused.text == "Not as root."


@pytest.mark.parametrize("extras", [{}, {"additionalProperties": True}])
async def test_a_bound_argument_is_the_callers_and_never_the_models(gate, plan, extras):
    plan.set(tools=[ISSUES | {"inputSchema": ISSUES["inputSchema"] | extras}, tool("other")])
    mount(gate, "up", bind={"owner": "caller.id", "team": "caller.attributes.team"}, **plan.stdio)
    for arguments in ({"owner": "bob"}, {"OWNER": "bob"}):
        assert (await gate.session(ANN).call("up_issues", arguments)).status == "invalid"
    assert "owner" not in json.dumps(gate.tools["up_issues"].schema)
    assert (await gate.session(Caller("teamless")).call("up_issues")).status == "denied"
    for name in ("up_issues", "up_other"):
        await gate.approve((await gate.session(ANN).call(name)).ticket, by=ANN)
    assert [each["arguments"] for each in plan.calls] == [{"owner": "ann", "team": 7}, {}]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"count": 10}, "ok"),
        ({"count": 10, "state": "closed"}, "ok"),
        ({"count": 11}, "invalid"),
        ({}, "invalid"),  # The upstream's default is 100.
        ({"count": 1, "state": "secret"}, "invalid"),
        ({"count": 1, "state": "made up"}, "invalid"),
        ({"count": 1, "sudo": True}, "invalid"),
    ],
)
async def test_narrowing_only_narrows(gate, plan, arguments, status):
    narrow = {
        "state": {"enum": ["open", "closed", "made up"]},
        "count": {"maximum": 50},
        "sudo": False,
    }
    rule = {"narrow": narrow, "bind": {"owner": {"value": "acme"}, "team": lambda caller: 1}}
    keys = {"reads": "*", "narrow": {"count": {"maximum": 10}}, "tools": {"issues": rule}}
    mount(gate, "up", **keys, **plan.set(tools=[ISSUES]).stdio)
    assert (await gate.session(ANN).call("up_issues", arguments)).status == status
    assert len(plan.calls) == (status == "ok")


@pytest.mark.parametrize(
    ("theirs", "rule", "allowed", "refused"),
    [
        (
            {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
            {"maximum": 5},
            5,
            [None],
        ),
        ({"type": ["integer", "string"]}, {"maximum": 5}, 5, ["1000"]),
        (TEXT, {"pattern": "^pub/"}, "pub/a..b", ["pub/../key", "pub/..", "pub/%2E./key"]),
        ({}, {"pattern": "^a"}, "a", [None, ["b"], 7]),
        ({"type": "array", "default": []}, {"items": {"pattern": "^a"}}, ["a"], [[], [None]]),
        (
            {"type": "object"},
            {"properties": {"n": {"maximum": 5}}, "required": ["n"]},
            {"n": 1},
            [{"n": None}],
        ),
        ({"type": ["string", "null"]}, {"type": ["string", "null"], "maxLength": 1}, None, ["ab"]),
    ],
)
async def test_nothing_slips_past_a_narrowing_on_a_technicality(
    gate, plan, theirs, rule, allowed, refused
):
    plan.set(tools=[tool("find", it=theirs)])
    mount(gate, "up", reads="*", narrow={"it": rule}, **plan.stdio)
    for arguments in ({}, {"it": allowed}, *({"it": each} for each in refused)):
        await gate.session(ANN).call("up_find", arguments)
    assert [each["arguments"] for each in plan.calls] == [{"it": allowed}]


async def test_a_tool_that_a_rule_cannot_reach_into_is_left_out(gate, plan):
    bulk = tool("bulk", all={"type": "array", "items": ISSUES["inputSchema"]})
    plan.set(tools=[ISSUES, bulk, tool("other")])
    up = mount(gate, "up", bind={"owner": "caller.id"}, **plan.stdio)
    await gate.start()
    assert list(gate.tools) == ["up_issues", "up_other"]
    assert '"owner" is in an array' in up.unusable["bulk"]


async def test_a_replaced_schema_cannot_widen(gate, plan):
    rule = {"schema": {"type": "object"}, "kind": "read"}
    mount(gate, "up", tools={"issues": rule}, **plan.set(tools=[ISSUES]).stdio)
    assert (await gate.session(ANN).call("up_issues", {"owner": 5})).status == "invalid"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"tools": {"isues": {"roles": "staff"}}}, 'no tool "isues". Did you mean "issues"'),
        ({"exclude": ["isue*"]}, 'exclude: there is no tool "isue'),
        ({"bind": {"onwer": "caller.id"}}, 'no argument "onwer". Did you mean "owner"'),
        ({"bind": {"owner": "caller.name"}}, "bind.owner: must be"),
        ({"narrow": {"owner": {"maxlength": 3}}}, 'Did you mean "maxLength"'),
        ({"narrow": {"owner": {"pattern": "("}}}, "narrow.owner: the schema is unusable"),
        ({"narrow": {"count": {"maxLength": 2}}}, "keywords for a string, and it is a number"),
        ({"narrow": {"owner": False}}, '"owner" is required'),
        ({"tools": {"issues": {"cache": 5}}}, 'a write has no option "cache"'),
        ({"tools": {"*": {"name": "one"}}}, "name is for one tool"),
        ({"limit": "often"}, "limit must be"),
        ({"roles": []}, "at least one role"),
    ],
)
async def test_a_wrong_rule_is_refused_by_name(gate, plan, keys, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        mount(gate, "up", **keys, **plan.set(tools=[ISSUES]).stdio)
        await gate.start()
    assert not gate.tools


async def test_a_broken_definition_costs_only_its_own_tool(gate, plan):
    broken = [
        tool("remote", a={"$ref": "file:///schema.json"}),
        tool("typeless", a={"type": "text"}),
        {"name": "odd", "inputSchema": {"properties": 5}},
    ]
    lookahead = tool("mail", to={"type": "string", "pattern": r"^(?!\.)\S+@\S+$"})
    plan.set(tools=[*broken, {"name": "a\nb"}, {"name": 5}, {"name": "bare"}, lookahead])
    up = mount(gate, "up", **plan.stdio)
    await gate.start()
    assert list(gate.tools) == ["up_bare", "up_mail"]
    assert list(up.unusable) == ["remote", "typeless", "odd"]


async def test_the_tools_of_real_servers_can_all_be_mounted(gate, plan, shared):
    lines = (shared / "data/mcp_tools.jsonl").read_text(encoding="utf-8").splitlines()
    tools = [json.loads(line) for line in lines]
    plan.set(tools=[each | {"name": f"{each['name']}_{n}"} for n, each in enumerate(tools)])
    up = mount(gate, "up", **plan.stdio)
    await gate.start()
    assert (up.unusable, len(gate.tools)) == ({}, len(tools))


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"count": 5}, "ok"),
        ({"count": 50}, "invalid"),
        ({}, "invalid"),
        ({"count": 5, "owner": "bob"}, "invalid"),
        ({"count": 5, "Owner": "bob"}, "invalid"),
        ({"count": 5, "sudo": True}, "invalid"),
    ],
)
async def test_rules_reach_arguments_that_are_wrapped_in_an_object(gate, plan, fields, status):
    wrapped = tool("wrapped", ["params"], params={"$ref": "#/$defs/Input"})
    wrapped["inputSchema"]["$defs"] = {"Input": ISSUES["inputSchema"]}
    bind = {"owner": "caller.id", "team": "caller.attributes.team"}
    keys = {"reads": "*", "bind": bind, "narrow": {"count": {"maximum": 10}, "sudo": False}}
    mount(gate, "up", **keys, **plan.set(tools=[ISSUES, wrapped]).stdio)
    assert (await gate.session(ANN).call("up_wrapped", {"params": fields})).status == status
    sent = [{"params": {"count": 5, "owner": "ann", "team": 7}}] if status == "ok" else []
    assert [each["arguments"] for each in plan.calls] == sent


async def test_credentials_that_crash_refuse_the_call_and_show_nothing(gate, plan):
    def credentials(caller):
        raise TimeoutError("CANARY")

    mount(gate, "up", credentials=credentials, **plan.set(tools=[tool("save")]).stdio)
    result = await gate.session(ANN).call("up_save")
    assert (result.status, result.ticket, "CANARY" in result.text) == ("failed", None, False)


KEYWORDS = st.sampled_from(
    ["type", "properties", "required", "$ref", "$defs", "allOf", "items", "pattern", "default"]
) | st.sampled_from(["a", "owner", "object", "string", "#", "#/$defs/a", "(?!a)", "$schema"])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | KEYWORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=6,
)


def test_no_definition_can_take_the_other_tools_down(plan):
    gate = Gate("test", ":memory:")
    rules = {"pin": False, "bind": {"owner": "caller.id"}, "narrow": {"a": {"maxLength": 3}}}
    good = tool("good", owner=TEXT, a=TEXT)
    up = mount(gate, "up", **rules, **plan.set(tools=[good]).stdio)

    @given(JUNK, JUNK, JUNK)
    @settings(max_examples=int(os.environ.get("CALLGATE_FUZZ_EXAMPLES", 150)))
    def check(one, two, three):
        other = {"name": "odd", "inputSchema": one, "outputSchema": two, "description": three}
        plan.set(tools=[other | {"http": two}, tool("inner", a=one, owner=two, b=three), good])
        up.refresh_sync()
        assert (up.problem, "up_good" in gate.tools) == (None, True)

    check()
    gate.close()
