import os
import subprocess
import sys

import pytest

from tests.mock_providers import mock  # noqa: F401


@pytest.fixture
def run(tmp_path):
    """Runs `callgate` in a folder of its own. With `app=`, that text is `app.py` first."""

    def run(*arguments, app=None, input="", **env):
        if app is not None:
            (tmp_path / "app.py").write_text(app, encoding="utf-8")
        own = {"CALLGATE_STORE": str(tmp_path / "store.db"), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, "-m", "callgate", *arguments],
            cwd=tmp_path,
            env=os.environ | own | env,
            input=input,
            capture_output=True,
            encoding="utf-8",
        )

    return run
