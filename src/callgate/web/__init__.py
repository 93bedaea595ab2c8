"""The gate over HTTP. Names load at first use, since tokens and settings need no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callgate.web.app import create_app
    from callgate.web.jwts import Jwt
    from callgate.web.settings import configure
    from callgate.web.tokens import Grant, Tokens

__all__ = ["Grant", "Jwt", "Tokens", "configure", "create_app"]

_MODULES = {
    "Grant": "tokens",
    "Jwt": "jwts",
    "Tokens": "tokens",
    "configure": "settings",
    "create_app": "app",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'callgate.web' has no attribute {name!r}")
        return getattr(import_module(f"callgate.web.{_MODULES[name]}"), name)
