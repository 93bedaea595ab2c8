"""Tells a model what is wrong with its arguments: where, what, and what is allowed."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import jiter
from jsonschema_rs import ValidationError

from callgate.core.errors import Invalid
from callgate.core.schema import Place
from callgate.core.text import visible

Path = Sequence[str | int]
_MOST_FAULTS = 12
_MOST_CHOICES = 20
_KINDS = {"integer": "an integer", "object": "an object", "array": "an array", "null": "null"}
_LIMITS = {
    "maximum": "{value} is above the maximum {limit}",
    "minimum": "{value} is below the minimum {limit}",
    "exclusiveMaximum": "{value} must be less than {limit}",
    "exclusiveMinimum": "{value} must be greater than {limit}",
    "multipleOf": "{value} must be a multiple of {limit}",
    "const": "{value} must be {limit}",
    "maxLength": "is too long; the most characters allowed is {limit}",
    "minLength": "is too short; the fewest characters allowed is {limit}",
    "maxItems": "has too many items; the most allowed is {limit}",
    "additionalItems": "has too many items; the most allowed is {limit}",
    "minItems": "has too few items; the fewest allowed is {limit}",
    "maxProperties": "has too many keys; the most allowed is {limit}",
    "minProperties": "has too few keys; the fewest allowed is {limit}",
    "uniqueItems": "must not hold the same item twice",
    "falseSchema": "is not allowed",
    "not": "must not match the schema {limit}",
}
_EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z, with its offset",
    "time": "09:30:00Z, with its offset",
    "duration": "P1DT2H30M",
    "uri": "https://example.com/page",
}


def refusal(faults: Iterable[str]) -> Invalid:
    listed = list(dict.fromkeys(islice(faults, 4 * _MOST_FAULTS)))
    lines = [f"{fault}." if fault[-1] not in ".?" else fault for fault in listed[:_MOST_FAULTS]]
    if len(listed) > _MOST_FAULTS:
        lines.append("There are more faults than these.")
    return Invalid("\n".join([*lines, "Call again with corrected arguments."]))


def _cut(text: str, length: int) -> str:
    return visible(text if len(text) <= length else text[:length] + "…")


def _json(value: Any, length: int = 60) -> str:
    return _cut(jiter.to_json(value).decode(), length)


def where(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{_cut(step, 40)}" for step in path)
    text = "".join(steps).removeprefix(".") or "arguments"
    return text if len(text) <= 160 else f"{text[:60]}…{text[-100:]}"


def _choices(options: Sequence[str]) -> str:
    more = len(options) - _MOST_CHOICES
    return ", ".join(options[:_MOST_CHOICES]) + (f" and {more} more" if more > 0 else "")


def _hint(word: str, options: Iterable[str]) -> str:
    folded = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word[:64].lower(), folded, n=1)
    return f" Did you mean {_json(folded[close[0]])}?" if close else ""


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    """For a union that nothing fits, the faults of each of its members."""
    if error.kind.name not in ("anyOf", "oneOf"):
        return []
    branches: list[list[ValidationError]] = error.kind.context  # type: ignore[attr-defined]
    return branches if all(branches) else []


def mistyped(errors: Iterable[ValidationError]) -> Iterator[tuple[str | int, ...]]:
    """The paths of the strings that stand where no string is allowed."""
    for error in errors:
        if _refuses_strings(error):
            yield tuple(error.instance_path)
        elif not isinstance(error.instance, str):
            for branch in _likely(error):
                yield from mistyped(branch)


def _refuses_strings(error: ValidationError) -> bool:
    if not isinstance(error.instance, str):
        return False
    if error.kind.name in ("enum", "const"):
        return not any(isinstance(option, str) for option in _options(error))
    if branches := _branches(error):
        return all(any(map(_refuses_strings, branch)) for branch in branches)
    return error.kind.name == "type"


def _options(error: ValidationError) -> list[Any]:
    return list(error.kind.value) if error.kind.name == "enum" else [error.kind.value]


def _likely(error: ValidationError) -> list[list[ValidationError]]:
    """The members of a union that the value was probably meant for, the closest first."""
    depth = len(error.instance_path)

    def wrong_type(branch: list[ValidationError]) -> bool:
        return any(e.kind.name == "type" and len(e.instance_path) == depth for e in branch)

    fitting = [branch for branch in _branches(error) if not wrong_type(branch)]
    return sorted([each for each in fitting if not _tags(each, depth)] or fitting, key=len)


def _tags(branch: list[ValidationError], depth: int) -> list[ValidationError]:
    return [e for e in branch if e.kind.name == "const" and len(e.instance_path) <= depth + 1]


def describe(errors: Iterable[ValidationError], top: Place, *, echo: bool) -> Iterator[str]:
    """One line for each fault. Without `echo`, no value that the model sent is repeated."""
    for error in errors:
        path, name = error.instance_path, error.kind.name
        if name == "required":
            missing = [*path, error.kind.value]
            yield f"{where(missing)}: is required{_expected(top.at(missing))}"
        elif name in ("additionalProperties", "unevaluatedProperties"):
            names = list(top.at(path).names)
            given: Any = error.instance
            for key in error.kind.value:
                hint = _hint(key, (name for name in names if name not in given))
                allowed = _choices([_cut(each, 60) for each in names if each != key]) or "none"
                yield f"{where([*path, key])}: is not known.{hint or f' Allowed: {allowed}'}"
        elif _branches(error):
            yield from _describe_union(error, top, echo)
        else:
            yield f"{where(path)}: {_reason(error, _value(error, echo))}"


def _describe_union(error: ValidationError, top: Place, echo: bool) -> Iterator[str]:
    path, likely = error.instance_path, _likely(error)
    tags = [tag for branch in likely for tag in _tags(branch, len(path))[:1]]
    if not likely:
        kinds = [
            k for b in _branches(error) for e in b if e.kind.name == "type" for k in e.kind.value
        ]
        yield f"{where(path)}: {_value(error, echo)} must be {_kinds(kinds)}"
    elif len(tags) > 1 and len({tuple(tag.instance_path) for tag in tags}) == 1:
        options = _choices([_json(tag.kind.value) for tag in tags])
        yield f"{where(tags[0].instance_path)}: {_value(tags[0], echo)} must be one of {options}"
    elif len(likely) == 1 or len(likely[0]) < len(likely[1]):
        yield from describe(likely[0], top, echo=echo)
    else:
        forms = (" and ".join(islice(describe(each, top, echo=echo), 3)) for each in likely[:4])
        yield f"{where(path)}: fits no allowed form. Either {_cut('; or '.join(forms), 500)}"


def _value(error: ValidationError, echo: bool) -> str:
    shown = echo and not isinstance(error.instance, dict | list)
    return _json(error.instance) if shown else "the value"


def _kinds(types: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(_KINDS.get(name, f"a {name}") for name in types))


def _expected(place: Place) -> str:
    options = [_json(option) for node in place.nodes for option in node.get("enum", ())]
    if options:
        return f" (one of {_choices(options)})"
    return f" ({_kinds(sorted(place.types))})" if place.types else ""


def _reason(error: ValidationError, value: str) -> str:
    name = error.kind.name
    if name == "propertyNames":
        inner: ValidationError = error.kind.error  # type: ignore[attr-defined]
        return f"the key {_reason(inner, _json(inner.instance))}"
    if name == "oneOf":
        return "fits more than one of the allowed forms, and must fit exactly one"
    wanted = error.kind.value
    if name in _LIMITS:
        return _LIMITS[name].format(value=value, limit=_json(wanted, 200))
    if name == "type":
        return f"{value} must be {_kinds(wanted)}"
    if name == "pattern":
        return f"{value} must match the pattern {_cut(wanted, 200)}"
    if name == "format":
        example = f", such as {_EXAMPLES[wanted]}" if wanted in _EXAMPLES else ""
        return f"{value} must have the format {wanted}{example}"
    if name == "enum":
        words = (option for option in wanted if isinstance(option, str))
        hint = _hint(error.instance, words) if isinstance(error.instance, str) else ""
        return f"{value} must be one of {_choices([_json(each) for each in wanted])}.{hint}"
    return f"breaks the schema's rule {name}"


def path_in(data: Any, location: Path) -> Path:
    """One of pydantic's locations, less the steps that name a member of a union."""
    path = []
    for step in location:
        if (type(data) is dict and step in data) or (
            type(data) is list and type(step) is int and step < len(data)
        ):
            data = data[step]
            path.append(step)
    return path
