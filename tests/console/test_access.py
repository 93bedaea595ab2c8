import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from callgate import Caller, DefinitionError
from callgate.web import Tokens
from callgate.web.console import console
from tests.console.desk import STAFF, ask, cards, csrf, make_gate, submit, visitor

PAGES = ["/", "/tickets", "/tickets/t_1", "/audit", "/audit/export.csv", "/charts"]


async def sign_in(client, token, **fields):
    return await submit(client, "/login", "/login", token=token, **fields)


@pytest.mark.parametrize("path", PAGES)
async def test_every_page_needs_a_login_and_has_a_strict_policy(path):
    gate, _ = make_gate()
    reply = await visitor(console(gate)).get(path)
    assert (reply.status_code, reply.headers["location"].split("?")[0]) == (303, "/login")
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert (await visitor(console(gate, user=lambda request: None)).get(path)).status_code == 401


async def test_only_a_deciding_token_signs_in():
    gate, _ = make_gate()
    client = visitor(console(gate))
    for token in (await Tokens(gate).create(STAFF), "", "wrong", "é\0"):
        assert (await sign_in(client, token)).status_code == 401
        assert (await client.get("/")).status_code == 303
    token = await Tokens(gate).create(STAFF, decides=True)
    reply = await sign_in(client, f" {token}\n")
    assert (await client.get("/")).status_code == 200
    assert "HttpOnly" in reply.headers["set-cookie"] and token not in reply.headers["set-cookie"]


async def test_a_login_and_a_form_from_one_server_work_on_another(store):
    gate, _ = make_gate(store)
    ticket, first = await ask(gate, amount=5), visitor(console(gate))
    await sign_in(first, await Tokens(gate).create(STAFF, decides=True))
    form = {"csrf": csrf(await first.get("/"))}
    await gate.aclose()
    gate, done = make_gate(store)
    second = visitor(console(gate))
    second.cookies = first.cookies
    await second.post(f"/tickets/{ticket}/approve", data=form)
    assert done == [5]


@pytest.mark.parametrize("how", ["revoke", "sign out"])
async def test_a_cookie_is_worthless_once_its_login_has_ended(how):
    gate, _ = make_gate()
    client, token = visitor(console(gate)), await Tokens(gate).create(STAFF, decides=True)
    await sign_in(client, token)
    kept = dict(client.cookies)
    await (Tokens(gate).revoke(token) if how == "revoke" else submit(client, "/logout"))
    client.cookies = kept
    assert (await client.get("/")).status_code == 303


@pytest.mark.parametrize(
    ("asked", "given"),
    [("/tickets?state=done", "/tickets?state=done")]
    + [(each, "/") for each in ("//other.test", "/\\other.test", "https://other.test", "/\t/x")],
)
async def test_signing_in_leads_only_to_the_consoles_own_pages(asked, given):
    gate, _ = make_gate()
    token = await Tokens(gate).create(STAFF, decides=True)
    assert (await sign_in(visitor(console(gate)), token, next=asked)).headers["location"] == given


async def test_cookies_are_secure_over_https():
    reply = await visitor(console(make_gate()[0]), "https://desk").get("/login")
    assert "Secure" in reply.headers["set-cookie"]


async def test_a_decision_needs_this_persons_form_from_this_site():
    gate, done = make_gate()
    path = f"/tickets/{await ask(gate, amount=5)}/approve"
    client = visitor(console(gate, user=lambda r: Caller(r.headers["who"], "staff", "north")))
    client.headers["who"] = "staff_2"
    theirs = csrf(await client.get("/"))
    client.headers["who"] = "staff_1"
    mine = csrf(await client.get("/"))
    for token, site in [("", "same-origin"), (theirs, "same-origin"), (mine, "same-site")]:
        reply = await client.post(path, data={"csrf": token}, headers={"sec-fetch-site": site})
        assert reply.status_code == 403
    assert (await client.post(path, data={"csrf": mine, "x": "x" * 70_000})).status_code == 413
    assert (await client.get(path)).status_code == 404
    assert done == []
    await client.post(path, data={"csrf": mine})
    assert done == [5]


async def test_it_mounts_under_a_prefix_with_the_hosts_login():
    async def user(request):
        return STAFF if request.cookies.get("host_session") else None

    gate, done = make_gate()
    ticket = await ask(gate, amount=5)
    inner = Mount("/ai", console(gate, user=user, login_url="/signin"))
    client = visitor(Starlette(routes=[Mount("/admin", routes=[inner])]))
    assert (await client.get("/admin/ai/")).headers["location"] == "/signin"
    client.cookies["host_session"] = "1"
    page = await client.get("/admin/ai/")
    assert cards(page) == [ticket]
    assert page.text.count('="/') == page.text.count('="/admin/ai/') > 5
    reply = await submit(client, f"/admin/ai/tickets/{ticket}/approve", "/admin/ai/")
    assert (reply.headers["location"], done) == (f"/admin/ai/tickets/{ticket}", [5])
    assert (await client.get("/admin/ai/login")).status_code == 404


async def test_its_own_login_returns_to_the_page_under_a_prefix():
    gate, _ = make_gate()
    client = visitor(Starlette(routes=[Mount("/ai", console(gate))]))
    login = (await client.get("/ai/tickets?tool=pay")).headers["location"]
    assert login == "/ai/login?next=%2Ftickets%3Ftool%3Dpay"
    token = await Tokens(gate).create(STAFF, decides=True)
    reply = await submit(client, "/ai/login", login, token=token, next="/tickets?tool=pay")
    assert (await client.get(reply.headers["location"])).status_code == 200


async def test_a_login_function_that_gives_no_caller_lets_nobody_in():
    with pytest.raises(DefinitionError, match="Caller or None"):
        await visitor(console(make_gate()[0], user=lambda request: True)).get("/")


async def test_a_store_that_is_down_gives_a_page_without_its_address(tmp_path):
    reply = await visitor(console(make_gate(tmp_path)[0])).get("/")
    assert reply.status_code == 503
    assert str(tmp_path) not in reply.text
