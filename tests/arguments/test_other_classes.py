from types import SimpleNamespace
from typing import Annotated, Any

import attrs
import msgspec
import numpy as np
import numpy.typing as npt
import pytest
from pydantic import BaseModel, Field, field_serializer


class Part(msgspec.Struct, rename="camel"):
    part_id: int
    inside: "list[Part]" = []


class CostedPart(Part):
    cost: int = 9


@attrs.define
class Box:
    part: Part | None
    _cache: str = "private"


class Blob(BaseModel):
    data: bytes
    card: str = "4242424242424242"

    @field_serializer("card", when_used="json")
    def last_digits(self, card):
        return card[-4:]


SHOWN = {"partId": 1, "inside": [{"partId": 2, "inside": []}]}
PART = CostedPart(1, [CostedPart(2)])


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (Part, PART, SHOWN),
        (Part, {"part_id": 2, "cost": 9}, {"partId": 2, "inside": []}),
        (dict[str, list[Part | None]], {"a": [PART, None]}, {"a": [SHOWN, None]}),
        (Annotated[Part, "A part."], PART, SHOWN),
        (Box, SimpleNamespace(part=PART, cost=9), {"part": SHOWN}),
        (Any, Box(None), {"part": None}),
        (npt.NDArray[np.int64], np.arange(2), [0, 1]),
    ],
)
async def test_a_struct_or_attrs_class_lists_the_fields_that_leave(desk, annotation, value, shown):
    assert (await desk.returning(value, annotation)).value == shown


@pytest.mark.parametrize("annotation", [Any, dict[str, Any]])
async def test_a_model_with_binary_bytes_is_shown_though_no_annotation_names_it(desk, annotation):
    result = await desk.returning({"files": (Blob(data=b"\xff"),)}, annotation)
    assert result.value == {"files": [{"data": "_w==", "card": "4242"}]}


class Line(BaseModel):
    count: Annotated[int, Field(ge=1)]
    price: float | None = None


async def test_a_list_of_models_keeps_its_digits_and_limits(desk):
    desk.takes(list[Line])
    (line,) = (await desk.accepts('{"it": [{"count": 9007199254740993.0}]}'))["it"]
    assert line.count == 9007199254740993
    assert "out of range" in await desk.refuses('{"it": [{"count": 1, "price": 1e999}]}')
    assert "out of range" in await desk.refuses({"it": [{"count": 10**400}]})
    assert "minimum" in await desk.refuses({"it": [{"count": 0}]})


async def test_a_recursive_list_is_still_held_to_the_depth_limit(desk):
    class Tree(BaseModel):
        below: "list[Tree]"

    desk.takes(Tree)
    text = '{"it":' + '{"below":[' * 40 + "]}" * 40 + "}"
    assert "levels deep" in await desk.refuses(text)
