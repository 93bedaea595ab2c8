"""generateContent."""

import base64
import json
import re

from tests.mock_providers.schema_rules import check_gemini
from tests.mock_providers.script import PAUSE, STOPPING, need, only_keys

TOO_LONG = "The input token count exceeds the maximum number of tokens allowed (1048576)."
STOPS = {
    "length": "MAX_TOKENS",
    "refusal": "SAFETY",
    "filter": "SAFETY",
    "discard": "UNEXPECTED_TOOL_CALL",
}
SIGNED = b"\xfb\xff\xfe signed "  # Differs between the two base64 alphabets.
PLACEHOLDER = "skip_thought_signature_validator"
BODY = """contents tools toolConfig systemInstruction generationConfig safetySettings cachedContent
    labels serviceTier"""
DECLARATION = (
    "name description parameters parametersJsonSchema response responseJsonSchema behavior"
)
DATA = "text functionCall functionResponse inlineData fileData executableCode codeExecutionResult"
PART = f"{DATA} toolCall toolResponse thought thoughtSignature mediaResolution"
VERBATIM = {"args", "response", "parametersJsonSchema", "responseJsonSchema", "parameters"}


def error(status, message):
    names = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
    return {"error": {"code": status, "message": message, "status": names.get(status, "INTERNAL")}}


def camel(value):
    """The API reads its own field names in either case."""
    if isinstance(value, list):
        return [camel(each) for each in value]
    if not isinstance(value, dict):
        return value
    named = {re.sub(r"_(.)", lambda m: m[1].upper(), key): each for key, each in value.items()}
    return {key: each if key in VERBATIM else camel(each) for key, each in named.items()}


def is_old(request):
    return bool(re.match(r"gemini-[12]\b", request.model))


def check(request, issued):
    body = camel(request.body)
    only_keys(body, BODY, "request")
    tools = body.get("tools", ())
    for declared in (each for tool in tools for each in tool.get("functionDeclarations", ())):
        only_keys(declared, DECLARATION, "functionDeclarations")
        name = declared["name"]
        need(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", name), f"Invalid name {name!r}")
        need(name not in request.schemas, "Duplicate function declaration")
        need(not {"parameters", "parametersJsonSchema"} <= set(declared), "two schemas")
        request.schemas[name] = schema = declared.get("parametersJsonSchema", {"type": "object"})
        need(schema.get("type") == "object", "parameters must describe an object")
        check_gemini(schema)
    need(len(request.schemas) <= 512, "At most 512 function declarations can be specified")
    config = body.get("toolConfig", {}).get("functionCallingConfig", {})
    mode, allowed = config.get("mode", "AUTO"), config.get("allowedFunctionNames", ())
    need(mode in ("AUTO", "ANY", "NONE", "VALIDATED"), "bad mode")
    need(request.schemas or not config, "Function calling config is set without declarations")
    need(not allowed or mode in ("ANY", "VALIDATED"), "allowedFunctionNames needs mode ANY")
    need(set(allowed) <= set(request.schemas), "allowedFunctionNames names an unknown function")
    request.forced = next(iter(allowed or request.schemas)) if mode == "ANY" else None
    generation = body.get("generationConfig", {})
    if schema := generation.get("responseJsonSchema"):
        need(generation.get("responseMimeType") == "application/json", "needs responseMimeType")
        need(not (is_old(request) and request.schemas), "Function calling with JSON is unsupported")
        need(mode != "ANY", "Forced function calling with a JSON response is unsupported")
        request.output = schema
        check_gemini(schema)
    check_contents(request, body["contents"])


def check_contents(request, contents):
    need(contents, "contents is not specified")
    waiting, unsigned, before = [], False, None
    for content in contents:
        role, parts = content.get("role", "user"), content.get("parts")
        need(role in ("user", "model"), f"bad role {role}")
        need(parts, "contents.parts must not be empty")
        for part in parts:
            only_keys(part, PART, "parts")
            need(len(set(part) & set(DATA.split())) <= 1, "a part holds one kind of data")
            need(is_signature(part.get("thoughtSignature", PLACEHOLDER)), "Corrupted signature")
        calls = [part for part in parts if "functionCall" in part]
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        need(len(answers) == len(waiting), "function responses must equal function calls in number")
        for call, answer in zip(waiting, answers, strict=True):
            same = call["name"] == answer["name"] and call.get("id") == answer.get("id")
            need(same, "function responses must come in the order of the calls")
            need(isinstance(answer["response"], dict), "response must be an object")
            need(not (is_old(request) and answer.get("parts")), "multimodal function response")
            said = answer["response"].get("output", answer["response"].get("error"))
            request.results.append(said if isinstance(said, str) else json.dumps(said))
        waiting = [part["functionCall"] for part in calls]
        need(all(isinstance(call.get("args", {}), dict) for call in waiting), "args: not an object")
        need(not calls or before is not None, "a function call turn must follow a user turn")
        if role == "user" and not answers:
            unsigned = False  # Only the current turn is checked.
        unsigned |= bool(calls) and "thoughtSignature" not in calls[0]
        before = role
    need(not waiting, "function calls have no responses")
    need(is_old(request) or not unsigned, "Function call is missing a thought_signature")


def is_signature(text):
    raw = base64.urlsafe_b64decode(text.replace("+", "-").replace("/", "_") + "==")
    return text == PLACEHOLDER or raw == PLACEHOLDER.encode() or raw.startswith(SIGNED)


def candidate_of(reply, index, request):
    parts = [{"text": reply.text}] if reply.text else []
    for call in reply.calls:
        own = {} if is_old(request) or not call.id else {"id": call.id}
        parts.append({"functionCall": {"name": call.name, "args": call.value, **own}})
    if parts and reply.thinks(not is_old(request)):
        signature = base64.b64encode(SIGNED + reply.id.encode()).decode()
        parts[-len(reply.calls)]["thoughtSignature"] = signature
    candidate = {"index": index, "finishReason": STOPS.get(reply.stop, "STOP")}
    if reply.server_tool:
        candidate["groundingMetadata"] = {"webSearchQueries": ["news"]}
    return {**candidate, "content": {"role": "model", "parts": parts}} if parts else candidate


def whole(reply, request, issued):
    replies = enumerate([reply, *reply.others])
    return {
        "responseId": reply.id,
        "modelVersion": request.model,
        "candidates": [candidate_of(each, index, request) for index, each in replies],
        "usageMetadata": {
            "promptTokenCount": request.tokens,
            "candidatesTokenCount": 10,
            "totalTokenCount": request.tokens + 10,
        },
    }


def stream(reply, request, issued):
    response = whole(reply, request, issued)

    def chunk(candidate, part):
        content = {"role": "model", "parts": [part]}
        return {**response, "candidates": [{**candidate, "content": content}]}

    last = {}
    for candidate in response["candidates"]:
        at = {"index": candidate["index"]}
        last[candidate["index"]] = {"text": ""}
        for part in candidate.get("content", {}).get("parts", ()):
            if "text" in part:
                yield from (chunk(at, {"text": piece}) for piece in reply.pieces(part["text"]))
                last[candidate["index"]] = {**part, "text": ""}  # It carries the signature.
            else:
                yield chunk(at, part)
                yield PAUSE
    yield STOPPING
    for candidate in response["candidates"]:
        yield chunk(candidate, last[candidate["index"]])


def stream_error():
    return error(503, "The model is overloaded.")
