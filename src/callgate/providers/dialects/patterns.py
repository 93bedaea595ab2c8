"""Regular expressions, as the providers' grammar compilers can take them."""

import re

_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?.?|\{\d+,?\d*\}\??|[*+?][?+]?|.", re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_MEMBER = re.compile(r"(?:\\.|[^\\])(?:-(?:\\.|[^\\]))?", re.DOTALL)
MOST_REPEATS = 256  # A grammar spells each repeat out, and llama.cpp gives up on a long one.


def spell_classes(pattern: str) -> str:
    r"""Writes `\d` and `\w` out, and removes needless escapes.

    llama.cpp stops constraining the whole call when it meets an escape that it does not know.
    """
    return _TOKEN.sub(lambda match: _spell(match[0]), pattern)


def _spell(token: str) -> str:
    if token[0] == "[":
        return _spell_set(token)
    if token.lower() in _CLASSES:
        return f"[{'^' * token[1].isupper()}{_CLASSES[token.lower()]}]"
    return token[1] if len(token) == 2 and token[0] == "\\" and token[1] in "-/_@:#" else token


def _spell_set(token: str) -> str:
    opening = "[^" if token.startswith("[^") else "["
    members = _MEMBER.findall(token[len(opening) : -1])
    if not members or any("\\" in each and len(each) > 2 for each in members):
        return token  # A range with an escaped end is left alone.
    dash = "-" if {"-", r"\-"}.intersection(members) else ""  # Last, it cannot make a range.
    spelled = "".join(
        _CLASSES.get(each, each[-1] if each[-1] in ".+*?/_@:#$(){}|" and len(each) == 2 else each)
        for each in members
        if each not in ("-", r"\-")
    )
    return token if spelled.startswith("^") else f"{opening}{spelled}{dash}]"


def is_simple(pattern: str) -> bool:
    """Whether a grammar means the same: anchored, with only literals, classes and repeats."""
    tokens = _TOKEN.findall(pattern)
    if tokens[:1] != ["^"] or tokens[-1] != "$":
        return False
    depth = 0
    for token in tokens[1:-1]:
        depth += (token[0] == "(") - (token == ")")
        if not _is_simple_token(token) or (token == "|" and not depth):
            return False
    return True


def _is_simple_token(token: str) -> bool:
    if len(token) == 1:
        return token not in '^$[]{}"'
    if token[0] == "[":
        known = all(escape[1] in "[]" for escape in _ESCAPE.findall(token))
        return known and '"' not in token and token not in ("[]", "[^]")
    if token[0] == "\\":
        return token[1] in "^$.[]()|{}*+?"
    if token[0] == "{" and token[-1] == "}":
        return all(len(n) < 4 and int(n) <= MOST_REPEATS for n in re.findall(r"\d+", token))
    return token == "(?:"
