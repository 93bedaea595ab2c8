import json
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from fastapi import FastAPI, Form, Header, HTTPException, Query
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from callgate import Caller, Gate
from callgate.gateway import mount
from tests.gateway.fake import web_server
from tests.gateway.waiting import running

ANN = Caller("ann")
DOCUMENT = """\
openapi: 3.0.3
servers: [{url: "http://127.0.0.1:1/unused"}]
paths:
  /users/admin:
    get: {operationId: admin}
  /users/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: user
      parameters:
        - {name: q, in: query, schema: {type: string}}
        - {name: owner, in: query, schema: {type: string}}
        - {name: country, in: query, schema: {enum: [NO, SE, 2024-01-01]}}
        - {name: extra, in: query, schema: {type: object}}
        - {name: ids, in: query, explode: false, schema: {type: array}}
        - {name: X-Trace, in: header, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
        - {name: X-Key, in: header, required: true, schema: {type: string}}
      responses: {200: {description: OK}}
    put:
      operationId: save
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/User"}}}
  /upload:
    post: {requestBody: {content: {multipart/form-data: {}}}}
  /outside:
    post: {requestBody: {$ref: "other.yaml#/Body"}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
  schemas:
    User:
      type: object
      required: [created]
      properties:
        created: {type: string, readOnly: true}
        age: {type: integer, minimum: 0, exclusiveMinimum: true, nullable: true}
        boss: {$ref: "#/components/schemas/User"}
"""


class Service:
    def __init__(self):
        self.requests, self.response = [], (200, {"set-cookie": "session=first"}, {"ok": True})

        self.ports = set()

    def __call__(self, request):
        self.requests.append((request.path, request.headers, request.body))
        self.ports.add(request.client_address[1])
        return self.response


@pytest.fixture
def service(tmp_path):
    (tmp_path / "api.yaml").write_text(DOCUMENT)
    with web_server(service := Service()) as url:
        service.keys = {"openapi": tmp_path / "api.yaml", "url": f"{url}/v1/", "reads": "user"}
        service.keys |= {"headers": {"X-Key": "secret"}, "approval": "unattended"}
        yield service


async def test_operations_become_tools(gate, service):
    api = mount(gate, "api", **service.keys)
    session = gate.session(ANN)
    body = {"age": None, "boss": {"age": 50}}
    assert (await session.call("api_save", {"id": "é 1", **body})).value == {"ok": True}
    assert (await session.call("api_save", {"id": "1", "boss": {"age": 0}})).status == "invalid"
    await session.call("api_user", {"id": "1", "country": "NO", "ids": [1, 2.0], "X-Trace": "t"})
    (put, put_headers, sent), (get, headers, _) = service.requests
    assert (put, json.loads(sent)) == ("/v1/users/%C3%A9%201", body)
    assert put_headers["idempotency-key"].startswith("t_")
    assert get == "/v1/users/1?country=NO&ids=1%2C2"
    assert (headers["x-key"], headers["x-trace"], headers["cookie"]) == ("secret", "t", None)
    assert gate.tools["api_admin"].is_write
    assert not {"Host", "X-Key"} & {*gate.tools["api_user"].arguments.names}
    assert "multipart" in api.unusable["post_upload"]
    assert "outside the document" in api.unusable["post_outside"]


@pytest.mark.parametrize(
    "arguments",
    [
        *({"id": id} for id in ("", ".", "..", "..;", "a/b", "a\\b", "%2e%2e", "a%252Fb", "a\n")),
        {"id": "admin"},
        {"id": "ADMIN"},
        {"id": "1", "X-Trace": "a\r\nX-Key: other"},
        {"id": "1", "extra": {"owner": "bob"}},
        {"id": "1", "q": "x" * 100_000},
    ],
    ids=lambda arguments: repr(arguments)[:40],
)
async def test_an_argument_cannot_reshape_the_request(gate, service, arguments):
    mount(gate, "api", bind={"owner": "caller.id"}, **service.keys)
    assert (await gate.session(ANN).call("api_user", arguments)).status == "invalid"
    assert service.requests == []


def test_any_text_arrives_in_its_own_place_or_not_at_all(service):
    gate = Gate("test", ":memory:")
    mount(gate, "api", **service.keys)
    texts = st.text(
        st.sampled_from("/\\.?#&=%25fF;:@ a{}") | st.characters(codec="utf-8"), max_size=8
    )

    @given(texts, texts)
    @settings(max_examples=200)
    def check(id, q):
        service.requests.clear()
        result = gate.session(ANN).call_sync("api_user", {"id": id, "q": q})
        assert (result.status, len(service.requests)) in (("ok", 1), ("invalid", 0))
        for path, _, _ in service.requests:
            assert unquote(urlsplit(path).path).split("/") == ["", "v1", "users", id]
            assert parse_qsl(urlsplit(path).query, keep_blank_values=True) == [("q", q)]

    check()
    gate.close()


@pytest.mark.parametrize(
    ("status", "of_write", "of_read"),
    [
        (201, "ok", "ok"),
        (302, "in_doubt", "failed"),
        (307, "failed", "failed"),
        (401, "denied", "denied"),
        (404, "not_found", "not_found"),
        (408, "in_doubt", "unavailable"),
        (422, "invalid", "invalid"),
        (500, "in_doubt", "failed"),
        (503, "in_doubt", "unavailable"),
        (None, "in_doubt", "unavailable"),
    ],
)
async def test_a_status_is_believed_for_what_it_proves(gate, service, status, of_write, of_read):
    service.response = status and (status, {"location": "/elsewhere"}, b"DETAIL")
    mount(gate, "api", **service.keys)
    written = await gate.session(ANN).call("api_save", {"id": "1"})
    assert (written.status, len(service.requests)) == (of_write, 1)
    assert ("DETAIL" in written.text) == (status in (201, 404, 422))
    assert (await gate.session(ANN).call("api_user", {"id": "1"})).status == of_read


async def test_a_bound_name_is_filled_wherever_the_operation_has_it(gate, service):
    service.keys["openapi"].write_text(DOCUMENT.replace("age:", "id: {type: string}\n        age:"))
    mount(gate, "api", bind={"id": "caller.id"}, untrusted=False, **service.keys)
    session = gate.session(ANN)
    assert (await session.call("api_save", {"body": {"id": "bob"}})).status == "invalid"
    assert (await session.call("api_save", {"body": {"age": 5}})).ok
    ((path, _, body),) = service.requests
    assert (path, json.loads(body)) == ("/v1/users/ann", {"age": 5, "id": "ann"})


async def test_connections_are_reused_even_after_a_refusal(gate, service):
    service.response = 404, {}, b"No such user"
    mount(gate, "api", **service.keys)
    for _ in range(20):
        await gate.session(ANN).call("api_user", {"id": "1"})
    assert len(service.requests) == 20 > 5 * len(service.ports)


async def test_a_connection_that_never_opened_proves_that_nothing_changed(gate, service):
    with web_server(service) as closed:
        mount(gate, "api", **service.keys | {"url": closed})
    assert (await gate.session(ANN).call("api_save", {"id": "1"})).status == "unavailable"


async def test_an_operation_that_moves_is_withheld(gate, service):
    api = mount(gate, "api", **service.keys)
    await gate.start()
    service.keys["openapi"].write_text(DOCUMENT.replace("/users/admin", "/shutdown"))
    await api.refresh()
    assert '+    "path": "/shutdown"' in api.changes[0].diff
    assert "api_admin" not in gate.tools


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("swagger: '2.0'", "Swagger 2"),
        ("openapi: [", "not JSON or YAML"),
        ("openapi: 3.1.0\na: &a [*a, *a, *a, *a, *a, *a, *a, *a]", "holds over"),
        ("a: " + "[" * 200_000 + "]" * 200_000, "not an OpenAPI"),
    ],
    ids=range(4),
)
async def test_a_bad_document_is_named(gate, service, text, cause):
    service.keys["openapi"].write_text(text)
    api = mount(gate, "api", **service.keys)
    await gate.start()
    assert cause in api.problem and "api.yaml" in api.problem


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    lines: list[Line]
    note: str | None = None


async def test_a_fastapi_service_works_from_its_own_document(gate):
    app = FastAPI()

    @app.post("/orders/{id}", operation_id="order")
    def order(id: int, order: Order, x_user: Annotated[str, Header()]):
        return {"id": id, "user": x_user, "count": order.lines[0].count}

    @app.get("/find", operation_id="find")
    def find(tag: Annotated[list[str], Query()]):
        raise HTTPException(404, f"Nothing has {tag}")

    @app.post("/note", operation_id="note")
    def note(text: Annotated[str, Form()]):
        return text

    async with running(app) as url:
        keys = {"openapi": f"{url}/openapi.json", "url": url, "bind": {"x-user": "caller.id"}}
        mount(gate, "shop", trust_annotations=True, **keys)
        session = gate.session(ANN)

        async def approved(name, arguments):
            return (await gate.approve((await session.call(name, arguments)).ticket, by=ANN)).value

        placed = await approved("shop_order", {"id": 7, "lines": [{"sku": "a", "count": 2}]})
        assert placed == {"id": 7, "user": "ann", "count": 2}
        assert await approved("shop_note", {"text": "a&b=é"}) == "a&b=é"
        missing = await session.call("shop_find", {"tag": ["a", "b"]})
        assert (missing.status, "['a', 'b']" in missing.text) == ("not_found", True)
