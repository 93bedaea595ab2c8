"""Runs each page's Python blocks in order, as one program, against the mock providers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mock_providers import MockProviders

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNER = """
import ast, asyncio, inspect, sys

async def main(names, blocks):
    for block in blocks:
        code = compile(open(block).read(), block, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(waiting := eval(code, names)):
            await waiting

asyncio.run(main(sys.modules.setdefault("page", type(sys)("page")).__dict__, sys.argv[1:]))
"""


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path):
    scripts = []
    for number, (language, code) in enumerate(blocks(page)):
        if named := re.match(r"# ([\w.-]+\.(py|toml))\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        if language == "python":
            scripts.append(f"block_{number}.py")
            (tmp_path / scripts[-1]).write_text(code, encoding="utf-8")
    with MockProviders() as mock:
        command = [sys.executable, "-c", RUNNER, *scripts]
        env = os.environ | mock.env | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
