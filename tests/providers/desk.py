"""A small gate that notes what ran, and short ways to write each API's stream."""

import asyncio
import json
from decimal import Decimal
from importlib import import_module

import httpx2

from callgate import UNATTENDED, Caller, Gate
from tests.mock_providers import MODELS

APIS = list(MODELS)
CHAT = {"choices": [{"finish_reason": "stop", "message": {"content": "Hi"}}]}
ANN = Caller("ann")


def provider(api):
    return import_module(f"callgate.providers.{api}")


def model(mock, api, name=None, sync=False, **settings):
    return provider(api).model(name or MODELS[api], mock.client(api, sync=sync), **settings)


def canned(*answers):
    """An HTTP client that reaches no network, and the requests that it was given."""
    requests, left = [], iter(answers)

    def handle(request):
        requests.append(request)
        answer = next(left)
        return httpx2.Response(200, **{"text" if isinstance(answer, str) else "json": answer})

    return httpx2.AsyncClient(transport=httpx2.MockTransport(handle)), requests


class Desk:
    def __init__(self, store=":memory:", **settings):
        self.gate = gate = Gate("desk", store, **settings)
        self.ran, self.entered, self.release = [], asyncio.Event(), asyncio.Event()

        @gate.read
        async def stock(sku: str, depot: int = 1) -> str:
            """Count an item."""
            self.ran.append(f"stock {sku}")
            return f"{sku} at {depot}"

        @gate.read
        async def slow() -> str:
            """Wait to be released."""
            self.entered.set()
            await self.release.wait()
            self.ran.append("slow")
            return "late"

        @gate.write(approval=UNATTENDED)
        async def pay(amount: Decimal = Decimal(0)) -> str:
            """Pay at once."""
            self.ran.append(f"pay {amount}")
            return f"paid {amount}"

        @gate.write(approval=UNATTENDED)
        async def slow_pay() -> str:
            """Pay, then wait to be released."""
            self.ran.append("slow_pay")
            self.entered.set()
            await self.release.wait()
            return "paid slowly"

        @gate.write
        async def refund(amount: int) -> str:
            """Refund, once the caller has confirmed."""
            self.ran.append(f"refund {amount}")
            return f"refunded {amount}"

        self.session = gate.session(ANN, "talk")

    async def audited(self):
        return [(each.tool, each.status) for each in reversed(await self.gate.audit())]


def chunk(finish=None, choice=0, **delta):
    return {"choices": [{"index": choice, "delta": delta, "finish_reason": finish}]}


def fragment(name=None, arguments=None, choice=0, **fields):
    function = {"name": name, "arguments": arguments}
    return chunk(choice=choice, tool_calls=[{**fields, "function": function}])


def stream(api, text, calls, split=lambda text: [text], ended=True, id="r1"):
    """The events of one turn. `calls` holds names and argument text."""
    numbered = list(enumerate(calls))
    if api == "openai_chat":
        events = [{"id": id, **chunk(role="assistant")}]
        events += [chunk(content=piece) for piece in split(text)]
        for n, (name, arguments) in numbered:
            events.append(fragment(name, "", index=n, id=f"c{n}"))
            events += [fragment(None, piece, index=n) for piece in split(arguments)]
        return events + [chunk("tool_calls")] * ended
    if api == "gemini":
        parts = [{"text": piece} for piece in split(text)]
        parts += [{"functionCall": {"name": n, "args": json.loads(a)}} for n, a in calls]
        events = [{"responseId": id, "candidates": [{"content": {"parts": [p]}}]} for p in parts]
        return events + [{"responseId": id, "candidates": [{"finishReason": "STOP"}]}] * ended
    if api == "anthropic_messages":
        events = [{"type": "message_start", "message": {"id": id, "content": []}}]
        blocks = [({"type": "text", "text": ""}, "text_delta", "text", text)]
        for n, (name, arguments) in numbered:
            start = {"type": "tool_use", "id": f"c{n}", "name": name, "input": {}}
            blocks.append((start, "input_json_delta", "partial_json", arguments))
        for index, (start, kind, key, whole) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
                for piece in split(whole)
            ]
            events.append({"type": "content_block_stop", "index": index})
        return events + [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}] * ended
    events = [{"type": "response.created", "response": {"id": id}}]
    said = {"type": "message", "role": "assistant", "content": []}
    items = [(said, {"content": [{"type": "output_text", "text": text}]}, "output_text", text)]
    for n, (name, arguments) in numbered:
        start = {"type": "function_call", "call_id": f"c{n}", "name": name, "arguments": ""}
        items.append((start, {"arguments": arguments}, "function_call_arguments", arguments))
    for index, (start, end, kind, whole) in enumerate(items):
        at = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": start, **at})
        events += [{"type": f"response.{kind}.delta", "delta": p, **at} for p in split(whole)]
        events.append({"type": "response.output_item.done", "item": start | end, **at})
    return events + [{"type": "response.completed", "response": {"status": "completed"}}] * ended
