"""uvicorn's HTTP, with bounds on what comes before a request, and fewer writes after it.

uvicorn's fast parser keeps headers of any size and waits for them for ever, and no token is needed
to send them.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEAD_BYTES = 2**16
_SMALL = 2**15


class _Corked:
    """A transport that holds small writes until the loop's next turn.

    uvicorn writes a response's head and body apart: two system calls, and two packets.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._soon = transport, loop.call_soon
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _SMALL:  # At once, so that flow control sees it.
            self._flush()
            self._transport.write(data)
            return
        if not self._held:
            self._soon(self._flush)
        self._held += data

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    """Received since a request's head last ended or its body last grew. Trailers count too."""
    _closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport, self.loop)))
        self._expect_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if len(data) <= (room := _HEAD_BYTES - self._head_bytes):
            return self._parse(data)
        whole = cast(bytes, memoryview(data))
        self._parse(whole[:room])
        if not self.transport.is_closing():
            self._parse(whole[room:])

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _parse(self, data: bytes) -> None:
        request = self.cycle
        self._head_bytes += len(data)
        super().data_received(data)
        if self.cycle is not request:
            self._head_bytes = 0
            self._stop_expecting()
        elif self._head_bytes >= _HEAD_BYTES:
            self.send_400_response(f"A request's headers are at most {_HEAD_BYTES:,} bytes.")
        elif request is None or request.response_complete:
            self._expect_request()  # Any byte stops uvicorn's own timer, for good.

    def _expect_request(self) -> None:
        if self._closing is None:
            self._closing = self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._closing:
            self._closing.cancel()
            self._closing = None
