"""Reads what a function takes and returns, through methods, partials and wrappers."""

import functools
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from callgate.core.values.caller import Call, Caller
from callgate.core.values.errors import DefinitionError

T = TypeVar("T")
EMPTY: Any = inspect.Signature.empty
_INJECTED = {"Caller": Caller, "Call": Call}


class Unresolved(msgspec.Struct, frozen=True):
    """An annotation that cannot be evaluated. It is a fault only where the type is needed."""

    reason: str


class Parameter(msgspec.Struct, frozen=True):
    name: str
    annotation: Any
    default: Any
    description: str | None


class Signature(msgspec.Struct, frozen=True):
    by_name: Callable[..., Any]
    """The function, or a wrapper that takes its positional-only parameters by name too."""
    description: str
    is_async: bool
    is_generator: bool
    """The body runs only when the returned value is read."""
    injected: dict[str, type]
    parameters: tuple[Parameter, ...]
    """Those that are not injected."""
    variadic: tuple[str, ...]
    """`*args` and `**kwargs`, with their stars."""
    returns: Any

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters)

    @property
    def defaults(self) -> frozenset[str]:
        return frozenset(each.name for each in self.parameters if each.default is not EMPTY)

    @property
    def takes_any(self) -> bool:
        return any(name.startswith("**") for name in self.variadic)


def for_each_annotation(derive: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remembers what `derive` gives, for the annotations that can be hashed."""
    remembered = functools.lru_cache(4096)(lambda annotation, spelling: derive(annotation))

    def recall(annotation: Any) -> T:
        try:
            hash(annotation)
        except TypeError:
            return derive(annotation)
        # Literal[1] equals Literal[True] inside a list, and unions are equal in any order.
        return remembered(annotation, repr(annotation))

    return recall


def read_function(function: Callable[..., Any], *, label: str) -> Signature:
    """`label` starts the message of any DefinitionError."""
    try:
        declared = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{label}: its parameters cannot be read: {error}.") from error
    layers = list(_layers(function))
    # What a partial has bound is the host's choice, which the model must not override.
    bound = {
        name for each in layers if isinstance(each, functools.partial) for name in each.keywords
    }
    description, notes = _read_docstring(layers)
    injected, parameters, variadic = {}, [], []
    for name, each in declared.parameters.items():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            variadic.append(("*" if each.kind is each.VAR_POSITIONAL else "**") + name)
        elif name not in bound:
            annotation = _resolve(each.annotation, layers[-1])
            kind = _injected(annotation)
            if kind:
                injected[name] = kind
            else:
                parameters.append(Parameter(name, annotation, each.default, notes.get(name)))
    returns = _resolve(declared.return_annotation, layers[-1])
    is_async = any(map(inspect.iscoroutinefunction, layers))
    if not is_async and get_origin(returns) in (Awaitable, Coroutine):
        is_async, returns = True, (get_args(returns) or [EMPTY])[-1]
    return Signature(
        by_name=_by_name(function, declared),
        description=description,
        is_async=is_async,
        is_generator=inspect.isgeneratorfunction(layers[-1])
        or inspect.isasyncgenfunction(layers[-1]),
        injected=injected,
        parameters=tuple(parameters),
        variadic=tuple(variadic),
        returns=returns,
    )


def _by_name(function: Callable[..., Any], declared: inspect.Signature) -> Callable[..., Any]:
    first = [each for each in declared.parameters.values() if each.kind is each.POSITIONAL_ONLY]
    if not first:
        return function

    @functools.wraps(function)
    def by_name(**keywords: Any) -> Any:
        return function(*[keywords.pop(each.name, each.default) for each in first], **keywords)

    return by_name


def _layers(function: Any) -> Iterator[Any]:
    """The callable and all that it wraps, ending with the function that was written."""
    while True:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif not inspect.isroutine(function) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return


def _read_docstring(layers: list[Any]) -> tuple[str, dict[str, str]]:
    """The prose, and each parameter's note. Google, NumPy, Sphinx and Epydoc styles are read."""
    text = next((each.__doc__ for each in layers if _documented(each)), "")
    text = inspect.cleandoc(text).strip()
    if ":" not in text and "---" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except (docstring_parser.ParseError, IndexError):
        return text, {}
    notes = {each.arg_name: each.description for each in parsed.params if each.description}
    if not notes:
        return text, {}
    parts = [(parsed.description or "").strip()]
    for section in parsed.meta:
        if section.description and not isinstance(section, docstring_parser.DocstringParam):
            parts.append(f"{section.args[0].capitalize()}: {section.description}")
    return "\n\n".join(filter(None, parts)), notes


def _documented(layer: Any) -> bool:
    return isinstance(layer.__doc__, str) and layer.__doc__ != functools.partial.__doc__


def _resolve(annotation: Any, function: Any) -> Any:
    if annotation is None:
        return types.NoneType
    if type(annotation) is type:
        return annotation
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    names = getattr(function, "__globals__", {})
    try:
        try:
            return typing.get_type_hints(holder, names, {}, include_extras=True)["it"]
        except NameError:
            nearby = {**_INJECTED, **names, **_enclosing_names(function)}
            return typing.get_type_hints(holder, names, nearby, include_extras=True)["it"]
    except Exception as error:
        return Unresolved(str(error))


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The names of the class or still-running function in which `function` was defined."""
    path = getattr(function, "__qualname__", "")
    module = getattr(function, "__globals__", {})
    names = dict(getattr(module.get(path.partition(".")[0]), "__dict__", {}))
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals is module and path.startswith(frame.f_code.co_qualname + "."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def _injected(annotation: Any) -> type | None:
    if annotation is Caller or annotation is Call:
        return typing.cast(type, annotation)
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _injected(members[0])
    if origin in (Union, types.UnionType) and len(members) == 2 and types.NoneType in members:
        return _injected(members[0]) or _injected(members[1])
    return None
