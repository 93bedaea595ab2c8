"""Text to search terms, in any script, with no dictionary to download.

A word gives its stem, and its runs of four letters, which meet typos and names that are written
as one word. Accents are optional. Scripts without spaces give characters and their pairs.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from callgate.core.errors import needs_extra

with needs_extra("search"):
    import Stemmer

# What a match is worth, beside a whole word's 1.
_FRAGMENT = 0.25
_FILLER = 0.1
_CHARACTER = 0.4
_PAIR = 0.5
_EXACT_ACCENTS = 0.5

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_WORDS = re.compile(f"[{_UNSPACED}]|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]){{1,40}}")
_ASCII_WORDS = re.compile("[A-Za-z0-9]{1,40}")
_HUMPS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_is_unspaced = re.compile(f"[{_UNSPACED}]").match
_NO_ACCENTS = {**dict.fromkeys(range(0x300, 0x370)), ord("đ"): "d"}
_FILLERS = frozenset(
    re.findall(
        r"\w+",
        """about also am an and any are as at be because been being both but by can could did do
        does doing don each for from had has have having he her here him his how if in into is it
        its just let like ll me might more most much must my need no nor not now of on only or
        other our own please re same shall she should so some such than that the their them then
        there these they this those through to too us ve very want was we were what when where
        which while who whom why will with would you your""",
    )
)


class Word:
    __slots__ = ("accented", "filler", "plain", "terms")

    def __init__(self, written: str) -> None:
        lower = written.casefold()
        self.plain = _without_accents(lower)
        self.accented = not lower.isascii()
        # Judged as written: Vietnamese "thẻ" (card) is no filler, though "the" is.
        self.filler = lower in _FILLERS or (len(lower) == 1 and not self.accented)
        self.terms: dict[str, float] = {}
        if _is_unspaced(lower):
            self.terms[lower] = _CHARACTER
        elif self.filler:
            self.terms[lower] = _FILLER
        else:
            for part in _HUMPS.split(written):
                self._add(_without_accents(part.casefold()))
            self._add(self.plain)
            if lower != self.plain:  # So that "bán" prefers "bán" to "bàn".
                self.terms[lower] = _EXACT_ACCENTS

    def _add(self, plain: str) -> None:
        # A stemmer is cheap to make, and may not be shared between threads.
        stem = Stemmer.Stemmer("english", 0).stemWord(plain)
        self.terms[stem] = 1
        edged = f"^{stem}"
        for start in range(len(edged) - 3):
            self.terms[f"~{edged[start : start + 4]}"] = _FRAGMENT


_word = lru_cache(maxsize=2**15)(Word)


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).translate(_NO_ACCENTS))


def _words(text: str) -> list[Word]:
    if text.isascii():
        return list(map(_word, _ASCII_WORDS.findall(text)))
    return list(map(_word, _WORDS.findall(unicodedata.normalize("NFKC", text))))


def spaced(identifier: str) -> str:
    """`getHTTPStatus` and `get_http.status` as separate words."""
    return re.sub(r"[\s_./-]+", " ", _HUMPS.sub(" ", identifier)).strip()


def tool_terms(text: str, *, is_name: bool = False) -> Iterator[str]:
    """Every term of a tool's text. In a name, each word counts: `turn_on` is not `turn_off`."""
    words = _words(text)
    for word in words:
        if is_name or not word.filler:
            yield from word.terms
    # Most Vietnamese and Chinese words are two syllables, each of which says little alone.
    if is_name or not text.isascii():
        for first, second in pairwise(words):
            if is_name or first.accented or second.accented:
                yield f"{first.plain} {second.plain}"


def query_terms(text: str) -> dict[str, float]:
    """The terms of a query, with what a match on each is worth."""
    terms: dict[str, float] = {}
    before = ""
    for word in _words(text):
        terms |= word.terms
        terms[f"{before} {word.plain}"] = _PAIR
        before = word.plain
    return terms
