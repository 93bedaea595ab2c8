import pytest

from callgate import Caller, Gate


async def call(pattern, text):
    gate = Gate("test", ":memory:")
    schema = {"properties": {"code": {"type": "string", "pattern": pattern}, "body": {}}}
    gate.read(lambda given: None, name="tool", schema=schema, description="")
    return await gate.session(Caller("ann")).call("tool", text)


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            "[ab]*a[ab]{5000}c",
            "^[ab]*a[ab]{5000}c",
            "(a[ab]{70}){70}c",
            "^[ab]{5000}c|a[ab]{5000}c",
        ),
        *("a[ab]{70}{70}c", "a[ab]{ 5000 }c", "^{0}a[ab]{5000}c", "^[ab]{1,70}{1,70}c"),
        "(?x)(a[ab]{70}) {70}c",
    ],
)
async def test_a_costly_pattern_lowers_the_size_that_its_tool_takes(pattern):
    result = await call(pattern, {"code": "ab" * 50_000})
    assert result.status == "invalid"
    assert "Send less" in result.text


async def test_a_costly_pattern_counts_wherever_a_reference_finds_it(desk):
    elsewhere = {"schemas": {"Code": {"type": "string", "pattern": "a[ab]{5000}c"}}}
    code = {"$ref": "#/components/schemas/Code"}
    desk.add_schema({"properties": {"code": code}, "components": elsewhere})
    assert "Send less" in await desk.refuses({"code": "ab" * 50_000})


@pytest.mark.parametrize("pattern", ["^.{1,5000}$", r"^[\w-]{1,255}$", "^[a-z]{1,64}(-[0-9]{4})?$"])
async def test_an_ordinary_pattern_does_not(pattern):
    assert (await call(pattern, {"code": "abc", "body": "x" * 10**6})).ok
