"""Questions about a schema in the plain form."""

from typing import Any

from callgate.providers.dialects.normal import NEVER, Schema

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def arms(node: Schema) -> list[Schema]:
    return node.get("anyOf") or node.get("oneOf") or []


def choices(node: Schema) -> list[Any] | None:
    """The only values allowed, if they are listed."""
    return [node["const"]] if "const" in node else node.get("enum")


def types(node: Schema) -> list[str]:
    """The types that a schema names, or that its listed values have. Empty if it does not say."""
    if "type" in node:
        return [node["type"]] if isinstance(node["type"], str) else node["type"]
    return list(dict.fromkeys(_TYPES.get(type(each), "number") for each in choices(node) or ()))


def alternatives(node: Schema, definitions: Schema) -> list[Schema]:
    """The schemas that a value may fit, through unions and references."""
    found, followed, waiting = [], set(), [node]
    while waiting:
        node = waiting.pop()
        if "$ref" in node:
            if node["$ref"] not in followed:
                followed.add(node["$ref"])
                waiting.append(definitions[node["$ref"].removeprefix("#/$defs/")])
        elif arms(node) and "properties" not in node:
            waiting += reversed(arms(node))
        else:
            found.append(node)
    return found


def allows_null(node: Schema, definitions: Schema) -> bool:
    def fits(each: Schema) -> bool:
        listed = choices(each)
        return "null" in (types(each) or ["null"]) and (listed is None or None in listed)

    return fits(node) and any(
        fits(each) and each != NEVER for each in alternatives(node, definitions)
    )


def tags(node: Schema) -> dict[str, list[Any]]:
    """An object's required properties that have listed values, as a union's arms use them."""
    properties = node.get("properties", {})
    listed = {name: choices(properties.get(name, {})) for name in node.get("required", ())}
    return {name: values for name, values in listed.items() if values is not None}


def tagged_apart(first: Schema, second: Schema) -> bool:
    theirs = tags(second)
    return any(
        name in theirs and not any(value in theirs[name] for value in values)
        for name, values in tags(first).items()
    )
