"""The schema that a model gets for an upstream tool: never wider than the upstream's own."""

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from callgate.core.errors import DefinitionError
from callgate.core.schema import Place, compile_schema, every_node
from callgate.gateway.rpc import Json
from callgate.gateway.settings import unknown

# These mean the same wherever they stand, so they can sit beside the upstream's own keywords.
_ALONE = (
    *("type", "enum", "const", "pattern", "format", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "not", "anyOf", "oneOf"),
    *("allOf", "minItems", "maxItems", "uniqueItems", "required", "minProperties"),
    *("maxProperties", "propertyNames", "description", "title", "examples", "writeOnly"),
)
_KEYWORDS = (
    *_ALONE,
    *("items", "prefixItems", "contains", "properties", "additionalProperties"),
    *("patternProperties", "dependentRequired", "if", "then", "else"),
)
_PROSE = ("description", "title", "examples")


def usable(schema: Any, *, formats: bool = True) -> Json:
    """A copy without the patterns that need backtracking. The upstream still enforces those."""
    own: Json = copy.deepcopy(schema) if isinstance(schema, dict) else {}
    for node in every_node(own):
        if not formats:
            node.pop("format", None)
        if isinstance(pattern := node.get("pattern"), str):
            try:
                compile_schema({"pattern": pattern}, "")
            except DefinitionError:
                del node["pattern"]
    return own


def arguments_of(definition: Json) -> list[str]:
    with suppress(AttributeError, TypeError):  # It may not be a schema at all.
        return list(Place.top(definition.get("inputSchema", {})).names)
    return []


def check_keywords(narrow: Mapping[str, Any], where: str) -> None:
    """JSON Schema ignores a misspelt keyword, which would leave the argument as wide as before."""
    for name, rule in narrow.items():
        if rule is True:
            raise DefinitionError(f"{where}.{name}: must be JSON Schema keywords, or false.")
        if rule is not False:
            for keyword in (each for node in every_node(rule) for each in node):
                if keyword not in _KEYWORDS:
                    raise DefinitionError(
                        f"{where}.{name}: {unknown('keyword', keyword, _KEYWORDS)}"
                    )
            compile_schema(rule, f"{where}.{name}")


def narrowed(schema: Json, layers: Sequence[Json], bound: Collection[str], tool: str) -> Json:
    """Every layer's rules hold at once. Those for arguments that this tool lacks are skipped."""
    own = copy.deepcopy(schema)
    top = Place.top(own)
    properties = own["properties"] = {name: {} for name in top.names} | own.get("properties", {})
    rules = [
        (k, v) for each in layers for k, v in each.items() if k in properties and k not in bound
    ]
    hidden = {name for name, rule in rules if rule is False}
    if needed := hidden.intersection(own.get("required", ())):
        raise DefinitionError(f'{tool}: "{min(needed)}" is required. Bind it instead of hiding it.')
    for name, rule in rules:
        if name not in hidden:
            old = properties[name]
            old = old if isinstance(old, dict) else {} if old else {"not": {}}
            properties[name] = _both(old, rule)
            # Left out, it would get the upstream's default, which must then keep to the rule too.
            is_safe = "default" in old and compile_schema(rule, tool).is_valid(old["default"])
            if rule.keys() - {*_PROSE, "writeOnly"} and not is_safe:
                properties[name].pop("default", None)
                own["required"] = list(dict.fromkeys([*own.get("required", ()), name]))
    for name in {*bound, *hidden}:
        properties.pop(name, None)
    for node in top.nodes:
        if isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if name not in bound]
    # Closed, because some servers would take "OWNER" for "owner".
    own.pop("patternProperties", None)
    own["additionalProperties"] = False
    if "$ref" in own:  # Before draft 2019, a reference would silence its neighbours.
        own["allOf"] = [*own.get("allOf", ()), {"$ref": own.pop("$ref")}]
    if "draft-04" in str(own.get("$schema")):  # It has no `const`, and would ignore one.
        for node in every_node(own):
            if "const" in node:
                node["enum"] = [node.pop("const")]
    return own


def _both(old: Json, rule: Json) -> Json:
    limits = {key: value for key, value in rule.items() if key not in _PROSE}
    prose = {key: each[key] for each in (old, rule) for key in (*_PROSE, "default") if key in each}
    if "$ref" not in old and all(key in _ALONE and key not in old for key in limits):
        return old | rule
    return {"allOf": [{key: old[key] for key in old if key not in prose}, limits], **prose}


def fitted(value: Any, schema: Json, name: str) -> Any:
    """A caller's id is always text, and an upstream's is often a number."""
    types = Place.top(schema)[name].types
    is_number = isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]{0,30}", value)
    if is_number and "string" not in types and types & {"integer", "number"}:
        return int(value)
    return str(value) if type(value) is int and types - {"null"} == {"string"} else value
