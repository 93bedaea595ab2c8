"""Makes a gate's tool of an upstream's definition and the rules for it."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from callgate.core.arguments import from_schema
from callgate.core.caller import Call, Caller
from callgate.core.errors import DefinitionError, Denied, Invalid
from callgate.core.limits import Limits
from callgate.core.schema import Place, compile_schema
from callgate.core.shaping import Content
from callgate.core.tool import Step, Tool, define
from callgate.gateway import narrowing
from callgate.gateway.faults import Unproven, for_gate
from callgate.gateway.pins import Definition
from callgate.gateway.rpc import Json, log

if TYPE_CHECKING:
    from callgate.gateway.mounts import Mount

_LATE_SECONDS = 300
"""How long past its deadline a write's answer is awaited, since it would end the doubt."""


class Unusable(Exception):
    """The upstream's definition is at fault, and not our settings."""


def build(mount: "Mount", definition: Definition, options: dict[str, Any], limits: Limits) -> Tool:
    name, data = options["name"], definition.data
    kind, harmless = options.pop("kind"), options.pop("errors_change_nothing", False)
    is_write, bind, narrow = kind == "write", options.pop("bind"), options.pop("narrow")
    try:
        if reason := data.get("http", {}).get("unusable") if mount.server.openapi else None:
            raise DefinitionError(reason)
        theirs = narrowing.usable(data.get("inputSchema"))
        upstream = from_schema(theirs, tool=name, limits=limits)
    except (DefinitionError, RecursionError) as error:
        raise Unusable(str(error)) from None
    schema = options.get("schema", theirs)
    places = narrowing.places(data | {"inputSchema": theirs}) if bind or narrow else {}
    bound = {path: source for key, source in bind.items() for path in places.get(key, ())}
    rules = [(path, rule) for key, rule in narrow for path in places.get(key, ())]
    if bind or narrow:
        schema = narrowing.narrowed(schema, rules, bound, name)
    closed = [path for path in (*bound, *(at for at, rule in rules if rule is False)) if path[1:]]
    top = Place.top(theirs)
    is_altered = bool(bound) or "schema" in options
    patience = options.get("timeout", limits.timeout) + _LATE_SECONDS if is_write else None
    vet = _vetting(definition) if mount.server.openapi else None

    def complete(arguments: Json, call: Call) -> Json:
        if closed:
            narrowing.refuse_fields(arguments, closed)
        if is_altered:
            arguments = _with_bound(arguments, bound, top, call)
            try:
                upstream.parse(arguments)
            except Invalid as error:
                if not bound:
                    raise
                log.warning("%s: with its bound arguments, the call is invalid: %s", name, error)
                raise Invalid("With this user's details, the service cannot take it.") from None
        if vet:
            vet(arguments)
        return arguments

    async def ready(arguments: Json, call: Call) -> None:
        complete(arguments, call)
        await mount.run(call.caller, definition, None)

    async def forward(arguments: Json, call: Call) -> Content:
        full, key = complete(arguments, call), call.key if is_write else None
        try:
            return await mount.run(  # type: ignore[no-any-return]
                call.caller, definition, lambda link: link.call(definition, full, key), patience
            )
        except Unproven as fault:
            raise for_gate(fault, is_write=is_write, errors_change_nothing=harmless) from fault

    options["schema"] = schema
    options.setdefault("description", str(data.get("description") or data.get("title") or ""))
    if "output_schema" not in options and (promised := _output_schema(data)):
        options["output_schema"] = promised
    if "invalidates" in options:
        options["invalidates"] = [mount.local_name(each) for each in options["invalidates"]]
    tool = define(forward, kind, options, limits)
    return dataclasses.replace(tool, ready=_step(ready))


def _step(function: Callable[[Json, Call], Awaitable[None]]) -> Step:
    return Step(function, True, {"call": Call}, (), whole="arguments")


def _vetting(definition: Definition) -> Callable[[Json], object]:
    from callgate.gateway.rest import Operation

    return Operation.of(definition).parts


def _output_schema(data: Json) -> Json | None:
    """Without formats, which servers often declare and do not keep to."""
    with suppress(DefinitionError, RecursionError):
        compile_schema(schema := narrowing.usable(data.get("outputSchema"), formats=False), "")
        return schema
    return None


def _with_bound(given: Json, bound: Mapping[narrowing.Path, Any], top: Place, call: Call) -> Json:
    arguments = dict(given)
    for path, source in bound.items():
        if (value := _value(source, call)) is None or value == "":
            raise Denied(f"The user's account has no value for {path[-1]}. Nothing was done.")
        value, name = narrowing.fitted(value, top.at(path).types), path[0]
        arguments[name] = (arguments.get(name) or {}) | {path[1]: value} if path[1:] else value
    return arguments


def _value(source: Any, call: Call) -> Any:
    caller: Caller = call.caller
    if isinstance(source, dict):
        return source["value"]
    if callable(source):
        return source(caller)
    if source.startswith(attribute := "caller.attributes."):
        return caller.attributes.get(source.removeprefix(attribute))
    return {"caller.id": caller.id, "caller.tenant": caller.tenant, "call.key": call.key}[source]
