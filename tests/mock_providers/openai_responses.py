"""Responses."""

import re

from tests.mock_providers.openai_chat import check_choice, check_function, error
from tests.mock_providers.schema_rules import check_openai
from tests.mock_providers.script import PAUSE, STOPPING, need, only_keys, text_of

__all__ = ["TOO_LONG", "check", "error", "stream", "stream_error", "whole"]

TOO_LONG = "Your input exceeds the context window of this model."
INCOMPLETE = {
    "length": "max_output_tokens",
    "filter": "content_filter",
    "discard": "content_filter",
}
FUNCTION = (
    "type name description parameters strict defer_loading output_schema allowed_callers async"
)


def check(request, issued):
    body = request.body
    tools = body.get("tools") or []
    for tool in tools:
        if tool["type"] == "function":
            only_keys(tool, FUNCTION, "tools")
            check_function(request, tool)
    if any(tool.get("defer_loading") for tool in tools):
        need(
            any(tool["type"] == "tool_search" for tool in tools), "deferred tools need tool_search"
        )
    choice = body.get("tool_choice", "auto")
    need(tools or choice in ("auto", "none"), "tool_choice needs tools")
    check_choice(request, choice, choice.get("name") if isinstance(choice, dict) else None)
    wanted = body.get("text", {}).get("format", {})
    if wanted.get("type") == "json_schema":
        need(wanted.get("name"), "text.format.name is missing")
        request.output = wanted["schema"]
        check_openai(wanted["schema"], wanted.get("strict"))
    need(body["input"], "input is empty")
    if isinstance(body["input"], list):
        check_items(request, body["input"], issued)


def check_items(request, items, issued):
    waiting, ids = [], [item["id"] for item in items if item.get("id")]
    need(len(ids) == len(set(ids)), "Duplicate item found")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if reasoning := issued.get(("follows", item.get("id"))):
            need(reasoning in ids, f"{item['id']} was provided without its required reasoning item")
        if kind == "reasoning":
            need("summary" in item, "reasoning.summary is missing")
            need(item.get("status", "") is not None, "Unknown parameter: status")
            sealed = item.get("encrypted_content")
            stored = sealed is None and request.body.get("store", True)
            need(stored or sealed == f"sealed-{item['id']}", "encrypted content is not valid")
            from_model = following.get("role", "assistant") == "assistant"
            need(following and from_model, "reasoning was provided without its following item")
        elif kind == "function_call":
            need(isinstance(item["arguments"], str), "arguments must be a string")
            need(re.fullmatch(r"[A-Za-z0-9_-]+", item["name"]), "bad function name")
            need(0 < len(item["call_id"]) <= 64, "call_id must have 1 to 64 characters")
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            chained = request.body.get("previous_response_id")
            need(chained or item["call_id"] in waiting, "No tool call found for an output")
            waiting = [each for each in waiting if each != item["call_id"]]
            check_parts(item["output"], "input_")
            request.results.append(text_of(item["output"]))
        elif kind == "tool_search_call" and item.get("execution") == "client":
            waiting.append(item["call_id"])
        elif kind == "tool_search_output":
            waiting = [each for each in waiting if each != item.get("call_id")]
        elif kind == "message":
            need(item["role"] in ("system", "developer", "user", "assistant"), "bad role")
            own = item["role"] == "assistant"
            check_parts(item["content"], ("output_text", "refusal") if own else "input_")
    need(not waiting, f"No tool output found for function call {waiting}")


def check_parts(content, prefix):
    fits = isinstance(content, str) or all(part["type"].startswith(prefix) for part in content)
    need(fits, f"content parts here must be of type {prefix}")


def output_of(reply, request, issued):
    items = []
    if reply.server_tool:
        action = {"type": "search", "query": "news"}
        items.append({"type": "web_search_call", "id": f"ws_{reply.id}", "action": action})
    if reply.text or reply.stop == "refusal":
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.stop == "refusal":
            part = {"type": "refusal", "refusal": reply.text or "I can't help with that."}
        message = {"type": "message", "role": "assistant", "content": [part]}
        items.append({**message, "id": f"msg_{len(issued)}_{reply.id}"})
    for index, call in enumerate(reply.calls):
        called = {"call_id": call.id, "name": call.name, "arguments": call.text}
        items.append({"type": "function_call", "id": f"fc_{len(issued)}_{index}", **called})
    items = [{**item, "status": "completed"} for item in items]
    if items and reply.stop == "length":
        items[-1]["status"] = "incomplete"
    own = f"rs_{len(issued)}"
    issued["response", own] = True  # Keeps item ids apart when a test repeats a response id.
    if reply.thinks(bool(re.match(r"gpt-[5-9]|o\d", request.model))):
        issued.update({("follows", item["id"]): own for item in items[:1]})
        sealed = {"encrypted_content": f"sealed-{own}"}
        items.insert(0, {"type": "reasoning", "id": own, "summary": [], **sealed})
    return items


def whole(reply, request, issued):
    reason = INCOMPLETE.get(reply.stop)
    return {
        "id": reply.id,
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": output_of(reply, request, issued),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": request.tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": request.tokens + 10,
        },
    }


def stream(reply, request, issued):
    for number, each in enumerate(events(reply, whole(reply, request, issued))):
        yield {**each, "sequence_number": number} if isinstance(each, dict) else each


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


def events(reply, response):
    blank = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield event("created", response=response | blank)
    empty = {"arguments": "", "content": [], "encrypted_content": "sea", "status": "in_progress"}
    for index, item in enumerate(response["output"]):
        opening = {key: empty.get(key, value) for key, value in item.items()}
        yield event("output_item.added", output_index=index, item=opening)
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            for piece in reply.pieces(item["arguments"]):
                yield event("function_call_arguments.delta", delta=piece, **at)
            yield event("function_call_arguments.done", arguments=item["arguments"], **at)
        for part in item.get("content", ()):
            at["content_index"] = 0
            key, extra = ("text", {"logprobs": []}) if "text" in part else ("refusal", {})
            yield event("content_part.added", part={**part, key: ""}, **at)
            for piece in reply.pieces(part[key]):
                yield event(f"{part['type']}.delta", delta=piece, **at, **extra)
            yield event(f"{part['type']}.done", **{key: part[key]}, **at, **extra)
            yield event("content_part.done", part=part, **at)
        yield event("output_item.done", output_index=index, item=item)
        if item["type"] == "function_call":
            yield PAUSE
    yield STOPPING
    yield event(response["status"], response=response)


def stream_error():
    fields = {"code": "server_error", "message": "The server had an error.", "param": None}
    return {"type": "error", "sequence_number": 10_000, **fields}
