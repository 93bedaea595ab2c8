"""Finds the faults of data that a schema has refused, with a bounded amount of work.

The validator's own list of errors is built whole and explores every member of every union: many
seconds for a megabyte of wrong items, and for ever for a small recursive expression. So it is
only asked yes or no, and about one node's own keywords. The descent is done here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from callgate.core.schema import Compiled, Node, by_position, describing, references

Path = tuple[str | int, ...]
MOST_FAULTS = 12
_MOST_STEPS = 2_000
_ASSERTIONS = {
    *("type", "enum", "const", "format", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems", "minItems"),
    *("maxItems", "required", "dependentRequired", "minProperties", "maxProperties"),
}
_OTHER_RULES = ("not", "contains", "unevaluatedItems", "dependencies", "dependentSchemas")


@dataclass(frozen=True, slots=True)
class Fault:
    path: Path
    value: Any
    rule: str
    """A keyword, or "unknown" for an undeclared key, or "either" for a union."""
    wanted: Any = None


def diagnose(schema: Compiled, data: Any) -> list[Fault]:
    """At most one fault more than MOST_FAULTS."""
    try:
        return _Search(schema).faults(schema.root, data, ())
    except RecursionError:  # A very long chain of references.
        return [Fault((), data, "schema")]


class _Search:
    def __init__(self, schema: Compiled) -> None:
        self._schema = schema
        self._found: dict[tuple[int, Path], list[Fault]] = {}

    def faults(self, node: Any, value: Any, path: Path) -> list[Fault]:
        if self._schema.test(node)(value):
            return []
        if node is False:
            return [Fault(path, value, "false")]
        key = id(node), path
        if key not in self._found:
            rule = next((keyword for keyword in _OTHER_RULES if keyword in node), "schema")
            self._found[key] = [Fault(path, value, rule, node.get(rule))]
            if len(self._found) < _MOST_STEPS:
                found = list(islice(self._explain(node, value, path), MOST_FAULTS + 1))
                self._found[key] = found or self._found[key]
        return self._found[key]

    def _explain(self, node: Node, value: Any, path: Path) -> Iterator[Fault]:
        own = list(islice(self._own(node, value, path), MOST_FAULTS + 1))
        if wrong_type := [fault for fault in own if fault.rule == "type"]:
            yield from wrong_type
            return
        yield from own
        beside = [*references(self._schema.root, node), *node.get("allOf", ())]
        if "if" in node:
            beside.append(
                node.get("then" if self._schema.test(node["if"])(value) else "else", True)
            )
        for other in beside:
            yield from self.faults(other, value, path)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                yield from self._union(node[keyword], keyword, value, path)
        if type(value) is dict:
            yield from self._object(node, value, path)
        elif type(value) is list:
            yield from self._array(node, value, path)

    def _own(self, node: Node, value: Any, path: Path) -> Iterator[Fault]:
        for keyword in node:
            if keyword not in _ASSERTIONS or self._schema.test_keyword(node, keyword)(value):
                continue
            if keyword == "required":
                needed = node[keyword]
            elif keyword == "dependentRequired":
                needed = [
                    each for name in node[keyword] if name in value for each in node[keyword][name]
                ]
            else:
                wanted = node[keyword]
                if wanted is True and keyword.startswith("exclusive"):  # Draft 4.
                    wanted = node[keyword.removeprefix("exclusive").lower()]
                yield Fault(path, value, keyword, wanted)
                continue
            yield from (
                Fault((*path, name), None, "required") for name in needed if name not in value
            )

    def _object(self, node: Node, value: dict[str, Any], path: Path) -> Iterator[Fault]:
        declared, names = node.get("properties", {}), node.get("propertyNames", True)
        unevaluated = node.get("unevaluatedProperties") is False
        known = self._schema.place(node).names if unevaluated else declared
        for key, item in value.items():
            if not self._schema.test(names)(key):
                yield Fault(
                    (*path, key), key, "propertyNames", self.faults(names, key, (*path, key, 0))
                )
            for member in describing(node, key):
                if member is not False:
                    yield from self.faults(member, item, (*path, key))
                elif key in declared:
                    yield Fault((*path, key), item, "false")
                elif key not in known:
                    yield Fault((*path, key), value, "unknown", list(known))

    def _array(self, node: Node, value: list[Any], path: Path) -> Iterator[Fault]:
        first = by_position(node)
        for index, (member, item) in enumerate(zip(first, value, strict=False)):
            yield from self.faults(member, item, (*path, index))
        for rest in describing(node, len(first)):
            test = self._schema.test(rest)
            for index in range(len(first), len(value)):
                if not test(value[index]):
                    yield from self.faults(rest, value[index], (*path, index))

    def _union(self, members: list[Any], keyword: str, value: Any, path: Path) -> list[Fault]:
        """The faults against the member that was probably meant."""
        fitting = sum(self._schema.test(member)(value) for member in members)
        if fitting:
            return [Fault(path, value, keyword)] if keyword == "oneOf" and fitting > 1 else []
        tried = [self.faults(member, value, path) for member in members]
        likely = [each for each in tried if (each[0].rule, each[0].path) != ("type", path)]
        if not likely:
            return [Fault(path, value, "type", [name for each in tried for name in _all(each[0])])]
        tags = [_wrong_tag(each, path) for each in likely]
        if len(tags) > 1 and tags[0] and all(tag and tag.path == tags[0].path for tag in tags):
            options = [option for tag in tags if tag for option in _all(tag)]
            return [Fault(tags[0].path, tags[0].value, "enum", options)]
        likely = [each for each, tag in zip(likely, tags, strict=True) if not tag] or likely
        fewest = min(map(len, likely))
        closest = [each for each in likely if len(each) == fewest]
        # Faults deep inside a member are more use than a list of the members.
        if len(closest) == 1 or any(len(f.path) > len(path) + 1 for f in closest[0]):
            return closest[0]
        return [Fault(path, value, "either", closest)]


def _all(fault: Fault) -> list[Any]:
    return fault.wanted if fault.rule != "const" and type(fault.wanted) is list else [fault.wanted]


def _wrong_tag(faults: list[Fault], path: Path) -> Fault | None:
    near = (fault for fault in faults if len(fault.path) <= len(path) + 1)
    return next((f for f in near if f.rule in ("const", "enum") and len(_all(f)) == 1), None)
