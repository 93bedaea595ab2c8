"""Puts together a call whose arguments Vertex AI streams as values at JSON paths."""

import re
from typing import Any

from callgate.providers.reply import Json

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[(['"])((?:(?!\3)[^\\]|\\.)*)\3\]""")


def assembled(parts: list[Json]) -> Json:
    """One part from all the pieces of a call. Raises ValueError for a path that is not sound."""
    whole: Json = {}
    call: Json = {}
    found: dict[str, Any] = {}  # A string is a list of its pieces here.
    going: set[str] = set()
    for part in parts:
        whole |= part
        call |= {key: value for key, value in part["functionCall"].items() if value}
        for piece in part["functionCall"].get("partialArgs", ()):
            path = piece["jsonPath"]
            if "stringValue" in piece:
                if path not in going or not isinstance(found.get(path), list):
                    found[path] = []
                found[path].append(piece["stringValue"])
            elif not (piece.get("willContinue") or path in found):
                found[path] = None  # On the wire a null is `"nullValue": null`.
            for key in piece.keys() & {"numberValue", "boolValue"}:
                found[path] = piece[key]
            (going.add if piece.get("willContinue") else going.discard)(path)
    if "args" not in call:
        call["args"] = {}
        for path, value in found.items():
            _put(call["args"], _steps(path), "".join(value) if isinstance(value, list) else value)
    kept = {k: v for k, v in call.items() if k not in ("partialArgs", "willContinue")}
    return whole | {"functionCall": kept}


def _steps(path: str) -> list[str | int]:
    if _STEP.sub("", path) != "$" or path == "$":
        raise ValueError(f"{path!r:.80} is not the path of an argument")
    return [
        name or (int(index) if index else re.sub(r"\\(.)", r"\1", quoted))
        for name, index, _, quoted in _STEP.findall(path)
    ]


def _put(node: Any, steps: list[str | int], value: object) -> None:
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        new = value if following is None else [] if isinstance(following, int) else {}
        if isinstance(step, str):
            node.setdefault(step, new)
        elif step == len(node):
            node.append(new)
        node = node[step]
