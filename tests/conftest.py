import gc
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest
from hypothesis import HealthCheck, settings

from callgate.core.calls import explaining

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest_plugins = ["tests.stores"]
SLOW_FIXTURES = {"postgres_server", "local_model", "browser", "page", "firefox"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_on_postgres = "postgres" in item.name.partition("[")[2]
        if is_on_postgres or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """A full collection of every framework that the tests import would stall one for seconds."""
    gc.freeze()


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test may touch the developer's own stores."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("CALLGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CALLGATE_STORE", raising=False)


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    explaining._log_refusal.cache_clear()


@pytest.fixture
def own_log(caplog):
    """`caplog`, less what asyncio logs of earlier tests' tasks whenever they are collected."""
    gc.collect()
    return caplog


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the folder ../shared")
    return folder


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("In CI a skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def local_model(shared, tmp_path_factory):
    """The base URL of a small real model, served by llama.cpp on loopback."""
    if url := os.environ.get("CALLGATE_TEST_MODEL_URL"):
        yield url
        return
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, to install llama.cpp")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    output = tmp_path_factory.mktemp("model") / "log"
    with output.open("w") as log:
        server = subprocess.Popen([shared / "tools/local-model", str(port)], stdout=log, stderr=log)
    try:
        while server.poll() is None:
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                break
            time.sleep(0.2)
        assert server.poll() is None, output.read_text()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
