"""Real traffic: what we would send next must mean the same as what the service accepted."""

import json
from base64 import urlsafe_b64decode

import pytest

from callgate import Caller, Gate
from tests.providers.desk import provider

APIS = {
    "openai-chat": ("openai_chat", "messages"),
    "openai-responses": ("openai_responses", "input"),
    "anthropic": ("anthropic_messages", "messages"),
    "gemini": ("gemini", "contents"),
}
EXCHANGES = 86
SNAKE = {
    "function_call": "functionCall",
    "function_response": "functionResponse",
    "thought_signature": "thoughtSignature",
}
PLAIN = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "–": "-", "—": "--"})


@pytest.fixture(scope="module")
def recorded(shared):
    lines = (shared / "data/recorded.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == EXCHANGES
    return [json.loads(line) for line in lines]


def events(exchange):
    lines = exchange["response"].splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]


def meaning(messages):
    """The words, opaque parts, calls and answered ids in messages of any of the four formats."""
    found = {"text": "", "opaque": [], "calls": [], "ids": [], "answers": [], "served": []}

    def call(id, name, arguments):
        found["calls"].append(
            (name, json.loads(arguments) if type(arguments) is str else arguments)
        )
        found["ids"].append(id)

    def visit(node, own):
        node = {SNAKE.get(key, key): value for key, value in node.items()}
        kind = node.get("type", "")
        own = node.get("role", "assistant" if own else "") in ("assistant", "model")
        for key in ("signature", "encrypted_content", "reasoning_content"):
            found["opaque"] += [node[key]] if node.get(key) else []
        if kind == "redacted_thinking":
            found["opaque"].append(node["data"])
        if "thoughtSignature" in node and "role" not in node:
            found["opaque"].append(urlsafe_b64decode(node["thoughtSignature"]))
        if "function" in node:
            call(node["id"], node["function"]["name"], node["function"]["arguments"])
        elif kind in ("tool_use", "function_call"):
            call(
                node.get("call_id") or node["id"],
                node["name"],
                node.get("arguments", node.get("input")),
            )
        elif "role" not in node and (inner := node.get("functionCall")):
            call(inner.get("id"), inner["name"], inner["args"])
        elif inner := node.get("functionResponse"):
            found["answers"].append(inner.get("id"))
        elif kind in ("tool_result", "function_call_output") or node.get("role") == "tool":
            keys = ("tool_use_id", "call_id", "tool_call_id")
            found["answers"].append(next(node[key] for key in keys if key in node))
        elif kind in ("server_tool_use", "mcp_tool_use"):
            found["served"].append((node["id"], node["input"]))
        elif kind.endswith("_call") or "toolCall" in node:
            found["served"].append(node.get("toolCall", node)["id"])
        elif own and not kind.startswith("reasoning") and not node.get("thought"):
            said = node.get("text", node.get("content"))
            found["text"] += said if isinstance(said, str) else ""
        if not kind.endswith(("_result", "reasoning")):
            for key in ("reasoning_details", "content", "parts", "tool_calls"):
                for child in node[key] if isinstance(node.get(key), list) else ():
                    visit(child, own)

    for message in messages:
        visit(message, True)
    found["text"] = "".join(found["text"].rpartition("</think>")[2].translate(PLAIN).split())
    return found


def as_recorded(exchange):
    """The model's turn, read without callgate."""
    api, body = exchange["api"], exchange["response"]
    if not exchange["stream"]:
        if api == "openai-chat":
            return [body["choices"][0]["message"]]
        if api == "gemini":
            return [body["candidates"][0]["content"]]
        return body["output"] if api == "openai-responses" else [body]
    sent = events(exchange)
    if api == "openai-responses":
        return [each["item"] for each in sent if each["type"] == "response.output_item.done"]
    if api == "gemini":
        return [each["candidates"][0]["content"] for each in sent]
    if api == "openai-chat":
        from openai.lib.streaming.chat import ChatCompletionStreamState
        from openai.types.chat import ChatCompletionChunk

        state = ChatCompletionStreamState()
        for each in sent:
            if "error" not in each:
                state.handle_chunk(ChatCompletionChunk.construct(**each))
        return [state.current_completion_snapshot.choices[0].message.to_dict() | {"role": "model"}]
    blocks = []
    for each in sent:
        blocks += [each["content_block"]] if "content_block" in each else []
        for key, piece in each["delta"].items() if each["type"] == "content_block_delta" else ():
            blocks[-1][key] = blocks[-1].get(key, "") + piece if key != "type" else blocks[-1][key]
    for block in blocks:
        if block.get("partial_json"):
            block["input"] = json.loads(block["partial_json"])
    return [{"role": "assistant", "content": blocks}]


@pytest.mark.parametrize("number", range(EXCHANGES))
async def test_a_recorded_turn_is_read_and_continued_as_the_service_accepted(recorded, number):
    exchange = recorded[number]
    api, history = APIS[exchange["api"]]
    said, ran = meaning(as_recorded(exchange)), []
    gate = Gate("recorded", ":memory:")
    declared = exchange["request"].get("tools", [])
    names = {each["name"] for each in declared if each.get("defer_loading")}
    for name in names | {name for name, _ in said["calls"]}:

        def tool(arguments, name=name):
            ran.append((name, arguments))
            return "done"

        about = next((each.get("description") for each in declared if each.get("name") == name), "")
        gate.read(tool, name=name, schema={"type": "object"}, description=about or name)
    async with gate:
        response = events(exchange) if exchange["stream"] else json.dumps(exchange["response"])
        turn = await provider(api).respond(gate.session(Caller("ann")), response)
        served = [each for each in await gate.audit() if each.kind == "server"]

    ours = meaning(json.loads(json.dumps(turn.messages)))
    for key in ("text", "opaque", "calls", "served"):
        assert ours[key] == said[key], exchange["id"]
    assert all(given in (sent, "") for given, sent in zip(said["ids"], ours["ids"], strict=True))
    assert ours["answers"] == ours["ids"]
    searches = "client_tool_search" in exchange["id"]
    assert searches or len(served) >= len(said["served"])
    body = str(exchange["response"])
    failed = "UNEXPECTED_TOOL_CALL" in body or '"code":"tool_use_failed"' in body
    assert turn.stop == ("discarded" if failed else "done")
    assert sorted(ran, key=repr) == ([] if failed else sorted(said["calls"], key=repr))
    assert failed or turn.usage.input > 0 < turn.usage.output or "'total_tokens': 0" in body
    assert turn.done == (not said["calls"] and not failed and not searches)

    if following := exchange["next_request"]:
        added = following[history][len(exchange["request"][history]) :]
        # Mistral wants a filler turn before an image, which these stand-in tools do not return.
        added = [each for each in added if "'OK'" not in repr(each.get("content"))]
        # The recorder's own loop sometimes adds a call that the model never made.
        theirs = meaning(each for each in added if "auto_load_" not in repr(each))
        assert (ours["text"], ours["calls"]) == (theirs["text"], theirs["calls"]), exchange["id"]
        assert ours["opaque"] == theirs["opaque"]
        assert set(map(repr, theirs["served"])) <= set(map(repr, ours["served"]))
        assert theirs["answers"] == theirs["ids"]
        if searches:
            shape = [(m["type"], m["call_id"], m["execution"]) for m in turn.messages]
            assert shape == [(m["type"], m["call_id"], m["execution"]) for m in added]
            assert turn.messages[1]["tools"][0]["name"] == added[1]["tools"][0]["name"]
