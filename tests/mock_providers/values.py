"""The JSON that a model held to a schema would write."""

import random

import jsonschema
from hypothesis import find, settings
from hypothesis import strategies as st

from tests.mock_providers.schema_rules import target

FORMATTED = {
    "date-time": "2027-01-01T00:00:00Z",
    "date": "2027-01-01",
    "time": "00:00:00Z",
    "duration": "P1D",
    "email": "a@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}


def sample(node, root=None):
    """A small value that fits the schema."""
    root = root or node
    if "$ref" in node:
        return sample(target(root, node["$ref"]), root)
    if "const" in node or "enum" in node:
        return node["const"] if "const" in node else node["enum"][0]
    if options := node.get("anyOf") or node.get("oneOf"):
        return sample(next((arm for arm in options if "$ref" not in arm), options[0]), root)
    kind = node.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: sample(node["properties"][name], root) for name in node.get("required", ())}
    if kind == "array":
        first = [sample(each, root) for each in node.get("prefixItems", ())]
        more = range(node.get("minItems", 0) - len(first))
        return first + [sample(node["items"], root) for _ in more]
    if kind in ("integer", "number"):
        least = node.get("minimum", node.get("exclusiveMinimum", 0) + 1)
        return min(least, node.get("maximum", least))
    if kind == "string" and "pattern" in node:
        texts = st.from_regex(node["pattern"], fullmatch=True)
        return find(texts, bool, settings=settings(database=None), random=random.Random(0))
    return {"string": FORMATTED.get(node.get("format"), "text"), "boolean": True}.get(kind)


def with_nulls(value, node, root=None):
    """A value as OpenAI's strict mode sends it: null for each key that was left out."""
    root = root or node
    if "$ref" in node:
        return with_nulls(value, target(root, node["$ref"]), root)
    for arm in node.get("anyOf", ()):
        filled = with_nulls(value, arm, root)
        if jsonschema.Draft202012Validator({**arm, "$defs": root.get("$defs", {})}).is_valid(
            filled
        ):
            return filled
    if isinstance(value, list) and "items" in node:
        return [with_nulls(each, node["items"], root) for each in value]
    if isinstance(value, dict) and "properties" in node:
        listed = node["properties"]
        return value | {name: with_nulls(value.get(name), listed[name], root) for name in listed}
    return value
