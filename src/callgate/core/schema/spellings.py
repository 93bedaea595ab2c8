"""Finds values in a text, however they were escaped or encoded on the way there.

Every library escapes a different set of characters, so listing a value's spellings would miss some.
Instead the text is unescaped in each way that applies, and the value is looked for in each reading.
All positions are in UTF-8 bytes.
"""

import base64
import html
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator

import msgspec

Span = tuple[int, int]

_DISTINCTIVE = 8
"""A value of this many bytes is not part of another word or figure by chance."""
_MOST_LAYERS = 3
_MOST_ESCAPES = 1_000_000
_MOST_BYTES_SEARCHED = 1_000_000_000
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f"}


class TooCostly(Exception):
    """The search would take more than about a second."""


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _from_percent(escape: bytes) -> bytes:
    return bytes([int(escape[1:], 16)])


def _from_html(escape: bytes) -> bytes:
    return utf8(html.unescape(escape.decode()))


def _from_backslash(escape: bytes) -> bytes:
    letter, digits = escape[1:2], escape[2:]
    if letter == b"x":
        return bytes([int(digits, 16)])
    if letter == b"u":
        return utf8(json.loads(b'"' + escape + b'"'))
    return _CONTROLS.get(letter, letter)


_PERCENT = re.compile(rb"%[0-9a-fA-F]{2}")
_HTML = re.compile(rb"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
_BACKSLASH = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}"  # A surrogate pair.
    rb"|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\[nrtbf\\'\"/]"
)
_ESCAPES = {_PERCENT: _from_percent, _HTML: _from_html, _BACKSLASH: _from_backslash}


class _Reading(msgspec.Struct, frozen=True):
    """A text with some layers of escapes undone."""

    text: bytes
    source: "_Reading | None"
    starts: list[int]
    """Where in `text` each undone escape starts."""
    escapes: list[tuple[int, Span]]
    """Where in `text` it ends, and where it stood in the source."""

    def unescaped(self, pattern: re.Pattern[bytes], undo: Callable[[bytes], bytes]) -> "_Reading":
        text, starts, escapes, copied = bytearray(), [], [], 0
        for match in pattern.finditer(self.text):
            text += self.text[copied : match.start()]
            starts.append(len(text))
            text += undo(match[0])
            escapes.append((len(text), match.span()))
            copied = match.end()
        return _Reading(bytes(text) + self.text[copied:], self, starts, escapes)

    def in_original(self, start: int, end: int) -> Span:
        if self.source is None:
            return start, end
        before_start = bisect_right(self.starts, start)
        if before_start:
            ends_at, stood = self.escapes[before_start - 1]
            start = stood[0] if start < ends_at else stood[1] + start - ends_at
        before_end = bisect_left(self.starts, end)
        if before_end:
            ends_at, stood = self.escapes[before_end - 1]
            end = stood[1] + max(end - ends_at, 0)
        return self.source.in_original(start, end)


def _readings(text: bytes) -> list[_Reading]:
    found = {text: _Reading(text, None, [], [])}
    newest, undone = list(found.values()), 0
    for _ in range(_MOST_LAYERS):
        outer, newest = newest, []
        for reading in outer:
            for pattern, undo in _ESCAPES.items():
                inner = reading.unescaped(pattern, undo)
                undone += len(inner.starts)
                if undone > _MOST_ESCAPES:
                    raise TooCostly
                if inner.text not in found:
                    found[inner.text] = inner
                    newest.append(inner)
    return list(found.values())


def find(text: bytes, values: Collection[str], *, within_words: bool = False) -> list[Span]:
    """Where the values stand, in order and without overlaps.

    Unless `within_words`, a short value counts only where it is a whole word or figure.
    """
    readings = _readings(text)
    # A form writes a space as a plus, so the search takes the two for one.
    searched = [reading.text.replace(b"+", b" ") for reading in readings]
    size, spent = sum(map(len, searched)), 0
    spans = []
    for value in values:
        for form, is_base64 in _forms(value):
            spent += size
            if spent > _MOST_BYTES_SEARCHED:
                raise TooCostly
            for reading, each in zip(readings, searched, strict=True):
                for start, end in _occurrences(each, form.replace(b"+", b" ")):
                    spent += 2000  # Handling a match takes as long as searching that far.
                    if spent > _MOST_BYTES_SEARCHED:
                        raise TooCostly
                    if is_base64:
                        spans.append(reading.in_original(*_with_edges(reading.text, start, end)))
                    elif within_words or _stands_alone(reading.text, start, end):
                        spans.append(reading.in_original(start, end))
    return _merged(spans)


def _forms(value: str) -> set[tuple[bytes, bool]]:
    """What to search for, and whether that is base64."""
    plain = utf8(value)
    # In the output of `ascii`, \xe9 is a character, and not a byte as it is read above.
    forms = {(plain, False), (ascii(value)[1:-1].encode(), False)}
    if len(plain) >= 3:
        forms |= {(plain.hex().encode(), False), (plain.hex().upper().encode(), False)}
    # Inside a longer text, as in "user:password", it can start at any byte of a group of three.
    for offset in range(3):
        # Only these characters, of six bits each, do not depend on the bytes around it.
        first, last = (offset * 8 + 5) // 6, (offset + len(plain)) * 8 // 6
        if last - first >= 4:
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                forms.add((encode(bytes(offset) + plain)[first:last], True))
    return forms


def _occurrences(text: bytes, form: bytes) -> Iterator[Span]:
    start = text.find(form)
    while start >= 0:
        yield start, start + len(form)
        start = text.find(form, start + len(form))


_BASE64_EDGE = re.compile(rb"[A-Za-z0-9+/_-]?={0,2}")


def _with_edges(text: bytes, start: int, end: int) -> Span:
    """The base64 character on each side holds some of the value's bits too."""
    if start and text[start - 1 : start].isalnum():
        start -= 1
    after = _BASE64_EDGE.match(text, end)
    return start, after.end() if after else end


_DIGIT_BEFORE = re.compile(rb"[0-9](?:\.|[A-Za-z]*)\Z")
_DIGIT_AFTER = re.compile(rb"(?:\.|[A-Za-z]*)[0-9]")
_GROUP_BEFORE = re.compile(rb"[0-9],\Z")
_GROUP_AFTER = re.compile(rb",[0-9]{3}(?![0-9])")


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    found = text[start:end]
    if len(found) >= _DISTINCTIVE:
        return True
    before, after = text[max(start - 16, 0) : start], text[end : end + 16]
    if not found.isdigit():
        joined_before = before[-1:].isalnum() and found[:1].isalnum()
        joined_after = after[:1].isalnum() and found[-1:].isalnum()
        return not (joined_before or joined_after)
    # 821 stands alone in "CVV821", and not in 14821, 821.50, 14,821, 821,000 or the id 9f821c.
    if _DIGIT_BEFORE.search(before) or _DIGIT_AFTER.match(after):
        return False
    ends_a_figure = len(found) == 3 and _GROUP_BEFORE.search(before)
    starts_a_figure = len(found) <= 3 and _GROUP_AFTER.match(after)
    return not (ends_a_figure or starts_a_figure)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
