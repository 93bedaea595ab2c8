from typing import Literal

import pytest

from callgate import Caller, DefinitionError, Gate
from callgate.lint import lint, read_tools, tool_tokens
from callgate.lint.tool_files import ListedTool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def listed(name="get_order", description="Look up an order.", **properties):
    return ListedTool(name, description, record(**properties), says_read_only=True)


def codes(*tools, **options):
    return [each.code for each in lint(tools, **options) if not each.is_note]


def said(description):
    return listed(mode={**TEXT, "description": description})


def either(*arms):
    return listed(target={"oneOf": list(arms)})


@pytest.mark.parametrize(
    ("code", "faulty", "sound"),
    [
        ("no-description", listed(description=" "), listed()),
        ("long-description", listed(description="word " * 201), listed(description="word " * 200)),
        (
            "many-parameters",
            listed(**dict.fromkeys("abcdefgh", TEXT)),
            listed(**dict.fromkeys("abcdefg", TEXT)),
        ),
        (
            "deep-nesting",
            listed(a=record(b=record(c=record(d=TEXT)))),
            listed(a=record(b={"type": "array", "items": record(c=TEXT)})),
        ),
        (
            "all-of",
            listed(a={"allOf": [record(b=TEXT), record(c=TEXT)]}),
            listed(a={"allOf": [TEXT]}),
        ),
        (
            "should-be-enum",
            said("Options are 'fast' and 'slow'."),
            said("As returned by 'list_items' or 'add_item'."),
        ),
        (
            "should-be-enum",
            said("The unit ('km' or 'mi')."),
            said("The kind (eg: 'guide', 'tip')."),
        ),
        ("should-be-enum", said("One of: asc, desc."), said("Required for 'add' and 'reply'.")),
        (
            "should-be-enum",
            said("Options:\n- 'add' adds\n- 'cut' cuts"),
            said("Can be 'old', 'new', etc."),
        ),
        (
            "identity-argument",
            listed(userId=TEXT),
            listed(order_id=TEXT, username=TEXT, page_token=TEXT),
        ),
        ("read-that-writes", listed("github_deleteFile"), listed("get_update_count")),
        ("read-that-writes", listed("refund_order"), listed("refund_status")),
        ("read-that-writes", listed("book_room"), listed("book.find")),
        ("read-that-writes", listed("add", item=TEXT), listed("add", a=WHOLE, b=WHOLE)),
        ("overlapping-arms", either(WHOLE, {"type": "number"}), either(WHOLE, TEXT)),
        (
            "overlapping-arms",
            either(TEXT, {"const": "all"}),
            either({"const": "a"}, {"const": "b"}),
        ),
        (
            "overlapping-arms",
            either(record(a=TEXT), record(b=TEXT)),
            either(record("a", a=TEXT), record("b", b=TEXT)),
        ),
        (
            "overlapping-arms",
            either(record("k", k=TEXT), record("k", k=TEXT, x=TEXT)),
            either(record("k", k={"const": 1}), record("k", k={"const": 2})),
        ),
        ("bad-schema", listed(a={"type": "text"}), listed(a=TEXT)),
        ("bad-schema", listed(a={"$ref": "#/$defs/Lost"}), listed(a={"$ref": "#"})),
    ],
)
def test_each_rule_finds_its_fault_and_leaves_its_near_miss(code, faulty, sound):
    assert (codes(faulty), codes(sound)) == ([code], [])


def test_tools_too_alike_are_found_but_opposites_are_not():
    assert codes(listed(), listed("order_status", "Look up the order")) == ["lookalike"]
    assert codes(listed(), listed("fetchOrder", "Look up an order by id.")) == ["lookalike"]
    assert codes(listed(), listed(description="Other words.")) == ["withheld"]
    assert not codes(listed("to_pdf", "Convert to PDF."), listed("from_pdf", "Convert from PDF."))


def test_on_a_gate_checks_and_roles_count():
    gate = Gate("lint", store=":memory:")

    def is_self(user_id: str, caller: Caller) -> None: ...

    @gate.write
    def close_account(user_id: str) -> None:
        """Close an account."""

    @gate.write(check=is_self)
    def set_plan(user_id: str, plan: Literal["free", "paid"]) -> None:
        """Choose a plan. Options are 'free' and 'paid'."""

    @gate.read(roles="staff")
    def get_account(user_id: str) -> None:
        """Look up anyone's account."""

    found = [(each.tool, each.code) for each in lint(gate.tools.values())]
    assert found == [("close_account", "identity-argument"), ("close_account", "unchecked-write")]


def test_notes_say_what_each_api_drops():
    tool = listed(qty={**WHOLE, "exclusiveMinimum": 0})
    (note,) = lint([tool])
    assert note.is_note
    assert note.message == "anthropic_messages, gemini: exclusiveMinimum of qty."
    assert lint([tool], apis=["openai_chat"]) == []


def test_findings_are_silenced_by_code_or_for_some_tools():
    tools = listed("get_a", ""), listed("list_b", "")
    assert codes(*tools, ignore=["no-description"]) == []
    assert [each.tool for each in lint(tools, ignore=["no-description:get_*"])] == ["list_b"]
    with pytest.raises(DefinitionError, match='no code "no-desc"'):
        lint(tools, ignore=["no-desc"])


def test_real_tools_are_all_read_and_priced(shared):
    tools = read_tools(shared / "data/mcp_tools.jsonl")
    found = lint(tools)
    assert len(tools) == 644
    assert not {"bad-schema", "withheld", "read-that-writes"} & {each.code for each in found}
    assert sum(each.code == "no-description" for each in found) == 19
    assert all(20 < tool_tokens(tool) < 5000 for tool in tools)
