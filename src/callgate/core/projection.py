"""Fits a returned value to its annotation, keeping only the declared fields at every depth."""

from functools import cached_property
from typing import Any

from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from callgate.core import annotations, encoding
from callgate.core.annotations import Core
from callgate.core.schema import every_node, types_of

_RECORDS = ("model", "dataclass", "typed-dict")
_FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
_CONFIG = {
    **encoding.CONFIG,
    "extra_fields_behavior": "ignore",
    "strict": False,
    "validate_by_name": True,
    "hide_input_in_errors": True,
}
_ABSENT = object()


class Projection:
    def __init__(self, annotation: Any) -> None:
        declared = annotations.core_schema(annotation)
        self.schema = annotations.json_schema(declared, "serialization")
        self.open = any(map(_is_open, every_node(self.schema)))
        self._core = annotations.rewrite(declared, _without_extras)
        self.cls = declared["cls"] if declared["type"] in ("model", "dataclass") else None
        """An instance of exactly this class needs no fitting."""
        # A class's own validator and serialiser would keep the extras that it allows.
        self.serializer = SchemaSerializer(self._core, _CONFIG, _use_prebuilt=False)
        self.fit = self._validator(again=False).validate_python

    def refit(self, value: Any) -> Any:
        return self._thorough.validate_python(value)

    @cached_property
    def _thorough(self) -> SchemaValidator:
        return self._validator(again=True)

    def _validator(self, *, again: bool) -> SchemaValidator:
        core = annotations.rewrite(self._core, lambda node: _reading_objects(node, again))
        return SchemaValidator(core, _CONFIG, _use_prebuilt=False)


def _is_open(node: dict[str, Any]) -> bool:
    if "object" in types_of(node):
        return node.get("additionalProperties") is not False
    return not node.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}


def _without_extras(node: Core) -> Core:
    node.pop("strict", None)
    if node["type"] in _RECORDS:
        node["config"] = {**node.get("config", {}), **_CONFIG}
    if node["type"] in (*_RECORDS, *_FIELD_LISTS):
        node.pop("extras_schema", None)
        node.pop("extras_keys_schema", None)
        node["extra_behavior"] = "ignore"
    if node["type"] == "generator":
        node["type"] = "list"
    return node


def _reading_objects(node: Core, again: bool) -> Core:
    """Lets a record be read from a row or from any object that has its fields."""
    if node["type"] not in _RECORDS or node.get("root_model"):
        return node
    inner = node
    while inner["type"] not in _FIELD_LISTS:
        if "schema" not in inner:
            return node
        inner = inner["schema"]
    fields = inner["fields"]
    if isinstance(fields, list):
        fields = {field["name"]: field for field in fields}
    aliases = (field.get("validation_alias") for field in fields.values())
    names = [*fields, *(alias for alias in aliases if isinstance(alias, str))]
    cls = dict if node["type"] == "typed-dict" or again else node["cls"]
    if cls is not dict:
        node["revalidate_instances"] = "never"

    def read(value: Any) -> Any:
        if type(value) is dict or isinstance(value, cls):
            return value
        if (row := encoding.as_dict(value)) is not None and not hasattr(
            value, "__pydantic_fields__"
        ):
            return row
        if type(value).__module__ == "builtins":
            return value  # A string or a list has attributes too, but is no record.
        found = ((name, getattr(value, name, _ABSENT)) for name in names)
        return {name: item for name, item in found if item is not _ABSENT} or value

    ref = node.pop("ref", None)
    return dict(core_schema.no_info_before_validator_function(read, node, ref=ref))
