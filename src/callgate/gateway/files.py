"""Reads a config file into plain data: its syntax, its variables and the functions it names."""

import importlib.util
import json
import os
import re
import sys
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from callgate.core.errors import DefinitionError
from callgate.core.keys import digest
from callgate.gateway.rpc import Json

_MOST_BYTES = 8 * 2**20
_VARIABLE = re.compile(r"\$(\$?)\{(?:env:)?([^{}]*?)(?::-([^{}]*))?\}")
_FUNCTIONS = ("check", "summary", "fallback", "happened", "credentials", "lookup")
# A desktop client's own choices. Its approvals were given for its own prompts, so none carry over.
_CLIENTS_OWN = ("autoApprove", "alwaysAllow", "trust", "description", "$comment", "_comment")
_CLIENTS_WORDS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "transport": "type",
    "transportType": "type",
    "disabledTools": "exclude",
    "excludeTools": "exclude",
    "includeTools": "only",
}


def read(path: Path, known: list[str]) -> Json:
    """The file's tables. Raises DefinitionError."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise DefinitionError(f"it is over {_MOST_BYTES} bytes.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DefinitionError(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DefinitionError("it is not UTF-8 text. Save it as UTF-8.") from None
    is_json = path.suffix.lower() == ".json"
    try:
        data = json.loads(text, object_pairs_hook=_once) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DefinitionError(f"it is not {'JSON' if is_json else 'TOML'}: {error}.") from None
    if not isinstance(data, dict):
        raise DefinitionError('it must be an object with "mcpServers".')
    return _from_desktop(data, known) if is_json else data


def _once(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key:.80}" appears twice')
        found[key] = value
    return found


def _from_desktop(data: Json, known: list[str]) -> Json:
    """The same file holds the client's own preferences. Only near misses of our keys are kept."""
    if "mcpServers" in data and "servers" not in data:
        data["servers"] = data.pop("mcpServers")
    if isinstance(servers := data.get("servers"), dict):
        data = {
            k: v for k, v in data.items() if get_close_matches(k, [*known, "mcpServers"], 1, 0.8)
        }
        data["servers"] = {name: _in_our_words(each) for name, each in servers.items()}
    return data


def _in_our_words(server: Any) -> Any:
    if not isinstance(server, dict):
        return server
    ours = {
        _CLIENTS_WORDS.get(key, key): value
        for key, value in server.items()
        if key not in _CLIENTS_OWN and value is not None
    }
    if str(ours.get("type")).lower().startswith("streamable"):
        ours["type"] = "http"
    return ours


def expanded(value: Any, where: str = "") -> Any:
    """With each ${NAME} filled in from the environment. Schemas and examples are left alone."""
    if isinstance(value, dict):
        return {
            key: item if _is_literal(where, key) else expanded(item, f"{where}{where and '.'}{key}")
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [expanded(item, where) for item in value]

    def fill(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if (text := (name.isidentifier() and os.environ.get(name)) or default) is None:
            raise DefinitionError(f"{where}: the environment variable {name:.80} is not set.")
        return text

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


def _is_literal(where: str, key: str) -> bool:
    return where.count(".") > 0 and key in ("narrow", "schema", "output_schema", "examples")


def with_functions(table: Any, folder: Path, where: str) -> Any:
    """One table, with each "module:name" imported."""
    if not isinstance(table, dict):
        return table
    found, dot = dict(table), where and "."
    for key in table.keys() & _FUNCTIONS:
        value, at = table[key], f"{where}{dot}{key}"
        is_list = isinstance(value, list)
        found[key] = (
            [function(each, folder, at) for each in value]
            if is_list
            else function(value, folder, at)
        )
    if isinstance(rule := table.get("approval"), dict) and [*rule] == ["function"]:
        found["approval"] = function(rule["function"], folder, f"{where}.approval")
    for key in table.keys() & {"servers", "tools"}:
        if isinstance(table[key], dict):
            found[key] = {
                name: with_functions(each, folder, f"{where}{dot}{key}.{name}")
                for name, each in table[key].items()
            }
    return found


def function(reference: Any, folder: Path, where: str) -> Any:
    """From a Python file beside the config, else from an installed module."""
    module, _, name = str(reference).partition(":")
    if not all(each.isidentifier() for each in (*module.split("."), name)):
        raise DefinitionError(f'{where}: must name a function, as in "rules:own_files".')
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        file = folder.joinpath(*module.split(".")).with_suffix(".py")
        return getattr(
            _from_file(file) if file.is_file() else importlib.import_module(module), name
        )
    except (ImportError, AttributeError, SyntaxError) as error:
        raise DefinitionError(f"{where}: cannot load {reference}: {error}.") from error


def _from_file(file: Path) -> Any:
    """Named after its path, or two configs that each have a rules.py would get the same one."""
    name = f"{file.stem}_{digest(str(file))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
