"""Tools and results in MCP's form. The same for every route and transport."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any, get_args

import msgspec
from mcp_types import ContentBlock, EmbeddedResource, TextContent
from pydantic import TypeAdapter

from callgate.core.calls.builtins import WITHDRAW
from callgate.core.schema.nodes import Place
from callgate.core.tools.signature import read_function
from callgate.core.tools.tool import Tool
from callgate.core.values import prose
from callgate.core.values.caller import Call
from callgate.core.values.limits import Limits
from callgate.core.values.result import EARLIER, OK, Image, Result, Status
from callgate.mcp import names, schemas
from callgate.search.discovery import CALL

Json = dict[str, Any]
_FIRST_WITH_LINKS = "2025-06-18"
_BLOCKS = get_args(ContentBlock)
_read_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_blocks = TypeAdapter[list[ContentBlock]](list[ContentBlock]).validate_json


@dataclass(frozen=True, slots=True)
class Traits:
    """What the server needs to know of a tool on each call."""

    name: str
    renamed: dict[str, str]
    """The listed name of each argument that has another than its own."""
    has_schema: bool
    is_wrapped: bool
    """Whether its output is not an object, and so travels as {"result": ...}."""
    may_give_text: bool
    """Whether its output schema allows a string."""
    gives_blocks: bool
    may_wait: bool
    takes_call: bool
    """Whether it could report progress or ask a question."""
    has_headers: bool


def traits(tool: Tool) -> Traits:
    found: Traits | None = tool.memo.get(Traits)
    if found is None:
        output = tool.output_schema or {}
        gives_blocks = _is_blocks(read_function(tool.function, label=tool.name).returns)
        has_schema = bool(output) and output.get("type") != "string" and not gives_blocks
        steps = tool.step, tool.fallback, *tool.checks, *tool.shadows
        found = tool.memo[Traits] = Traits(
            name=names.listed_name(tool.name),
            renamed=names.listed_arguments(tool.schema),
            has_schema=has_schema,
            is_wrapped=has_schema and output.get("type") != "object",
            may_give_text=has_schema and Place.top(output).allows_strings,
            gives_blocks=gives_blocks,
            may_wait=tool.may_wait,
            takes_call=any(Call in step.injected.values() for step in steps if step),
            has_headers=b'"x-mcp-header"' in msgspec.json.encode(tool.schema),
        )
    return found


def _is_blocks(annotation: Any) -> bool:
    if parts := get_args(annotation):
        return all(map(_is_blocks, parts))
    return any(annotation is block for block in _BLOCKS)


def definition(tool: Tool) -> Json:
    """Shared, and never to be changed."""
    if definition not in tool.memo:
        tool.memo[definition] = _definition(tool)
    found: Json = tool.memo[definition]
    return found


def _definition(tool: Tool) -> Json:
    own = traits(tool)
    withdraws = tool.builtin and tool.name == WITHDRAW
    changes = tool.is_write or withdraws or (tool.builtin and tool.name == CALL)
    hints = {"readOnlyHint": not changes, "openWorldHint": tool.untrusted or tool.name == CALL}
    if changes:
        hints |= {"destructiveHint": True, "idempotentHint": tool.idempotent or withdraws}
    described = {
        "name": own.name,
        "description": tool.description,
        "inputSchema": schemas.for_input(tool.schema, own.renamed),
        "annotations": hints,
    }
    if own.has_schema and tool.output_schema:
        described["outputSchema"] = schemas.for_output(tool.output_schema, own.is_wrapped)
    return described


def result_of(
    tool: Tool, result: Result, limits: Limits, place: str | None, version: str | None = None
) -> Json:
    """`place` says where a pending ticket is decided. JSON that is already text stays `Raw`.

    Some clients show their model only the text, and some only `structuredContent` if there is any.
    So each of the two says everything. `version` is None for the newest revision.
    """
    own, text = traits(tool), result.text
    if place:
        text = f"{text} A person decides it {place}"
    if own.renamed and result.status is Status.INVALID:
        text += _spellings(own, text)
    content: list[Json] = [{"type": "text", "text": text}]
    structured: Any = None
    notes = text  # What the text says and `structured` does not.
    whole = result.whole if result.status is OK else None
    if whole and own.gives_blocks:
        content = _blocks(whole, limits) or content
    elif whole is not None and len(whole) <= limits.result_chars:
        structured = _structured(own, whole, result.is_json)
        if text == whole:
            notes = ""
        elif result.is_json:
            rest = prose.beyond(text, result.value)
            if rest is None:
                content.append({"type": "text", "text": whole})
            else:
                notes = rest
        if structured is None:
            notes = text
    if result.images:
        content += map(image_block, result.images)
    if result.links and (version is None or version >= _FIRST_WITH_LINKS):
        content += result.links
    if result.repeated and not str(content[0].get("text")).startswith(EARLIER):
        content.append({"type": "text", "text": EARLIER})
    if result.repeated and EARLIER not in notes:
        notes = f"{notes}\n{EARLIER}".lstrip()
    answer: Json = {"content": content, "isError": result.is_error}
    if result.ticket or result.status is not OK or result.more:
        answer["_meta"] = {f"callgate/{key}": value for key, value in _facts(result).items()}
    if structured is not None and not notes:
        answer["structuredContent"] = structured
    elif structured is not None or own.has_schema:
        answer["structuredContent"] = _with_notes(structured, {**_facts(result), "text": notes})
    return answer


def _spellings(own: Traits, complaint: str) -> str:
    """The gate's complaint has the tool's own names, which this client's model has not seen."""
    named = [(old, new) for old, new in own.renamed.items() if old in complaint]
    return "".join(f' Send "{old}" as "{new}".' for old, new in named[:10])


def _structured(own: Traits, whole: str, is_json: bool) -> Json | msgspec.Raw | None:
    if not is_json:
        return {"result": whole} if own.is_wrapped and own.may_give_text else None
    if own.is_wrapped:
        return {"result": msgspec.Raw(whole)}
    return msgspec.Raw(whole) if whole[0] == "{" else None


def _with_notes(structured: Json | msgspec.Raw | None, notes: Json) -> Json:
    members = _read_members(structured) if isinstance(structured, msgspec.Raw) else structured
    if members and "callgate" in members:  # The upstream is itself a gate.
        notes["upstream"] = members["callgate"]
    return {**(members or {}), "callgate": notes}


def _facts(result: Result) -> Json:
    facts = {"ticket": result.ticket, "repeated": result.repeated, "more": result.more}
    return {"status": result.status.value} | {key: value for key, value in facts.items() if value}


def image_block(image: Image) -> Json:
    return {"type": "image", "data": b64encode(image.data).decode(), "mimeType": image.media_type}


def _blocks(whole: str, limits: Limits) -> list[Json] | None:
    """The SDK content that a tool returned, unless it is past the limits for text or images."""
    if len(whole) > limits.image_bytes * 4 / 3:
        return None
    try:
        blocks = _read_blocks(whole if whole[0] == "[" else f"[{whole}]", by_name=True)
    except ValueError:
        return None
    texts = [
        getattr(each.resource if isinstance(each, EmbeddedResource) else each, "text", "")
        for each in blocks
        if isinstance(each, TextContent | EmbeddedResource)
    ]
    if sum(map(len, texts)) > limits.result_chars:
        return None
    return [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in blocks]


def plain(answer: Json) -> Json:
    """The same without `Raw`, as the SDK needs it."""
    decoded: Json = msgspec.json.decode(msgspec.json.encode(answer))
    return decoded
