"""Carries requests through the official SDK clients, with their auth and retries.

The body goes as bytes and the response comes back unparsed. The SDKs' typed methods would walk
every tool's schema and every message again on each request.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from callgate.core.errors import DefinitionError, needs_extra
from callgate.core.threads import in_thread
from callgate.providers.model import Send, merged
from callgate.providers.reply import Json, ModelError
from callgate.providers.source import Events, events_of
from callgate.providers.wire.reading import reported
from callgate.providers.wire.values import decode, encode

# Their cloud variants read the body to choose a URL, so those are given a dict.
_TAKE_BYTES = ("OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic")
_NETWORK = {"APIError", "RequestError", "ClientError", "OSError", "JSONDecodeError"}
_PER_REQUEST = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


def default_client(extra: str, module: str, name: str, **arguments: Any) -> Any:
    """A client that takes its key and address from the environment."""
    with needs_extra(extra):
        make = getattr(import_module(module), name)
    try:
        return make(**arguments)
    except Exception as error:
        raise DefinitionError(f"Cannot make a {name} client: {error}") from error


def address(url: object) -> str:
    """A base URL without any credentials in it."""
    return str(url).rpartition("@")[2].partition("?")[0]


@contextmanager
def _as_model_error(who: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _NETWORK.isdisjoint(each.__name__ for each in type(error).__mro__):
            raise
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        if not isinstance(status, int) or status == 200:  # It may be an event in the stream.
            body = getattr(error, "body", None)
            status = reported(body.get("error", body)).status if isinstance(body, dict) else None
        said = str(error) or type(error).__name__
        raise ModelError(f"The request to {who} failed: {said:.1000}", status) from error


def stainless(client: Any, sdk: str, path: str, who: str, fields: Json, **options: Any) -> Send:
    """Sends through an `openai` or `anthropic` client. Takes its own options out of `fields`."""
    if not any(each.__module__.startswith(f"{sdk}.") for each in type(client).__mro__):
        raise DefinitionError(f"client must come from the {sdk} package, not {client!r:.80}.")
    options |= {name: fields.pop(key) for key, name in _PER_REQUEST.items() if key in fields}
    is_async = inspect.iscoroutinefunction(client.post)
    stream_class = getattr(sys.modules[sdk], "AsyncStream" if is_async else "Stream")[object]
    raw_response = import_module("httpx2").Response
    takes_bytes = type(client).__name__ in _TAKE_BYTES

    async def send(body: bytes, stream: bool) -> Events:
        post = partial(
            client.post,
            path,
            cast_to=object if stream else raw_response,
            options=options,
            stream=stream,
            stream_cls=stream_class,
            **({"content": body} if takes_bytes else {"body": decode(body)}),
        )
        with _as_model_error(who):
            response = await (post() if is_async else in_thread(post))
            if not stream:
                yield response.content
                return
            try:
                async with aclosing(events_of(response)) as events:
                    async for event in events:
                        yield event
            finally:
                await (response.close() if is_async else in_thread(response.close))

    return send


def genai(client: Any, name: str) -> tuple[Send, str]:
    """Sends through a `google.genai` client, which has no public way to post. Also its address."""
    if (api := getattr(client, "_api_client", None)) is None:
        raise DefinitionError(f"client must be a google.genai.Client, not {client!r:.80}.")
    resource = import_module("google.genai._transformers").t_model(api, name)
    where = address(api._http_options.base_url)

    async def send(body: bytes, stream: bool) -> Events:
        api = client._api_client  # Held here, since a client that is collected closes its pool.
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        request = api._build_request("post", f"{resource}:{method}", {})
        # Anything there already is the client's own `extra_body`.
        request.data = encode(merged(decode(body), request.data)) if request.data else body
        with _as_model_error(f"{name} at {where}"):
            response = await api._async_request(request, stream=stream)
            if not stream:
                yield response.response_stream[0]
                return
            async with aclosing(response._aiter_response_stream()) as events:
                async for event in events:
                    yield event

    return send, where
