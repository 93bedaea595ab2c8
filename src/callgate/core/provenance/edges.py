"""Where a word or phrase begins and ends, as people type. In doubt it goes on."""

import re
import unicodedata

_OPENERS = "\"'([{<“‘„«*`$€£¥₫₹₩₽₪₺฿#@¿¡"
CLOSERS = "\"')]}>”’»*`.,;:!?…€₫₽$%،؛؟।"
_REACH = 200
_INSIDE_A_WORD = re.compile(r"(?<=[a-zA-Z0-9])[a-zA-Z0-9]")
_EMAIL_OR_URL = re.compile(r"[^\s@/]+@[^\s@/]+|https?://\S+", re.IGNORECASE)
_DIGIT_GROUPS = re.compile(r"(?![0-9]{4}-[0-9]{2}-[0-9]{2}\Z)[0-9 ()+.,-]+")
"""An amount or a phone number, which may go on after a space. A date does not."""
_LABEL = re.compile(
    r"(\A|[\s(])((\w*id|to|b?cc|from|mailto|email|tel|name|user|order|ref)[:=]|no\.)\Z",
    re.IGNORECASE,
)
_ANY_LABEL = re.compile(r"(\A|\s)[^\W\d_]{2,}:\Z")
_COUNTRYS_DOLLAR = re.compile(r"(\A|\s)[A-Z]{1,3}\$\Z")
_UNSPACED_SCRIPTS = (("\u0e00", "\u0eff"), ("\u3040", "\u9fff"), ("\uac00", "\ud7af"))
_BREAKS = "—|，：；！？（）、。「」『』【】《》"


def stands_alone(words: str, start: int, end: int) -> bool:
    """Only quotes, brackets and a sentence's punctuation may lie between it and a space."""
    value = words[start:end]
    if _INSIDE_A_WORD.match(words, start) or _INSIDE_A_WORD.match(words, end):
        return False  # The commonest case, spared the rest.
    before, after = words[max(start - _REACH, 0) : start], words[end : end + _REACH]
    if _is_part_of_a_number(before, value, after):
        return False
    is_in_a_path = "/" in _last_word(before) + _first_word(after)
    if before.endswith('"') and after.startswith('"') and not is_in_a_path:
        return True
    return _opens(before, value, after, is_in_a_path) and _closes(value, after, is_in_a_path)


def is_a_break(neighbour: str, own: str) -> bool:
    """Whether a character parts words as a space does, beside the value's own first or last one."""
    if not neighbour or neighbour.isspace() or neighbour in _BREAKS:
        return True
    # Chinese, Japanese, Korean and Thai put no space around a word in Latin letters.
    is_another_script = own.isascii() and any(a <= neighbour <= z for a, z in _UNSPACED_SCRIPTS)
    return is_another_script or unicodedata.category(neighbour) == "So"  # An emoji.


def _is_part_of_a_number(before: str, value: str, after: str) -> bool:
    joiner = r"(?:[,.]|\)? )" if _DIGIT_GROUPS.fullmatch(value) else "[,.]"
    goes_back = value[0].isdigit() and re.search(rf"[0-9]{joiner}\Z", before)
    goes_on = value[-1].isdigit() and re.match(rf"{joiner}[0-9]", after)
    return bool(goes_back or goes_on)


def _opens(before: str, value: str, after: str, is_in_a_path: bool) -> bool:
    rest = before.rstrip(_OPENERS)
    if is_a_break(rest[-1:], value[0]) or _LABEL.search(rest) or _COUNTRYS_DOLLAR.search(before):
        return True
    if rest[-1] in ",;" and not is_in_a_path:  # As in a@b.c,d@e.f
        return True
    is_bracketed = before[-1] + after[:1] in ("<>", "()")
    if is_bracketed and _EMAIL_OR_URL.fullmatch(value):  # As in Ann<a@b.c> or [a](https://b.c)
        return "/" not in _last_word(before)
    if _ANY_LABEL.search(rest) and re.search("[ @]", value):  # As in owner:ann@example.com
        return "/" not in _first_word(value + after)
    return False


def _closes(value: str, after: str, is_in_a_path: bool) -> bool:
    rest = re.sub(r"\A['’]s\b", "", after).lstrip(CLOSERS)
    if is_a_break(rest[:1], value[-1]):
        return True
    if is_in_a_path:
        return False
    return after[0] in ",;" or (after.startswith(("...", "…")) and "@" in value)


def _last_word(text: str) -> str:
    return re.split(r"\s", text)[-1]


def _first_word(text: str) -> str:
    return re.split(r"\s", text)[0]
