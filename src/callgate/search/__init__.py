"""Picks the few tools that fit a request.

Importing this loads no numeric library: each name below is fetched when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callgate.search.model import local
    from callgate.search.ranking import prepare, rank, search

__all__ = ["local", "prepare", "rank", "search"]

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{'model' if name == 'local' else 'ranking'}")
        globals()[name] = getattr(module, name)
        return globals()[name]
