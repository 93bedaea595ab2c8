"""Rewrites common ECMAScript patterns that a linear-time engine would not take as they are."""

import re
from typing import Any

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?[=!]|.", re.DOTALL)
_IN_CLASS = re.compile(r"(\\[dws])-|-(?=\\[dws])|\\.", re.IGNORECASE | re.DOTALL)
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$"}
_ASCII = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": "[0-9A-Za-z_]", r"\W": "[^0-9A-Za-z_]"}


def linear(pattern: str) -> list[dict[str, Any]]:
    """Schemas that together mean the pattern.

    Lookaheads at the very start, as Zod writes for an email address, each become a pattern of
    their own. Any other lookaround is left in, for the engine to refuse.
    """
    tokens = [_mended(token) for token in _TOKEN.findall(pattern)]
    parts: list[dict[str, Any]] = []
    while tokens[:2] in (["^", "(?="], ["^", "(?!"]) and (end := _lookahead_end(tokens)):
        ahead = {"pattern": f"^(?:{''.join(tokens[2:end])})"}
        parts.append(ahead if tokens[1] == "(?=" else {"not": {"type": "string", **ahead}})
        del tokens[1 : end + 1]
    return [*parts, {"pattern": "".join(tokens)}]


def _mended(token: str) -> str:
    if token[0] != "[":
        return _ANCHORS.get(token, token)
    # In [\w-.] the dash is only a dash.
    return _IN_CLASS.sub(lambda m: f"{m[1] or ''}\\-" if m[1] or m[0] == "-" else m[0], token)


def _lookahead_end(tokens: list[str]) -> int | None:
    """Where the first group closes, provided that it governs the whole pattern."""
    depth, ends = 0, []
    for index, token in enumerate(tokens):
        depth += token.startswith("(") - (token == ")")
        if depth == 0 and token == "|":
            return None
        if depth == 0 and token == ")":
            ends.append(index)
    repeated = ends and tokens[ends[0] + 1 : ends[0] + 2] in (["?"], ["*"], ["+"], ["{"])
    return ends[0] if ends and not repeated else None


def ascii_classes(pattern: str) -> str:
    """For pydantic's engine, in which a digit is any of Unicode's."""
    return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), pattern)
