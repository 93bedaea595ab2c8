"""Anthropic's Messages."""

import re
from typing import Any

from callgate.providers.model import Model, split_settings
from callgate.providers.sending import address, default_client, stainless
from callgate.providers.turn import Api
from callgate.providers.wire import messages

_api = Api(messages)
tools = _api.tools
respond = _api.respond
respond_sync = _api.respond_sync
repair = _api.repair

_since_4_5 = re.compile(r"claude-[a-z]+-(4-[5-9]\b|[5-9])").search
_never_forced = re.compile(
    r"claude-((opus|sonnet)-5-[5-9]\b|(fable|mythos)-5-[1-9]\b|[a-z]+-[6-9])"
).search
_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


def model(name: str, client: Any = None, **settings: Any) -> Model:
    """A model for an Agent. `client` is an `Anthropic` or `AsyncAnthropic`, or a cloud variant."""
    client = client or default_client("anthropic", "anthropic", "AsyncAnthropic")
    recent = bool(_since_4_5(str(name)))
    thinks = (settings.get("thinking") or {}).get("type") == "enabled"
    forced = not (thinks or _never_forced(str(name)))
    parts = split_settings(
        settings, native_output=recent, native_search=recent, forced_choice=forced
    )
    where = address(getattr(client, "base_url", ""))
    send = stainless(client, "anthropic", "/v1/messages", f"{name} at {where}", parts["fields"])
    return Model(name, messages, send, where, search_tool=_SEARCH, **parts)
