"""Regular expressions, as the providers' grammar compilers can take them."""

import re

_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?.?|\{\d+,?\d*\}\??|[*+?][?+]?|.", re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_MOST_REPEATS = 256


def spell_classes(pattern: str) -> str:
    r"""Writes `\d` and `\w` out. llama.cpp drops its whole grammar when it meets one."""

    def spell(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "[":
            # A dash beside a class escape is a literal, and must not become a range.
            if re.search(r"[^\[^]-\\[dw]|\\[dw]-[^\]]", token):
                return token
            return _ESCAPE.sub(lambda escape: _CLASSES.get(escape[0], escape[0]), token)
        if token.lower() in _CLASSES:
            return f"[{'^' * token[1].isupper()}{_CLASSES[token.lower()]}]"
        return token

    return _TOKEN.sub(spell, pattern)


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
        return token not in ("[]", "[^]") and all(
            escape[1] in "[]\\" for escape in _ESCAPE.findall(token)
        )
    if token[0] == "\\":
        return token[1] in "^$.[]()|{}*+?"
    if token[0] == "{" and token[-1] == "}":
        return all(len(n) < 4 and int(n) <= _MOST_REPEATS for n in re.findall(r"\d+", token))
    return False
