"""One HTTP request and its response, on bare ASGI: a framework's objects cost more than a call."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable
from time import monotonic
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from callgate.core.runtime.deadline import Overdue, resume, within
from callgate.core.runtime.loops import for_running_loop
from callgate.serving.load import SMALL_BODY, Load
from callgate.serving.refusal import Header, Refused
from callgate.serving.settings import Settings

T = TypeVar("T")
_JSON = b"content-type", b"application/json"
_NO_STORE = b"cache-control", b"no-store"
_ONLY_ONCE = (b"host", b"authorization", b"origin", b"idempotency-key", b"mcp-session-id")
_WATCH_SECONDS = 0.05
DIRECT = "callgate.direct"
"""The key under which `callgate serve` puts a `Direct` in a scope."""
BODY_SECONDS = 60
SILENCE_SECONDS = 15
"""How long a body that has not ended may bring nothing."""
_NEVER_SECONDS = 1e9
"""The gate keeps a call's deadline."""


class Direct(Protocol):
    """A way round ASGI's messages, which take a tenth of a small call. Either step may decline."""

    async def send(self, message: Message) -> None: ...

    def take_body(self, most: int) -> bytes | None: ...

    def answer_at_once(self, json: bytes) -> bool: ...


class Exchange:
    who: object = None
    """The caller, once known. A large body counts against their share."""
    reserved = 0
    """How many bytes it has taken of that share."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, settings: Settings, load: Load
    ) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self._settings, self._load = settings, load
        direct: Direct | None = scope.pop(DIRECT, None)
        self._direct = direct if direct and send == direct.send else None  # Else it is wrapped.
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.has_repeats = len(self.headers) != len(scope["headers"])

    def refuse_repeats(self) -> None:
        """Given a header twice, a proxy may act on one and we on the other."""
        counts = Counter(name for name, _ in self.scope["headers"])
        for name in _ONLY_ONCE:
            if counts[name] > 1:
                raise Refused(400, "invalid", f"The {name.decode()} header came more than once.")

    def idempotency_key(self) -> str | None:
        key = self.headers.get(b"idempotency-key")
        return (key and key.decode("latin-1").strip('"')) or None

    def base_url(self) -> str:
        """Where the app is. The Host header has been checked by now."""
        if self._settings.url:
            return self._settings.url.rstrip("/")
        host, prefix = self.headers[b"host"].decode(), quote(self.scope.get("root_path", ""))
        return f"{self.scope.get('scheme', 'http')}://{host}{prefix}"

    def place(self, ticket: str) -> str:
        if self._settings.console or self._settings.console_url:
            return f"at {self._settings.console_address or self.base_url()}/tickets/{ticket}"
        return f"with POST {self.base_url()}/v1/tickets/{ticket}/approve"

    async def body(self) -> bytes:
        most = self._settings.body_bytes
        if self._direct:
            whole = self._direct.take_body(most if most < SMALL_BODY else SMALL_BODY)
            if whole is not None:
                return whole
        declared = self.headers.get(b"content-length", b"")
        if declared.isdigit():  # Refused now if it will not fit, and not after most has come.
            size = int(declared) if len(declared) < 19 else most + 1
            if size > SMALL_BODY or size > most:
                self._reserve(size)
        parts, size = list[bytes](), 0
        now = monotonic()
        deadline = now + BODY_SECONDS
        while True:
            try:
                event = await within(min(deadline, now + SILENCE_SECONDS), self._next_event())
            except Overdue:
                raise Refused(408, "timeout", "The request's body came too slowly.") from None
            if event["type"] != "http.request":
                raise ClientDisconnect
            part = event.get("body", b"")
            size += len(part)
            if size > SMALL_BODY or size > most:
                self._reserve(size)
            parts.append(part)
            if not event.get("more_body"):
                return b"".join(parts)
            now = monotonic()

    async def _next_event(self) -> Message:
        return await self.receive()  # ASGI promises an awaitable, and `within` needs a coroutine.

    def _reserve(self, size: int) -> None:
        most = self._settings.body_bytes
        if size > most:
            raise Refused(413, "too_large", f"A request's body is at most {most:,} bytes.")
        if size > self.reserved:
            self._load.reserve(self.who, size - self.reserved)
            self.reserved = size

    async def respond(self, status: int, body: bytes, headers: Iterable[Header] = ()) -> None:
        if status == 200 and not headers and self._direct and self._direct.answer_at_once(body):
            return
        every = [_JSON, (b"content-length", b"%d" % len(body)), *headers]
        if self.scope["method"] != "POST":  # No cache keeps the answer to a POST.
            every.append(_NO_STORE)
        await self.send({"type": "http.response.start", "status": status, "headers": every})
        await self.send({"type": "http.response.body", "body": body})

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T:
        """Cancels the work if the client leaves. Only a slow call pays for a task to watch."""
        try:
            waiting = work.send(None)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        local = for_running_loop()
        task = asyncio.current_task(local.loop)
        assert task is not None
        watcher: asyncio.Task[None] | None = None

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            task.cancel()

        def start_watching() -> None:
            nonlocal watcher
            watcher = asyncio.create_task(watch())

        local.alarms.set(start_watching, monotonic() + _WATCH_SECONDS)
        try:
            return await resume(monotonic() + _NEVER_SECONDS, work, waiting)
        except asyncio.CancelledError:
            if watcher and watcher.done() and not task.uncancel():
                raise ClientDisconnect from None
            raise
        finally:
            local.alarms.pending.pop(start_watching, None)
            if watcher:
                watcher.cancel()
