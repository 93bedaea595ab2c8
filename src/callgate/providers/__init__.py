"""The four model APIs: `openai_chat`, `openai_responses`, `anthropic_messages` and `gemini`.

    wire/       each API's format, without I/O
    dialects/   tool schemas as each API wants them
    source.py   a response or a stream, in any form, becomes replies
    runner.py   a reply's calls go through the gate, in order
    turn.py     `tools`, `respond` and `repair`, for the user's own loop
    model.py    one request to a model; sending.py carries it through the official SDK

None of them imports an SDK until a model is made without a client.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from callgate.providers.model import Model
from callgate.providers.reply import Ending, ModelError, Reply, ToolCall, Usage
from callgate.providers.turn import Turn

__all__ = [
    "Ending",
    "Model",
    "ModelError",
    "Reply",
    "ToolCall",
    "Turn",
    "Usage",
    "anthropic_messages",
    "gemini",
    "openai_chat",
    "openai_responses",
]

if TYPE_CHECKING:
    from callgate.providers import anthropic_messages, gemini, openai_chat, openai_responses
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'callgate.providers' has no attribute {name!r}")
        return import_module(f"callgate.providers.{name}")
