"""The apps in docs/web-apps.md, as they are written, under real servers."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx2
import pytest
from fastmcp import Client

from tests.mock_providers import Call, Reply, mock  # noqa: F401
from tests.test_docs import ROOT, blocks

BOOK = Reply(calls=[Call("book", {"room": "A", "day": "2030-01-31"})]), Reply("A manager decides.")
BOOKED = [("A", "2030-01-31", "ann")]
UVICORN = "uvicorn api:app --fd {fd}"
GUNICORN = "gunicorn {app}:app --bind fd://{{fd}} --workers 3 --worker-tmp-dir . {flags}"
USED_BEFORE_THE_FORK = """
from wsgi import agent, app, gate, people

assert agent.run_sync(gate.session(people["ann"], "warm-up"), "My bookings?").stop == "done"
"""


@pytest.fixture
def folder(tmp_path):
    for _, code in blocks(ROOT / "docs/web-apps.md"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
    return tmp_path


@pytest.fixture
def serve(folder, mock):  # noqa: F811
    """Runs a server and yields a function that signs someone in. It ends by a kill."""

    @contextmanager
    def serve(command):
        env = os.environ | mock.env | {"FLASK_SECRET_KEY": "k" * 32, "HOME": str(folder)}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = subprocess.Popen(
                [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
                cwd=folder,
                env=env,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        clients = []

        def sign_in(name):
            clients.append(httpx2.Client(base_url=url, timeout=120, follow_redirects=True))
            clients[-1].get(f"/login/{name}").raise_for_status()
            return clients[-1]

        try:
            yield sign_in
        finally:
            for client in clients:
                client.close()
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    return serve


def bookings(folder):
    with closing(sqlite3.connect(folder / "rooms.db")) as db:
        return db.execute("SELECT * FROM bookings").fetchall()


def say(client, text):
    return client.post("/chats/1", json={"text": text})


def test_fastapi_approves_in_its_mounted_console_after_a_restart(serve, folder, mock):  # noqa: F811
    mock.script(*BOOK, Reply("It is yours."))
    with serve(UVICORN) as sign_in:
        assert say(sign_in("stranger"), "Hello.").status_code == 401
        assert sign_in("stranger").get("/approvals/").status_code == 401
        assert say(sign_in("ann"), " ").status_code == 400
        (ticket,) = say(sign_in("ann"), "Book A.").json()["tickets"]
    assert bookings(folder) == []

    with serve(UVICORN) as sign_in:
        manager = sign_in("max")
        page, action = manager.get("/approvals").text, f"/approvals/tickets/{ticket}/approve"
        assert f'action="{action}"' in page
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
        manager.post(action, data=form).raise_for_status()
        assert bookings(folder) == BOOKED
        assert say(sign_in("ann"), "Well?").json() == {"text": "It is yours.", "tickets": []}
    assert "Booked." in str(mock.requests[-1].body)


async def test_fastapi_serves_mcp_to_a_token_and_keeps_it_from_the_console(serve):
    with serve(UVICORN) as sign_in:
        manager, stranger = sign_in("max"), sign_in("stranger")
        token = manager.post("/mcp-token").json()
        async with Client(str(manager.base_url.join("/gate/mcp")), auth=token) as client:
            assert (await client.call_tool("my_bookings")).content[0].text == "[]"
        assert manager.get("/gate/v1/tools").status_code == 401
        bearer = {"Authorization": f"Bearer {token}"}
        assert stranger.get("/approvals/", headers=bearer).status_code == 401


@pytest.mark.parametrize(
    ("app", "flags"),
    [("wsgi", ""), ("wsgi", "--threads 4 --preload"), ("warm", "--preload")],
    ids=["workers", "preloaded", "used before the fork"],
)
def test_flask_workers_book_once_however_many_approve(serve, folder, mock, app, flags):  # noqa: F811
    (folder / "warm.py").write_text(USED_BEFORE_THE_FORK, encoding="utf-8")
    with serve(GUNICORN.format(app=app, flags=flags)) as sign_in:
        ann, manager = sign_in("ann"), sign_in("max")
        mock.script(*BOOK)
        (ticket,) = say(ann, "Book A.").json()["tickets"]
        assert [each["id"] for each in manager.get("/inbox").json()] == [ticket]
        assert ann.post("/approve", json={"ticket": ticket}).status_code == 403
        assert manager.post("/approve", data={"ticket": ticket}).status_code == 415

        def approve(_):
            return manager.post("/approve", json={"ticket": ticket}).json()["status"]

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(approve, range(12))) - {"running"} == {"ok"}
    assert bookings(folder) == BOOKED
