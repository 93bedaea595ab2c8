"""Turns what a tool returned into what the model reads. The annotation is the allow-list."""

import math
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Never, NoReturn

import msgspec

from callgate.core.schema import strict_json
from callgate.core.schema.nodes import compile_schema
from callgate.core.schema.walk import Node
from callgate.core.tools import encoding
from callgate.core.tools.encoding import Images
from callgate.core.tools.non_finite import number_or_spelled
from callgate.core.tools.signature import EMPTY, Unresolved, for_each_annotation
from callgate.core.values.errors import DefinitionError, pydantic_reason
from callgate.core.values.result import OK, Image, Result
from callgate.core.values.text import encodable

Shape = Callable[[Any], Result]


@dataclass(frozen=True, slots=True)
class Content:
    """A result that is already shaped: the model reads `text`, and `Result.value` is `data`."""

    text: str
    data: Any = None
    images: Sequence[Image] = ()
    links: Sequence[dict[str, Any]] = ()
    """MCP `resource_link` blocks, which only an MCP client is given."""


class Shaper(msgspec.Struct, frozen=True):
    shape: Shape
    """Gives the whole result, uncut. Raises if the value does not fit the annotation."""
    schema: Node | None
    open: bool
    """Whether some part has no list of fields, and so passes on whatever it is given."""


def shaper(annotation: Any, *, tool: str, output_schema: Mapping[str, Any] | None = None) -> Shaper:
    if isinstance(annotation, Unresolved):
        raise DefinitionError(
            f"{tool}: the return annotation cannot be resolved: {annotation.reason}."
        )
    try:
        made = _for_annotation(annotation)
    except Exception as error:
        reason = pydantic_reason(error)
        raise DefinitionError(
            f"{tool}: the return type cannot be written as JSON: {reason} Annotate the tool "
            "with a model, dataclass or TypedDict that lists the fields to show."
        ) from error
    return made if output_schema is None else _held_to(output_schema, made, tool)


@for_each_annotation
def _for_annotation(annotation: Any) -> Shaper:
    if any(annotation is each for each in (EMPTY, Any, object, Content)):
        return Shaper(_shape_any, None, open=True)
    if any(annotation is each for each in (None, Never, NoReturn)):
        annotation = types.NoneType
    if isinstance(annotation, type) and annotation in _SCALARS:
        schema, shape = _SCALARS[annotation]
        return Shaper(shape, schema, open=False)
    return _typed(annotation)


@lru_cache
def _converting(scalar: type) -> Shape:
    """For a value that is not exactly of its scalar type. Only this needs pydantic."""
    return _typed(scalar).shape


def _shape_str(value: Any) -> Result:
    if type(value) is not str:
        return _converting(str)(value)
    if not value.isascii():
        value = encodable(value)
    return Result(OK, value, value)


def _shape_int(value: Any) -> Result:
    if type(value) is not int:
        return _converting(int)(value)
    text = f"{value}"
    return Result(OK, text, text, True)


def _exactly(scalar: type) -> Shape:
    def shape(value: Any) -> Result:
        if type(value) is not scalar:
            return _converting(scalar)(value)
        text = msgspec.json.encode(value).decode()
        return Result(OK, text, text, True)

    return shape


def _shape_float(value: Any) -> Result:
    if type(value) is not float or not math.isfinite(value):
        return _converting(float)(value)
    text = msgspec.json.encode(value).decode()
    return Result(OK, text, text, True)


_SCALARS: dict[type, tuple[Node, Shape]] = {
    str: ({"type": "string"}, _shape_str),
    int: ({"type": "integer"}, _shape_int),
    float: (number_or_spelled({"type": "number"}), _shape_float),
    bool: ({"type": "boolean"}, _exactly(bool)),
    types.NoneType: ({"type": "null"}, _exactly(types.NoneType)),
}


def _shape_any(value: Any) -> Result:
    if type(value) is str:
        return _shape_str(value)
    if type(value) is Content:
        return _shape_content(value)
    if type(value) is not dict and isinstance(value, Iterator):
        value = list(value)
    images = Images()
    return _result(encoding.ANY.write(value, images), value, images)


def _shape_content(content: Content) -> Result:
    text, images = encodable(content.text), Images(content.images)
    if not all(isinstance(each, Image) for each in images):
        raise TypeError("Content's images must be callgate.Image objects.")
    if content.data is None:
        return Result(OK, text, text, images=tuple(images), links=tuple(content.links))
    whole = encoding.ANY.write(content.data, images)
    return Result(OK, text, whole, True, tuple(images), links=tuple(content.links))


def _result(text: str, value: Any, images: Images) -> Result:
    if text[0] == '"' and isinstance(value, str | Image):
        text = msgspec.json.decode(text)
        return Result(OK, text, text, False, tuple(images))
    return Result(OK, text, text, True, tuple(images))


def _typed(annotation: Any) -> Shaper:
    from callgate.core.tools.projection import Projection

    projection = Projection(annotation)
    cls, fit, fields_fit = projection.cls, projection.fit, projection.fields_fit
    write, to_json = projection.writer.write, projection.writer.to_json

    def shape(value: Any) -> Result:
        if type(value) is not cls:
            if type(value) is Content:
                return _shape_content(value)
            value = fit(value)
        if fields_fit and type(value) is cls and fields_fit(value.__dict__):
            try:
                text = to_json(value).decode()
                return Result(OK, text, text, True)
            except ValueError:
                pass  # A lone surrogate or pandas' NaT, which the general way mends.
        images = Images()
        return _result(write(value, images), value, images)

    return Shaper(shape, projection.schema, projection.open)


def _held_to(output_schema: Mapping[str, Any], inner: Shaper, tool: str) -> Shaper:
    try:
        schema = strict_json.copy(dict(output_schema))
    except (TypeError, ValueError, RecursionError) as error:
        raise DefinitionError(f"{tool}: the output schema is not JSON data: {error}.") from None
    validator = compile_schema(schema, f"{tool}, in its output")

    def shape(value: Any) -> Result:
        result = inner.shape(value)
        validator.validate(result.value)
        return result

    return Shaper(shape, schema, inner.open)
