"""JSON that is carried inside other JSON: a call's arguments, and a schema."""

from typing import Any

from callgate.core.schema import strict_json
from callgate.core.schema.walk import reachable

_SHORT = 256


def without(body: bytes, arguments: bytes) -> bytes:
    """The body with an object of arguments emptied, so that the rest can be checked alone."""
    if arguments[:1] != b"{":
        return body
    if len(arguments) <= _SHORT:
        return body.replace(arguments, b"{}", 1)
    at = body.find(arguments[:64])  # Searching for all of a long text costs as much as parsing it.
    if not body.startswith(arguments, at):
        at = body.find(arguments)
    return body[:at] + b"{}" + body[at + len(arguments) :]


def rebased(schema: dict[str, Any], place: str, *, keep: bool = False) -> dict[str, Any]:
    """A copy whose references work from `place`. `keep`: its definitions stay at the root."""
    kept = ("#/$defs/", "#/definitions/") if keep else ()
    moved: dict[str, Any] = strict_json.copy(schema)
    for node in reachable(moved, [moved]):
        target = node.get("$ref")
        if isinstance(target, str) and target[:2] in ("#", "#/") and not target.startswith(kept):
            node["$ref"] = place + target[1:]
    moved.pop("$id", None)
    return moved
