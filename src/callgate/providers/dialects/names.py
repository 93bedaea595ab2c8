"""Names that every API accepts. Each depends on the original alone, so it never changes."""

import re
import unicodedata
from functools import lru_cache
from hashlib import sha256

_TOOL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def wire_name(name: str) -> str:
    """A tool's name on the wire: its own if that is legal everywhere."""
    return name if _TOOL.fullmatch(name) else _respell(name)


def wire_argument(name: str) -> str:
    """A top-level argument's name for Anthropic, which restricts those too."""
    return name if _ARGUMENT.fullmatch(name) else _respell(name)


@lru_cache(maxsize=2**14)
def _respell(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", plain)
    if not stem[:1].isalpha():
        stem = "_" + stem.lstrip("_")
    if len(stem) > 57:  # The end tells tools apart when a long server prefix is shared.
        stem = f"{stem[:24]}_{stem[-32:]}"
    return f"{stem}_{sha256(name.encode(errors='surrogatepass')).hexdigest()[:6]}"
