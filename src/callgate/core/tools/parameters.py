"""Derives from a signature the schema that is enforced and the converter to typed values."""

import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import jiter
import msgspec
from pydantic_core import SchemaValidator, to_jsonable_python

from callgate.core.schema import marks
from callgate.core.schema.masking import is_secret
from callgate.core.schema.nodes import Place, compile_schema
from callgate.core.schema.patterns import ascii_classes
from callgate.core.schema.walk import Node, every_node, is_open
from callgate.core.tools.signature import (
    EMPTY,
    Parameter,
    Signature,
    Unresolved,
    for_each_annotation,
)
from callgate.core.values.caller import Call, Caller
from callgate.core.values.errors import DefinitionError, pydantic_reason

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class _Typed(msgspec.Struct, frozen=True):
    """What one annotation means, whichever parameter has it."""

    field: dict[str, Any]
    schema: bytes
    """JSON text, so that each use decodes a copy of its own."""
    definitions: tuple[dict[str, Any], ...] = ()
    copies: bool = True


class Converter(msgspec.Struct, frozen=True):
    convert: Callable[[Any], dict[str, Any]]
    copies: bool
    """It may read a caller's own dict: no part is kept, or handed to the user's code."""


def derive(signature: Signature, tool: str) -> tuple[Node, Converter]:
    if signature.variadic:
        name = signature.variadic[0]
        raise DefinitionError(
            f'{tool}: parameter "{name}" has no schema. Name each parameter, or pass schema=.'
        )
    schema: Node = {"type": "object", "properties": {}, "required": []}
    fields, definitions, copies = {}, {}, True
    for parameter in signature.parameters:
        try:
            typed, fields[parameter.name] = _add(parameter, schema)
        except Exception as error:
            reason = str(error) if isinstance(error, DefinitionError) else _unreadable(error)
            raise DefinitionError(f'{tool}: parameter "{parameter.name}" {reason}') from error
        copies = copies and typed.copies
        definitions.update({each["ref"]: each for each in typed.definitions})
    if not schema["required"]:
        del schema["required"]
    schema["additionalProperties"] = False
    core: Any = {"type": "typed-dict", "fields": fields}
    if definitions:
        core = {"type": "definitions", "schema": core, "definitions": list(definitions.values())}
    return schema, Converter(_validator(core).validate_python, copies)


def _validator(core: Any) -> SchemaValidator:
    """pydantic would reuse each model's own validator, and miss our changes to its schema."""
    if _can_rebuild_models():
        return SchemaValidator(core, _use_prebuilt=False)
    return SchemaValidator(core)


@cache
def _can_rebuild_models() -> bool:
    """The option is private to pydantic. Without it, a strict model refuses dates as text."""
    try:
        SchemaValidator({"type": "any"}, _use_prebuilt=False)
    except TypeError:
        return False
    return True


def _is_field(default: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")  # Simple tools never pay for importing it.
    return fields is not None and isinstance(default, fields.FieldInfo)


def _unreadable(error: Exception) -> str:
    reason = pydantic_reason(error)
    if "look-around" in reason or "backreferences" in reason:
        reason = "its pattern cannot run in linear time. Remove lookaround and backreferences."
    return f"has a type that cannot be read from JSON: {reason}"


def _add(parameter: Parameter, schema: Node) -> tuple[_Typed, dict[str, Any]]:
    """Adds one parameter to the tool's schema, and returns its field for the converter."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is EMPTY and parameter.name in ("self", "cls"):
        raise DefinitionError("is not bound. Register the method of an instance.")
    if annotation is EMPTY:
        raise DefinitionError("has no type annotation.")
    if isinstance(annotation, Unresolved):
        raise DefinitionError(f"has an annotation that cannot be resolved: {annotation.reason}.")
    if _is_field(default):  # As in `limit: int = Field(20, le=100)`.
        annotation, default = Annotated[annotation, default], EMPTY
    typed = _typed(annotation)
    node = jiter.from_json(typed.schema)
    known = schema.get("$defs", {})
    if any(known.get(name, each) != each for name, each in node.get("$defs", {}).items()):
        # Another parameter has a different class of the same name.
        node = jiter.from_json(_from_pydantic(annotation, f"{parameter.name}_").schema)
    if "$defs" in node:
        schema["$defs"] = known | node.pop("$defs")
    field = dict(typed.field)
    name = field.get("validation_alias", parameter.name)
    if not isinstance(name, str) or name in schema["properties"]:
        raise DefinitionError("needs an alias that is one string, used by no other parameter.")
    schema["properties"][name] = node
    if name != parameter.name:
        node[marks.FIELD] = parameter.name
    notes = (each for each in getattr(annotation, "__metadata__", ()) if type(each) is str)
    description = next(notes, parameter.description)
    if description:
        node.setdefault("description", description)
    if default is not EMPTY:
        node.pop(marks.MADE, None)
        field["schema"] = {"type": "default", "schema": field["schema"], "default": default}
        _show_default(default, node, Place(schema, [node], {}))
    field["required"] = field["schema"]["type"] != "default"
    if field["required"]:
        schema["required"].append(name)
    return typed, field


def _show_default(default: Any, node: Node, place: Place) -> None:
    if any(map(is_secret, place.below)) or (default is None and "null" not in place.types):
        return
    try:
        shown = to_jsonable_python(default, by_alias=True)
        if isinstance(default, set | frozenset):
            shown.sort(key=repr)
        elif isinstance(shown, str) and "number" in place.types and "string" not in place.types:
            shown = jiter.from_json(shown.encode())  # A Decimal.
        node["default"] = jiter.from_json(jiter.to_json(shown, allow_inf_nan=False))
    except (ValueError, TypeError):
        pass  # The default still applies. It only has no spelling in JSON.


@for_each_annotation
def _typed(annotation: Any) -> _Typed:
    # Scalars are spelt out here so that simple tools never pay for importing pydantic.
    for scalar, name in _SCALARS.items():
        core: Any = {"type": scalar.__name__}
        node: Node = {"type": name}
        if annotation == scalar | None:
            core, node = {"type": "nullable", "schema": core}, {"anyOf": [node, {"type": "null"}]}
        elif annotation is not scalar:
            continue
        return _Typed({"type": "typed-dict-field", "schema": core}, jiter.to_json(node))
    return _from_pydantic(annotation)


def _from_pydantic(annotation: Any, prefix: str = "") -> _Typed:
    from typing_extensions import TypedDict

    from callgate.core.tools import annotations, unions

    # As the field of a class, the annotation may carry a default, an alias and a description.
    holder = TypedDict("holder", {"it": annotation})  # noqa: UP013
    if {Caller, Call} & set(annotations.classes_in(annotation)):
        raise DefinitionError(_NESTED_CALLER)
    core = annotations.core_schema(holder)
    if annotations.has_unmarked_secrets(annotation):
        raise DefinitionError(
            "holds a Secret[T], which cannot be masked with this release of pydantic. "
            "Use SecretStr, or upgrade callgate."
        )
    if any(node.get("cls") in (Caller, Call) for node in annotations.nodes_of(core)):
        raise DefinitionError(_NESTED_CALLER)
    whole = annotations.json_schema(core, "validation", prefix)
    if not whole["properties"]:
        raise DefinitionError("is left out of its own schema. Bind it with functools.partial.")
    (node,) = whole["properties"].values()
    if "$defs" in whole:
        node["$defs"] = whole["$defs"]
    for each in every_node(node):
        if "default" in each and any(map(is_secret, Place(node, [each], {}).below)):
            del each["default"]
    compile_schema(node, "cannot be checked")
    decided = unions.decided(core)
    if decided is not core and not _can_rebuild_models():
        raise DefinitionError(
            "is recursive, which cannot be checked in bounded time with this release of pydantic. "
            "Upgrade callgate."
        )
    core = annotations.rewrite(decided, _loosen)
    _validator(core)  # Fails here, where the parameter is known.
    definitions = tuple(core.get("definitions", ()))
    field = (core["schema"] if definitions else core)["fields"]["it"]
    # Whether a part of the input could be kept by the tool, or seen by a validator.
    shares = any(map(is_open, every_node(node))) or any(
        each["type"].startswith(_SEE_INPUT) or each.get("custom_init")
        for each in annotations.nodes_of(core)
    )
    return _Typed(field, jiter.to_json(node, allow_inf_nan=False), definitions, not shares)


# A union would choose by the Python type of a value, such as an enum, and not by its JSON.
_SEE_INPUT = ("any", "function", "union", "tagged-union")
_NESTED_CALLER = (
    "holds a Caller or Call, which the model would then supply. Make that a parameter of its own."
)


def _loosen(node: dict[str, Any]) -> dict[str, Any]:
    """The schema has checked the JSON types by now. Strictness would only refuse dates as text."""
    node.pop("strict", None)
    if "config" in node:
        node["config"] = {**node["config"], "strict": False, "regex_engine": "rust-regex"}
    pattern = node.get("pattern")
    if isinstance(pattern, re.Pattern):
        if pattern.flags & ~re.UNICODE:
            raise DefinitionError("has a pattern with flags, which JSON Schema cannot express.")
        node["pattern"] = pattern.pattern
    if "pattern" in node:
        node["pattern"] = ascii_classes(node["pattern"])
    node.pop("regex_engine", None)
    if node["type"] == "generator":
        node["type"] = "list"  # Checked now, and readable by a check and then by the tool.
    return node
