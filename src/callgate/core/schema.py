"""Compiles a JSON Schema, and finds the parts of one that describe a place in the data."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from callgate.core.errors import DefinitionError

Node = dict[str, Any]
DECIMAL = "x-decimal"
"""Marks the numbers that must keep their digits. The model's copy of a schema does not have it."""

_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else")
_HOLD_SCHEMAS = {
    *_ALTERNATIVES,
    *("if", "not", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
}
_NAME_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_LINEAR = jsonschema_rs.RegexOptions()
_DRAFTS = {
    "2020-12": jsonschema_rs.Draft202012Validator,
    "2019-09": jsonschema_rs.Draft201909Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-04": jsonschema_rs.Draft4Validator,
}


def compile_schema(schema: Node, label: str) -> jsonschema_rs.Validator:
    """A validator that reads no file or URL, enforces formats, and matches in linear time."""
    named = [draft for name, draft in _DRAFTS.items() if name in str(schema.get("$schema"))]
    body = {key: value for key, value in schema.items() if key != "$schema"}
    failures = []
    # A schema that names no draft gets the newest one in which it is well formed.
    for draft in named or _DRAFTS.values():
        try:
            return draft(body, validate_formats=True, offline=True, pattern_options=_LINEAR)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            failures.append(error)
    raise DefinitionError(f"{label}: {_why_unusable(failures[0])}") from None


def _why_unusable(error: Exception) -> str:
    where = "/".join(map(str, getattr(error, "instance_path", ())))
    message = getattr(error, "message", str(error))[:300]
    if message.endswith('is not a "regex"'):
        message += (
            " that runs in linear time. Rewrite it without lookaround or backreferences, or test "
            "the value in a check"
        )
    elif "Retrieval is disabled" in message:
        message = f"{message.partition(' is not present')[0]} is outside it. Copy that into $defs"
    return f"the schema is unusable{where and ' at '}{where}: {message}."


def _listed(value: Any) -> list[Node]:
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict]


def subschemas(node: Node) -> Iterator[Node]:
    """The schemas directly inside this one. A default or a property's name is never mistaken."""
    for keyword, value in node.items():
        if keyword in _HOLD_SCHEMAS:
            yield from _listed(value)
        elif keyword in _NAME_SCHEMAS and type(value) is dict:
            yield from _listed(list(value.values()))


def every_node(schema: Node) -> list[Node]:
    found = [schema]
    for node in found:
        found.extend(subschemas(node))
    return found


def types_of(node: Node) -> list[str]:
    declared = node.get("type", [])
    return declared if type(declared) is list else [declared]


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    return compile_schema({"pattern": pattern}, "pattern").is_valid


class Place:
    """Every part of a schema that may describe one place in the data, in any branch."""

    def __init__(self, root: Node, nodes: Iterable[Node], known: dict[Any, "Place"]) -> None:
        self._root, self._known = root, known
        self._members: dict[str | int | None, Place] = {}
        self.nodes = _reach(nodes, self._beside)

    @classmethod
    def top(cls, root: Node) -> "Place":
        return cls(root, [root], {})

    def _beside(self, node: Node) -> Iterator[Node]:
        for keyword in _REFERENCES:
            if type(node.get(keyword)) is str:
                yield from _targets(self._root, node[keyword])
        for keyword in _ALTERNATIVES:
            if keyword in node:
                yield from _listed(node[keyword])
        for keyword in ("dependentSchemas", "dependencies"):
            if type(node.get(keyword)) is dict:
                yield from _listed(list(node[keyword].values()))

    @cached_property
    def below(self) -> list[Node]:
        """These nodes and all that they hold or refer to."""
        return _reach(self.nodes, lambda node: [*self._beside(node), *subschemas(node)])

    @cached_property
    def names(self) -> dict[str, None]:
        """The declared property names, in order."""
        return {name: None for node in self.nodes for name in node.get("properties", ())}

    @cached_property
    def patterns(self) -> list[str]:
        return [each for node in self.nodes for each in node.get("patternProperties", ())]

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset(name for node in self.nodes for name in types_of(node))

    @cached_property
    def _positions(self) -> int:
        return max((len(_by_position(node)) for node in self.nodes), default=0)

    def __getitem__(self, step: str | int) -> "Place":
        # Undeclared steps share an entry, so that data cannot make the table grow.
        key: str | int | None
        if isinstance(step, int):
            key = min(step, self._positions)
        elif step in self.names:
            key = step
        elif self.patterns:
            return self._member(step)
        else:
            key = None
        if key not in self._members:
            self._members[key] = self._member(step)
        return self._members[key]

    def _member(self, step: str | int) -> "Place":
        nodes = [each for node in self.nodes for each in _listed(_describing(node, step))]
        key = tuple(map(id, nodes))
        if key not in self._known:
            self._known[key] = Place(self._root, nodes, self._known)
        return self._known[key]

    def at(self, path: Iterable[str | int]) -> "Place":
        place = self
        for step in path:
            place = place[step]
        return place


def _reach(start: Iterable[Node], onward: Callable[[Node], Iterable[Node]]) -> list[Node]:
    found = list(start)
    seen = set(map(id, found))
    for node in found:
        for other in onward(node):
            if id(other) not in seen:
                seen.add(id(other))
                found.append(other)
    return found


def _by_position(node: Node) -> list[Any]:
    listed = node.get("prefixItems", node.get("items"))
    return listed if type(listed) is list else []


def _describing(node: Node, step: str | int) -> list[Any]:
    if isinstance(step, int):
        if step < len(listed := _by_position(node)):
            return [listed[step]]
        return [node.get(k) for k in ("items", "additionalItems", "unevaluatedItems", "contains")]
    found = [sub for key, sub in node.get("patternProperties", {}).items() if _matcher(key)(step)]
    if step in node.get("properties", ()):
        found.append(node["properties"][step])
    return found or [node.get("additionalProperties"), node.get("unevaluatedProperties")]


def _targets(root: Node, reference: str) -> list[Node]:
    """What a reference may mean. Where `$id` leaves doubt, every candidate is given."""
    address, _, fragment = unquote(reference).partition("#")
    if not address and (not fragment or fragment[0] == "/") and (found := _point(root, fragment)):
        return found
    nodes = every_node(root)
    if fragment and fragment[0] != "/":
        labels = ("$anchor", "$dynamicAnchor", "$id", "id")
        return [n for n in nodes if any(n.get(k) in (fragment, f"#{fragment}") for k in labels)]
    name = address.rpartition("/")[2]
    bases = [n for n in nodes if str(n.get("$id", n.get("id", "?"))).rstrip("#").endswith(name)]
    return [target for base in bases for target in _point(base, fragment)]


def _point(node: Any, pointer: str) -> list[Node]:
    try:
        for step in pointer.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if type(node) is list else key]
    except (LookupError, TypeError, ValueError):
        return []
    return [node] if type(node) is dict else []
