"""Prompt tokens, estimated with no vocabulary to download."""

import re

from callgate.providers.dialects import offer
from callgate.providers.dialects.definition import Definition

# About what a byte-pair vocabulary keeps whole: a word, a few digits or marks, one other letter.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,4}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,3}|\s{2,}|\S")


def estimate_tokens(text: str) -> int:
    return len(_PIECE.findall(text))


def tool_tokens(tool: Definition, api: str = "openai_chat") -> int:
    """What a tool's definition adds to every request."""
    return estimate_tokens(offer([tool], api).encoded[1:-1].decode())
