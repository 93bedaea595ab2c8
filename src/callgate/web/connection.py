"""uvicorn's HTTP, with bounds on what comes before a request, and fewer writes after it.

uvicorn's fast parser keeps headers of any size and waits for them for ever, and no token is needed
to send them.
"""

import asyncio
from time import monotonic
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

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport, self.loop)))
        self._idle_since = monotonic()
        self._close_when_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if len(data) > (room := _HEAD_BYTES - self._head_bytes):
            whole = cast(bytes, memoryview(data))
            self.data_received(whole[:room])
            if self.transport.is_closing():
                return
            data = whole[room:]
        request = self.cycle
        self._head_bytes += len(data)
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not request:
            self._head_bytes = 0
        elif self._head_bytes >= _HEAD_BYTES:
            self.send_400_response(f"A request's headers are at most {_HEAD_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        HttpToolsProtocol.on_body(self, body)

    def on_response_complete(self) -> None:
        self._idle_since = monotonic()
        if self.pipeline or self.flow.read_paused:  # Otherwise uvicorn would only set its timer.
            super().on_response_complete()

    def _close_when_idle(self) -> None:
        """One timer in all. uvicorn makes one for each request, and any byte stops it."""
        is_busy = self.cycle is not None and not self.cycle.response_complete
        left = self.timeout_keep_alive - (0 if is_busy else monotonic() - self._idle_since)
        self._timer = self.loop.call_later(
            left, self._close_when_idle if left > 0 else self.transport.close
        )
