"""The arguments that subcommands share, and how APP becomes a gate."""

import os
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from callgate.core.errors import DefinitionError
from callgate.core.gate import Gate

App = Annotated[
    str, typer.Argument(metavar="APP", help="module:attribute, or a gateway's config file.")
]
CallerId = Annotated[str, typer.Option("--caller", help="The id of the signed-in person.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role they hold. Repeatable.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="Their tenant.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def command() -> typer.Typer:
    """A subcommand's `app`. Tracebacks stay plain, since pretty ones can show local secrets."""
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def load_gate(app: str) -> Gate:
    """The gate that APP names. The attribute may also be a function that returns one."""
    gate = _find(app)
    if os.environ.get("CALLGATE_TELEMETRY") == "1":
        import_module("callgate.telemetry").instrument(gate)
    return gate


def _find(app: str) -> Gate:
    if app.lower().endswith((".toml", ".json")):
        gate: Gate = import_module("callgate.gateway").load(app)
        return gate
    module_name, _, attribute = app.partition(":")
    if not attribute or not all(part.isidentifier() for part in module_name.split(".")):
        raise DefinitionError(f"APP is module:attribute or a .toml or .json file, not {app!r}.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise DefinitionError(f"Cannot import {module_name} from {Path.cwd()}: {error}.") from error
    found = reduce(lambda owner, name: getattr(owner, name, None), attribute.split("."), module)  # type: ignore[arg-type,return-value]
    made = found() if callable(found) else found
    if not isinstance(made, Gate):
        raise DefinitionError(f"{app} is not a Gate, or a function that returns one.")
    return made
