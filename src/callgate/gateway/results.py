"""An MCP tool's result as the gate's own. Binary data never reaches the model as text."""

import base64
import dataclasses
from collections.abc import Callable
from typing import Any

import msgspec

from callgate.core.tools.shaping import Content, Shaper, shaper
from callgate.core.values import prose
from callgate.core.values.result import Image, Result
from callgate.gateway.faults import Answered
from callgate.gateway.rpc import Json, decode, encode

_SHOWN = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LINK_FIELDS = {"name": str, "title": str, "description": str, "mimeType": str, "size": int}
_LINKS_BYTES = 20_000
"""How much of a result's links is passed on as blocks. The text, which is paged, has them all."""
_SHORT = 64
"""Base64 of up to this length does no harm, and could be an ordinary word."""


class _Media:
    def __init__(self) -> None:
        self.images: list[Image] = []
        self.notes: dict[str, str] = {}
        """What stands in for each piece of base64."""

    def take(self, encoded: str, kind: object) -> str:
        if encoded not in self.notes:
            try:
                data = base64.b64decode(encoded)
            except ValueError:
                data = b""
            content = binary(data, str(kind or "binary data"))
            self.images += content.images
            self.notes[encoded] = content.text
        return self.notes[encoded]

    def find(self, value: Any) -> None:
        """Takes the media of any content blocks inside structured data."""
        pending = [value]
        for each in pending:
            if type(each) is dict:
                encoded = _base64(each)
                if encoded is not None and len(encoded) > _SHORT:
                    self.take(encoded, each.get("mimeType"))
                each = each.values()
            pending += [item for item in each if type(item) in (dict, list)]

    def hide(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self.hide(item) for key, item in value.items()}
        if type(value) is list:
            return [self.hide(item) for item in value]
        if type(value) is str and len(value) > _SHORT:
            for encoded, note in self.notes.items():
                if len(encoded) > _SHORT:
                    value = value.replace(encoded, note)
        return value


def binary(data: bytes, kind: str) -> Content:
    if kind in _SHOWN and data:
        return Content(f"[{kind}, {len(data)} bytes]", images=[Image(data, kind)])
    return Content(f"[{kind:.80}, {len(data)} bytes, not shown]")


def _base64(block: Json) -> str | None:
    is_media = block.get("type") in ("image", "audio", "blob")
    encoded = block.get("data") if is_media else block.get("blob") if "uri" in block else None
    return encoded if isinstance(encoded, str) else None


def content(result: Json, relayed: Callable[[str], str]) -> Content:
    """Its text has all that the result says. Raises Answered if the result is an error.

    `relayed` gives the URI under which a link is read through the gate.
    """
    media, lines, links = _Media(), [], []
    blocks, data = result.get("content"), result.get("structuredContent")
    for block in blocks if isinstance(blocks, list) else ():
        if not isinstance(block, dict):
            continue
        if block.get("type") == "resource" and isinstance(block.get("resource"), dict):
            block = block["resource"]
            lines.append(f"[Resource {block.get('uri')}]")
        encoded = _base64(block)
        if isinstance(block.get("text"), str):
            lines.append(block["text"])
        elif encoded is not None:
            lines.append(media.take(encoded, block.get("mimeType")))
        elif block.get("type") == "resource_link" and isinstance(block.get("uri"), str):
            links.append(_link(block, relayed(block["uri"])))
            lines.append(encode(links[-1]).decode())
        else:
            lines.append(encode(block).decode())
    # Media names its type, so data with no such word need not be walked.
    if type(data) in (dict, list) and b'"mimeType"' in encode(data):
        media.find(data)
    if media.notes:
        lines, data = media.hide(lines), media.hide(data)
    text = "\n".join(lines)
    if data is not None and (not text or prose.beyond(text, data) is None):
        text = f"{text}\n{encode(data).decode()}" if text else encode(data).decode()
    if result.get("isError"):
        raise Answered(text or "An error with no message.")
    if not (text or lines):
        text = "The service answered with no content."
    return Content(text, data, media.images, _first_links(links))


def _link(block: Json, uri: str) -> Json:
    """Only fields of the right type, since a client refuses a whole result for one that is not."""
    link = {"type": "resource_link", "uri": uri, "name": block["uri"]}
    return link | {
        key: block[key] for key, kind in _LINK_FIELDS.items() if type(block.get(key)) is kind
    }


def _first_links(links: list[Json]) -> list[Json]:
    size = 0
    for count, link in enumerate(links):
        size += len(encode(link))
        if size > _LINKS_BYTES:
            return links[:count]
    return links


def _with_data_from_text(content: Content) -> Content:
    """Many servers send their structured result only as JSON text."""
    if content.data is not None:
        return content
    try:
        data = decode(content.text)
    except ValueError:
        return content
    return dataclasses.replace(content, data=data) if isinstance(data, dict) else content


def data_only(content: Content) -> Content:
    """For a tool held to the operator's output schema: its text could say what that forbids."""
    data = _with_data_from_text(content).data
    return content if data is None else Content(encode(data).decode(), data)


def allowing_text(held: Shaper) -> Shaper:
    """For an upstream's own output schema, which binds its structured results but not its text."""
    unheld = shaper(Content, tool="")

    def shape(value: Any) -> Result:
        if type(value) is not Content or value.data is not None:
            return held.shape(value)
        try:
            return held.shape(_with_data_from_text(value))
        except ValueError:
            return unheld.shape(value)

    return msgspec.structs.replace(held, shape=shape)
