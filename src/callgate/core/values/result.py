"""What a call gives back."""

from enum import StrEnum
from typing import Any

import msgspec


class Status(StrEnum):
    OK = "ok"
    UNKNOWN_TOOL = "unknown_tool"
    INVALID = "invalid"
    TRUNCATED = "truncated"
    DENIED = "denied"
    NOT_FOUND = "not_found"
    LIMITED = "limited"
    UNAVAILABLE = "unavailable"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    FAILED = "failed"
    PENDING = "pending"
    RUNNING = "running"
    REJECTED = "rejected"
    EXPIRED = "expired"
    IN_DOUBT = "in_doubt"


OK = Status.OK  # A global is quicker to read than an enum member.
EARLIER = "Same as an earlier call: this is that call's answer, and no second one was made."
"""Begins the text of a repeat, unless its own key or id asked for an `ok` again."""
_RETRYABLE = frozenset({Status.LIMITED, Status.UNAVAILABLE, Status.TIMEOUT, Status.CANCELLED})
_WAITING = frozenset({Status.PENDING, Status.RUNNING})


class Image(msgspec.Struct, frozen=True):
    """A picture that a tool returns. It reaches the model as an image, never as base64 text."""

    data: bytes
    media_type: str = "image/png"

    def __post_init__(self) -> None:
        if type(self.data) is not bytes:  # Any buffer will do. Text and paths raise TypeError.
            msgspec.structs.force_setattr(self, "data", bytes(memoryview(self.data)))

    def __repr__(self) -> str:
        return f"Image({self.media_type}, {len(self.data)} bytes)"


class Outcome(msgspec.Struct, gc=False):
    """A call's result, as JSON."""

    status: Status
    ok: bool
    text: str
    value: Any
    ticket: str | None
    more: dict[str, Any] | None
    retryable: bool
    cached: bool
    repeated: bool
    images: list[dict[str, Any]]


class Result(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The outcome of one call. Its MessagePack form is what a ticket stores."""

    status: Status
    text: str
    """What the model reads. Never longer than the gate's limit."""
    whole: str | None = None
    """The shaped return value before any cut: the string itself, or JSON text."""
    is_json: bool = False
    images: tuple[Image, ...] = ()
    ticket: str | None = None
    more: dict[str, Any] | None = None
    """Arguments for `read_more`, when `text` holds only a part."""
    cached: bool = False
    repeated: bool = False
    """True when this call was answered by an earlier call's ticket."""
    untrusted: bool = False
    links: tuple[dict[str, Any], ...] = ()
    """The `resource_link` blocks of a mounted tool's result. `text` names them too."""
    overruled: bool = False
    """True when it answers a person's decision that came too late to count."""

    @property
    def ok(self) -> bool:
        return self.status is OK

    @property
    def is_error(self) -> bool:
        """Whether to set a protocol's error flag. Waiting for a person is not an error."""
        return self.status is not OK and self.status not in _WAITING

    @property
    def retryable(self) -> bool:
        """Whether nothing changed, and a new call with these arguments may work later.

        A write's own `id`, or its `key` if its function was called, only gets its recorded answer
        again. That repeat is not retryable, so a loop that keeps the id ends.
        """
        return self.status in _RETRYABLE and not self.repeated

    @property
    def value(self) -> Any:
        """The shaped return value as plain data, the same whether fresh, cached or recorded."""
        if self.is_json and self.whole is not None:
            return msgspec.json.decode(self.whole)
        return self.whole

    def as_outcome(self) -> Outcome:
        """The result's JSON form, for msgspec to encode. The value keeps every digit."""
        return Outcome(
            self.status,
            self.ok,
            self.text,
            msgspec.Raw(self.whole) if self.whole and self.is_json else self.whole,
            self.ticket,
            self.more,
            self.retryable,
            self.cached,
            self.repeated,
            [{"media_type": each.media_type, "data": each.data} for each in self.images],
        )

    def as_dict(self) -> dict[str, Any]:
        """Plain JSON data, as a web route can return it. Images are in base64."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.as_outcome()))
        return plain

    def __repr__(self) -> str:
        ticket = f", ticket={self.ticket!r}" if self.ticket else ""
        return f"Result({self.status.value}, {self.text[:300]!r}{ticket})"
