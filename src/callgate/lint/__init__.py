"""Finds the tool definitions that models get wrong."""

from callgate.lint.findings import CODES, Finding
from callgate.lint.linting import lint
from callgate.lint.tokens import estimate_tokens, tool_tokens
from callgate.lint.tool_files import read_tools

__all__ = ["CODES", "Finding", "estimate_tokens", "lint", "read_tools", "tool_tokens"]
