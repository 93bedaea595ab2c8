"""The user's own loop, through each real SDK client."""

import asyncio
import json
from base64 import b64encode

import pytest

from callgate import Content, Image, Limits
from callgate.providers import anthropic_messages, gemini, openai_chat, openai_responses
from callgate.shop import CUSTOMER_A, STAFF, Orders, open_shop
from tests.mock_providers import MODELS, Call, Reply
from tests.providers.desk import ANN, Desk, chunk, fragment, provider, stream

PNG = b"\x89PNG\r\n\x1a\n" + bytes(64)


def user(api, text):
    return {
        "role": "user",
        **({"parts": [{"text": text}]} if api == "gemini" else {"content": text}),
    }


def create(client, api, session, history, streamed=False, sync=False):
    name, tools = MODELS[api], provider(api).tools(session)
    if api == "gemini":
        models = (client if sync else client.aio).models
        method = models.generate_content_stream if streamed else models.generate_content
        return method(model=name, contents=history, config={"tools": tools})
    request = {"model": name, "tools": tools, "stream": streamed}
    if api == "anthropic_messages":
        return client.messages.create(max_tokens=99, messages=history, **request)
    if api == "openai_responses":
        return client.responses.create(input=history, **request)
    return client.chat.completions.create(messages=history, **request)


async def converse(mock, api, session, *replies, streamed=False, **options):
    """Plays the replies. The server checks each history, the last one too."""
    mock.script(*replies)
    client, history, turns = mock.client(api), [user(api, "Hello")], []
    for _ in replies:
        response = await create(client, api, session, history, streamed)
        turns.append(await provider(api).respond(session, response, **options))
        history += json.loads(json.dumps(turns[-1].messages))
        history += [user(api, "Go on")] * turns[-1].done
    await create(client, api, session, history)
    return turns


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("sync", [False, True])
async def test_the_shop_runs_in_the_users_loop(mock, api, streamed, sync, tmp_path):
    refund = {"order_id": "DH-104233", "amount": 450000, "reason": "wrong_item"}
    lookups = [Call("get_order_status", {"order_id": each}) for each in ("ORD-10042", "ORD-10099")]
    mock.script(
        Reply("Looking.", [*lookups, Call("advanced_search", {"query": "lamp"})]),
        Reply(calls=[Call("issue_refund", refund), Call("cancel_order")]),
        Reply("Staff will look at it."),
    )
    async with open_shop(tmp_path) as gate:
        session, client = gate.session(CUSTOMER_A), mock.client(api, sync=sync)
        history, results, turn = [user(api, "Help")], [], None
        while not (turn and turn.done):
            response = create(client, api, session, history, streamed, sync)
            if sync:
                turn = await asyncio.to_thread(provider(api).respond_sync, session, response)
            else:
                turn = await provider(api).respond(session, await response)
            history += turn.messages
            results += turn.results
        assert [each.status for each in results] == [
            "ok",
            "denied",
            "ok",
            "pending",
            "unknown_tool",
        ]
        assert turn.text == "Staff will look at it."
        assert "TRACK-SAMPLE-7788" in mock.requests[-1].results[0]
        assert (await gate.approve(results[3].ticket, by=STAFF)).ok
    assert len(Orders(tmp_path / "orders.db").refunds("DH-104233")) == 1


async def test_the_sdks_stream_helpers_are_read_too(mock, desk):
    session, history = desk.session, [{"role": "user", "content": "Hello"}]
    for api in ("openai_chat", "openai_responses", "anthropic_messages"):
        mock.script(Reply("Looking.", [Call("stock", {"sku": api})]))
        client, request = (
            mock.client(api),
            {"model": MODELS[api], "tools": provider(api).tools(session)},
        )
        if api == "anthropic_messages":
            helper = client.messages.stream(max_tokens=99, messages=history, **request)
        elif api == "openai_responses":
            helper = client.responses.stream(input=history, **request)
        else:
            helper = client.chat.completions.stream(messages=history, **request)
        async with helper as events:
            turn = await provider(api).respond(session, events)
        await create(client, api, session, history + turn.messages)
        assert (turn.text, mock.requests[-1].results) == ("Looking.", [f"{api} at 1"])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("stop", "status", "says"),
    [("length", "truncated", "output limit"), ("filter", "cancelled", "provider stopped")],
)
async def test_a_turn_that_ends_badly_runs_no_write_and_says_why(
    mock, desk, api, streamed, stop, status, says
):
    calls = [Call("pay", {"amount": 5}), Call("pay", '{"amount": 12')]
    [turn] = await converse(
        mock, api, desk.session, Reply(calls=calls, stop=stop), streamed=streamed
    )
    assert desk.ran == []
    assert turn.stop == {"length": "truncated", "filter": "refused"}[stop]
    assert [(each.status, says in each.text) for each in turn.results] == [(status, True)] * 2


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["anthropic_messages", "gemini"])
async def test_a_discarded_turn_runs_no_write(mock, desk, api, streamed):
    reply = Reply(calls=[Call("pay", {"amount": 5})], stop="discard")
    [turn] = await converse(mock, api, desk.session, reply, streamed=streamed)
    assert (turn.stop, turn.done, desk.ran) == ("discarded", False, [])
    assert "rejected your last turn" in str(turn.messages)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_refusal_ends_the_loop(mock, desk, api, streamed):
    [turn] = await converse(
        mock, api, desk.session, Reply("No.", stop="refusal"), streamed=streamed
    )
    assert (turn.stop, turn.done) == ("refused", True)


async def test_a_paused_turn_is_sent_back_as_it_is(desk):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}
    turn = await anthropic_messages.respond(
        desk.session, {"stop_reason": "pause_turn", "content": [search]}
    )
    assert turn.messages == [{"role": "assistant", "content": [search]}]
    assert (turn.done, turn.results) == (False, [])
    turn = await anthropic_messages.respond(
        desk.session, {"stop_reason": "max_tokens", "content": [search]}
    )
    assert turn.messages == []


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["anthropic_messages", "gemini", "openai_responses"])
async def test_after_a_web_search_a_write_needs_a_person(mock, desk, api, streamed):
    reply = Reply("Found it.", [Call("pay", {"amount": 5})], server_tool=True)
    [turn] = await converse(mock, api, desk.session, reply, streamed=streamed)
    assert ([each.status for each in turn.results], desk.ran) == (["pending"], [])
    assert [each.kind for each in await desk.gate.audit()].count("server") == 1


async def test_a_search_on_a_chat_server_is_untrusted_too(desk):
    searched = chunk(executed_tools=[{"index": 0, "type": "search", "arguments": "{}"}])
    turn = await openai_chat.respond(desk.session, [searched, fragment("pay", "{}"), chunk("stop")])
    assert turn.results[0].status == "pending"
    assert "executed_tools" not in turn.messages[0]


async def test_an_image_goes_as_an_image(mock, desk, api):
    @desk.gate.read
    def chart() -> Content:
        """Draw."""
        return Content("chart", images=(Image(PNG), Image(b"<svg/>", "image/svg+xml")))

    await converse(
        mock, api, desk.session, Reply(calls=[Call("chart"), Call("stock", {"sku": "A"})])
    )
    request = mock.requests[-1]
    assert json.dumps(request.body).count(b64encode(PNG).decode()) == 1
    assert "1 image(s) left out" in request.results[0]
    assert b64encode(PNG).decode() not in "".join(request.results)
    await converse(mock, api, desk.session, Reply(calls=[Call("chart")]), images=False)
    assert b64encode(PNG).decode() not in json.dumps(mock.requests[-1].body)


async def test_a_name_that_the_model_made_up_does_not_spoil_the_history(mock, desk, api):
    [turn] = await converse(
        mock, api, desk.session, Reply(calls=[Call("multi_tool_use.par allel")])
    )
    assert turn.results[0].status == "unknown_tool"


async def test_awkward_names_and_omitted_arguments_reach_the_tool(mock, desk, api):
    desk.gate.read(desk.gate.tools["stock"].function, name="files/read")
    listed = json.dumps(provider(api).tools(desk.session))
    wire = "files" + listed.partition('"files')[2].partition('"')[0]
    [turn] = await converse(mock, api, desk.session, Reply(calls=[Call(wire, {"sku": "A"})]))
    assert (turn.calls[0].name, turn.results[0].text) == ("files/read", "A at 1")


@pytest.mark.parametrize(
    ("module", "body"),
    [
        (
            anthropic_messages,
            '{"stop_reason":"tool_use","content":[{"type":"tool_use","name":"pay","input":%s}]}',
        ),
        (
            gemini,
            '{"candidates":[{"finishReason":"STOP","content":{"parts":[{"functionCall":{"name":"pay","args":%s}}]}}]}',
        ),
    ],
)
async def test_arguments_that_come_as_objects_keep_their_text(desk, module, body):
    turn = await module.respond(desk.session, body % '{"amount": 12345678901234567890.12}')
    assert turn.results[0].text == "paid 12345678901234567890.12"
    for bad in ('{"amount": 1, "amount": 99}', '{"amount": NaN}', '{"amount": 1e999}'):
        turn = await module.respond(desk.session, body % bad)
        assert turn.results[0].status == "invalid"
        json.dumps(turn.messages, allow_nan=False)
    assert (
        (await module.respond(desk.session, json.loads(body % '{"amount": NaN}')))
        .results[0]
        .is_error
    )
    assert len(desk.ran) == 1


async def test_a_write_runs_once_for_a_response_and_again_for_another(desk, api):
    for id in ("r1", "r1", "r2"):
        turn = await provider(api).respond(
            desk.session, stream(api, "", [("pay", "{}")] * 2, id=id)
        )
        assert [each.status for each in turn.results] == ["ok", "ok"]
    assert len(desk.ran) == 4


async def test_with_no_ids_at_all_each_turn_is_new(desk):
    for _ in range(2):
        await openai_chat.respond(desk.session, [fragment("pay", "{}"), chunk("stop")])
    assert len(desk.ran) == 2


async def test_a_call_left_in_the_text_is_flagged_and_not_run(desk):
    text = '{"name":"stock","parameters":{"sku":"A1"}}'
    response = {"choices": [{"message": {"role": "assistant", "content": text, "tool_calls": []}}]}
    turn = await openai_chat.respond(desk.session, response)
    assert (turn.done, desk.ran) == (True, [])
    assert "stock" in turn.warning and "parser" in turn.warning


async def test_calls_past_the_limit_are_answered_but_not_run():
    desk = Desk(limits=Limits(calls_per_turn=2))
    calls = [("stock", json.dumps({"sku": sku})) for sku in "ABC"]
    turn = await openai_responses.respond(desk.session, stream("openai_responses", "", calls))
    assert [each.status for each in turn.results] == ["ok", "ok", "limited"]
    assert desk.ran == ["stock A", "stock B"]


@pytest.mark.parametrize(
    ("hangs", "told"), [("slow", "no effect"), ("slow_pay", "Do not call again")]
)
async def test_a_cancelled_turn_still_answers_every_call(mock, desk, api, hangs, told):
    mock.script(Reply(calls=[Call("stock", {"sku": "A"}), Call(hangs), Call("pay")]))
    client, history = mock.client(api), [user(api, "Hello")]
    response = await create(client, api, desk.session, history)
    task = asyncio.create_task(provider(api).respond(desk.session, response, into=history))
    await desk.entered.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await create(client, api, desk.session, [*history, user(api, "Well?")])
    first, second, third = mock.requests[-1].results
    assert (first, told in second, "no effect" in third) == ("A at 1", True, True)


async def test_repair_answers_open_calls_and_drops_stray_results(mock, desk, api):
    calls = [Call("stock", {"sku": "A"}), Call("stock", {"sku": "B"})]
    [turn] = await converse(mock, api, desk.session, Reply("Looking.", calls))
    repair, client = provider(api).repair, mock.client(api)
    whole = [user(api, "Hello"), *turn.messages, user(api, "Well?")]
    assert repair(whole) == whole
    unanswered = [each for each in whole if " at 1" not in str(each)]
    await create(client, api, desk.session, repair(unanswered))
    assert ["may have taken effect" in each for each in mock.requests[-1].results] == [True, True]
    stray = [each for each in whole if " at 1" in str(each)]
    assert repair([whole[0], *stray, whole[-1]]) == [whole[0], whole[-1]]


async def test_a_tool_that_the_caller_may_not_see_is_not_offered(desk, api):
    offered = json.dumps(provider(api).tools(desk.gate.session(ANN, only="stock")))
    assert '"stock"' in offered and '"pay"' not in offered
