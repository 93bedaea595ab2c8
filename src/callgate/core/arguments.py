"""Turns what a model sent into the values that a tool gets, or says why it cannot.

`parse` has a quick path for plain valid calls. Whatever it does not accept at once goes to
`_parse_fully`, which alone repairs, refuses and explains.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

import jiter
from jsonschema_rs import ValidationError, Validator

from callgate.core import masking, strict_json
from callgate.core.canonical import canonical
from callgate.core.errors import DefinitionError, Invalid, Refusal
from callgate.core.limits import Limits
from callgate.core.schema import DECIMAL, Node, Place, compile_schema, every_node
from callgate.core.signature import Signature

__all__ = ["Arguments", "canonical", "from_schema", "from_signature"]

Raw = str | bytes | Mapping[str, Any] | None
Parsed = tuple[bytes, dict[str, Any]]
Converter = Callable[[Any], dict[str, Any]]

_log = logging.getLogger("callgate")
_PROSE = ("title", "description", "examples", "example", "$comment")
_EXACT_AS_FLOAT = 2**53 - 1


def from_signature(signature: Signature, *, tool: str, limits: Limits) -> "Arguments":
    from callgate.core.parameters import derive

    marked, converter = derive(signature, tool)
    schema = _copy(marked)
    has_decimals = any([node.pop(DECIMAL, False) for node in every_node(schema)])  # noqa: C419
    return Arguments(
        tool=tool,
        schema=schema,
        names=signature.names,
        top=Place.top(marked if has_decimals else schema),
        validators=[compile_schema(schema, tool)],
        convert=converter.validate_python,
        has_decimals=has_decimals,
        limits=limits,
    )


def from_schema(schema: Mapping[str, Any], *, tool: str, limits: Limits) -> "Arguments":
    try:
        own = _copy(schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise DefinitionError(f"{tool}: the schema is not JSON data: {error}.") from None
    if type(own) is not dict or own.setdefault("type", "object") not in ("object", ["object"]):
        raise DefinitionError(f'{tool}: the schema must be a dict whose type is "object".')
    validators = [compile_schema(own, tool)]
    top = Place.top(own)
    names = [*top.names, *(name for node in top.nodes for name in node.get("required", ()))]
    if _closed_by_default(top):
        declared = {
            "properties": dict.fromkeys(names, True),
            "patternProperties": dict.fromkeys(top.patterns, True),
            "additionalProperties": False,
        }
        validators.append(compile_schema(declared, tool))
    return Arguments(
        tool=tool,
        schema=own,
        names=tuple(dict.fromkeys(names)),
        top=top,
        validators=validators,
        convert=None,
        has_decimals=False,
        limits=limits,
    )


def _copy(schema: Mapping[str, Any]) -> Any:
    return strict_json.decode(strict_json.encode(schema))


def _closed_by_default(top: Place) -> bool:
    """Whether a raw schema lists its properties and leaves others unmentioned."""
    extras = ("additionalProperties", "unevaluatedProperties")
    return (
        any("properties" in node for node in top.nodes)
        and "additionalProperties" not in top.nodes[0]
        and all(node.get(keyword, False) is False for node in top.nodes for keyword in extras)
    )


class Arguments:
    """One tool's schema, compiled."""

    def __init__(
        self,
        *,
        tool: str,
        schema: Node,
        names: tuple[str, ...],
        top: Place,
        validators: list[Validator],
        convert: Converter | None,
        has_decimals: bool,
        limits: Limits,
    ) -> None:
        self.schema = schema
        self.names = names
        self.has_secrets = any(map(masking.is_secret, top.below))
        self._tool, self._top, self._limits = tool, top, limits
        self._validators, self._convert = validators, convert
        self.parse: Callable[[Raw], Parsed] = self._quick_path(has_decimals)
        """Gives the JSON text to store and the tool's values. Raises only Invalid."""

    @cached_property
    def digest(self) -> str:
        """Changes when the rules do, and not when only their wording does."""
        rules = _copy(self.schema)
        for node in every_node(rules):
            for keyword in _PROSE:
                node.pop(keyword, None)
            for keyword in ("required", "enum"):
                if type(node.get(keyword)) is list:
                    node[keyword].sort(key=canonical)
        return hashlib.sha256(canonical(rules)).hexdigest()[:32]

    def masked(self, raw: object) -> bytes:
        """The arguments as text that may be logged, whether or not they are valid."""
        if self.has_secrets:
            return masking.masked_text(raw, self._top, self._limits.argument_bytes)
        return masking.plain_text(raw)

    def _quick_path(self, has_decimals: bool) -> Callable[[Raw], Parsed]:
        to_json, from_json = jiter.to_json, jiter.from_json
        is_valid = self._validators[0].is_valid
        is_declared = self._validators[1].is_valid if self._validators[1:] else None
        convert, top, largest = self._convert, self._top, self._limits.argument_bytes
        # Past 2**53 a float has lost digits that a parameter of type int must keep.
        bound = _EXACT_AS_FLOAT if convert else strict_json.LARGEST
        is_within = strict_json.within(self._limits.argument_depth, bound)

        def parse(raw: Any) -> Parsed:
            try:
                kind = type(raw)
                if kind is str:
                    text = raw.encode()
                elif kind is bytes:
                    text = raw
                else:
                    text = to_json(raw, allow_inf_nan=False)
                plain = len(text) <= largest
                if plain:
                    data = from_json(text, allow_inf_nan=False, catch_duplicate_keys=True)
                    plain = type(data) is dict and is_within(data)
                if plain and has_decimals:
                    data = _floats(strict_json.decode_exactly(text), top)
                plain = plain and is_valid(data) and (is_declared is None or is_declared(data))
            except Exception:
                plain = False
            if not plain:
                return self._parse_fully(raw)
            if convert is None:
                return text, data
            try:
                return text, convert(data)
            except Exception as error:
                refusal = self._not_converted(error, data)
            raise refusal

        return parse

    def _parse_fully(self, raw: object) -> Parsed:
        from callgate.core import faults

        text, exact = strict_json.read(raw, self._limits)
        while True:
            data = _floats(exact, self._top) if self._convert else strict_json.decode(text)
            errors = list(self._errors(data))
            if not errors:
                break
            # Each round unwraps one layer of quoting, and so shortens the text.
            holder = [exact]
            if not sum(_unquote(holder, path) for path in set(faults.mistyped(errors))):
                raise faults.refusal(faults.describe(errors, self._top, echo=not self.has_secrets))
            text, exact = strict_json.read(strict_json.encode(holder[0]), self._limits)
        if self._convert is None:
            return text, data
        try:
            return text, self._convert(data)
        except Exception as error:
            refusal = self._not_converted(error, data)
        raise refusal  # Outside the handler, so that it holds no chain back to a secret.

    def _errors(self, data: Any) -> Iterator[ValidationError]:
        if type(data) is not dict:
            return compile_schema({"type": "object"}, "").iter_errors(data)
        return chain.from_iterable(each.iter_errors(data) for each in self._validators)

    def _not_converted(self, error: Exception, data: Any) -> Invalid:
        """The schema was met, but a type or one of the user's validators said no."""
        import pydantic_core

        from callgate.core import faults

        if isinstance(error, Refusal):
            message = str(error)
            return Invalid(
                masking.without_secrets(message, data, self._top) if self.has_secrets else message
            )
        reference = os.urandom(4).hex()
        unexplained = f"was not accepted by the tool's own validation (reference {reference})"
        lines = [f"arguments: {unexplained}"]
        if isinstance(error, pydantic_core.ValidationError):
            lines = []
            for each in error.errors(include_input=False, include_context=False)[:50]:
                own = "url" not in each or each["type"] in ("value_error", "assertion_error")
                reason = each["type"].replace("_", " ") if self.has_secrets else each["msg"][:200]
                path = faults.path_in(data, each["loc"])
                lines.append(f"{faults.where(path)}: {unexplained if own else reason}")
        if any(reference in line for line in lines):
            # A validator may have changed a secret before quoting it, so no text of its is safe.
            detail = None if self.has_secrets else error
            name = type(error).__name__
            _log.warning("%s: %s, reference %s", self._tool, name, reference, exc_info=detail)
        return faults.refusal(lines)


def _floats(value: Any, place: Place) -> Any:
    """A copy of exact data in which only what a Decimal or an int will take stays exact."""
    kind = type(value)
    if kind is dict:
        return {
            key: _floats(item, place[key]) if type(item) in _INEXACT else item
            for key, item in value.items()
        }
    if kind is list:
        return [
            _floats(item, place[index]) if type(item) in _INEXACT else item
            for index, item in enumerate(value)
        ]
    if kind is not Decimal or any(DECIMAL in node for node in place.nodes):
        return value
    if "integer" in place.types and "number" not in place.types:
        return int(value) if value == int(value) else value
    return float(value)


_INEXACT = frozenset({dict, list, Decimal})


def _unquote(holder: list[Any], path: tuple[str | int, ...]) -> bool:
    """The one repair: a string that is exactly the JSON text of another kind of value."""
    *parents, last = (0, *path)
    container: Any = holder
    for step in parents:
        container = container[step]
    quoted = container[last]
    try:
        if quoted != quoted.strip() or isinstance(strict_json.decode(quoted.encode()), str):
            return False
        container[last] = strict_json.decode_exactly(quoted.encode())
    except (ValueError, ArithmeticError):
        return False
    return True
