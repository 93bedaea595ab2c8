"""The text that tells a model what a tool is for."""

from collections.abc import Sequence
from typing import Any

import msgspec

from callgate.providers.dialects.definition import Definition
from callgate.providers.dialects.normal import Schema
from callgate.providers.dialects.shapes import alternatives, types

STYLES = ("prose", "structured")


def describe(tool: Definition, plain: Schema, style: str, examples: Sequence[Any]) -> str:
    lines = _labelled(tool, plain) if style == "structured" else [tool.description]
    lines += [f"Example: {msgspec.json.encode(each).decode()}" for each in examples]
    return "\n".join(filter(None, lines))


def _labelled(tool: Definition, plain: Schema) -> list[str]:
    purpose, _, notes = tool.description.strip().partition("\n\n")
    required = plain.get("required", ())
    arguments: dict[bool, list[str]] = {True: [], False: []}
    for name, node in plain.get("properties", {}).items():
        kinds = (kind for arm in alternatives(node, plain.get("$defs", {})) for kind in types(arm))
        arguments[name in required].append(f"{name} ({' or '.join(dict.fromkeys(kinds)) or 'any'})")
    sections = {
        "Purpose": purpose,
        "Effect": "changes data" if tool.is_write else "only reads",
        "Required": ", ".join(arguments[True]),
        "Optional": ", ".join(arguments[False]),
        "Returns": ", ".join((tool.output_schema or {}).get("properties", ())),
        "Notes": notes,
    }
    return [f"{label}: {text}" for label, text in sections.items() if text]
