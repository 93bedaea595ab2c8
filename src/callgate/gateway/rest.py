"""Calls an OpenAPI operation. An argument fills its own place in the request, and no other."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from callgate.core.errors import Denied, Invalid, NotFound, Refusal
from callgate.core.shaping import Content
from callgate.core.text import label
from callgate.core.threads import in_thread
from callgate.gateway import faults, openapi, results
from callgate.gateway.faults import Reported, TooLarge, Unreachable
from callgate.gateway.http import URL, Http, Response, is_same_origin, media_type
from callgate.gateway.pins import Definition
from callgate.gateway.rpc import Json, decode, encode, log

_REFUSALS = {400: Invalid, 403: Denied, 404: NotFound, 410: NotFound, 422: Invalid}
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_TARGET_CHARS = 60_000


class Operation:
    def __init__(self, http: Json) -> None:
        self.method, self._path = http["method"], http["path"]
        self._parameters, self._body = http["parameters"], http.get("body", {})
        self._rivals = [_matcher(each) for each in http.get("rivals", ())]

    @classmethod
    def of(cls, tool: Definition) -> "Operation":
        if cls not in tool.memo:
            tool.memo[cls] = cls(tool.data["http"])
        return tool.memo[cls]  # type: ignore[no-any-return]

    def parts(self, arguments: Json) -> tuple[str, str, dict[str, str], bytes | None]:
        """The path, query, headers and body. Raises Invalid for what would alter the request."""
        steps: dict[str, str] = {}
        query: list[tuple[str, str]] = []
        headers: dict[str, str] = {}
        for argument, each in self._parameters.items():
            value, name = arguments.get(argument), each["name"]
            if each["in"] == "path":
                steps[name] = _step(argument, "" if value is None else _joined(value, ","))
            elif value is None:
                continue
            elif each["in"] == "query":
                query += self._pairs(argument, each, value)
            elif (text := _joined(value, ",")).isascii() and text.isprintable():
                headers[name.lower()] = text.strip()
            else:
                raise Invalid(f"{argument}: must be one line of ASCII text.")
        path = openapi.PLACEHOLDER.sub(lambda found: quote(steps[found[1]], safe=""), self._path)
        plain, encoded = unquote(path), urlencode(query, quote_via=quote)
        if len(path) + len(encoded) > _TARGET_CHARS:
            raise Invalid(f"The arguments make a URL of over {_TARGET_CHARS} characters.")
        if {".", ".."} & {*plain.split("/")} or any(each(plain) for each in self._rivals):
            raise Invalid(f"{', '.join(steps)}: this value would name another operation.")
        if (body := self._encoded(arguments)) is not None:
            headers["content-type"] = self._body["type"]
        return quote(path, safe="/%:@!$&'()*+,;="), encoded, headers, body

    def _pairs(self, argument: str, parameter: Json, value: Any) -> list[tuple[str, str]]:
        name, style = parameter["name"], parameter["style"]
        if style == "json":
            return [(name, encode(value).decode())]
        if isinstance(value, dict) and style == "deepObject":
            return list(_bracketed(name, value))
        if isinstance(value, dict) and parameter["explode"]:
            others = {each["name"].lower() for each in self._parameters.values()}
            for key in value:
                if key.lower().partition("[")[0] in {*others, "_method"}:
                    raise Invalid(f"{argument}: cannot hold the key {key!r:.80}.")
            return [(key, _text(item)) for key, item in value.items() if item is not None]
        if isinstance(value, list) and parameter["explode"]:
            return [(name, _text(item)) for item in value]
        return [(name, _joined(value, _SEPARATORS.get(style, ",")))]

    def _encoded(self, arguments: Json) -> bytes | None:
        if not (body := self._body):
            return None
        if "fields" in body:
            value: Any = {name: arguments[name] for name in body["fields"] if name in arguments}
            if not value and not body["required"]:
                return None
        elif body["argument"] in arguments:
            value = arguments[body["argument"]]
        else:
            return None
        if body["type"] == openapi.FORM and isinstance(value, dict):
            return urlencode([p for key in value for p in _bracketed(key, value[key])]).encode()
        return _text(value).encode() if body["type"] == openapi.TEXT else encode(value)


def _matcher(template: str) -> Any:
    fixed = openapi.PLACEHOLDER.split(template)[::2]
    return re.compile("[^/]+".join(map(re.escape, fixed)), re.IGNORECASE).fullmatch


def _step(argument: str, text: str) -> str:
    """Escaping is not enough: many servers decode %2F before they route, and proxies again."""
    decoded = unquote(unquote(text))
    if not decoded.partition(";")[0].strip(". ") or "/" in decoded or "\\" in decoded:
        raise Invalid(f"{argument}: must be one part of a path: no slash, and not empty or dots.")
    if re.search(r"[\x00-\x1f\x7f]", decoded):
        raise Invalid(f"{argument}: cannot hold control characters.")
    return text


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # The schema takes 5.0 for an integer, and a server would not.
    return value if isinstance(value, str) else encode(value).decode()


def _joined(value: Any, separator: str) -> str:
    if isinstance(value, dict):
        value = [each for pair in value.items() for each in pair]
    return separator.join(map(_text, value)) if isinstance(value, list) else _text(value)


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index}]" if isinstance(item, dict) else name, item)
    elif value is not None:
        yield name, _text(value)


class RestLink:
    is_open = True

    def __init__(self, http: Http, headers: Mapping[str, str], source: str, folder: Path) -> None:
        self._http, self._headers, self._source, self._folder = http, headers, source, folder
        self._root = http.url.raw_path.partition(b"?")[0].rstrip(b"/").decode()
        self._read: tuple[str, list[Json]] | None = None

    async def definitions(self) -> list[Json]:
        try:
            if self._source.startswith(("http://", "https://")):
                text = await self._fetch(URL(self._source))
            else:
                file = self._folder / Path(self._source).expanduser()
                text = await in_thread(file.read_text, "utf-8-sig")
            if self._read is None or self._read[0] != text:
                document = await in_thread(openapi.parse, text)
                self._read = text, await in_thread(openapi.definitions, document, self._headers)
        except ValueError as error:
            source = self._source.partition("?")[0]
            raise Unreachable(f"{source} is not an OpenAPI 3 document: {error}") from None
        return self._read[1]

    async def _fetch(self, url: URL) -> str:
        headers = self._headers if is_same_origin(url, self._http.url) else {}
        async with self._http.send("GET", url, headers) as response:
            if response.status_code != 200:
                raise Unreachable(f"its OpenAPI document gave HTTP {response.status_code}")
            return (await self._http.read(response)).decode("utf-8-sig")

    async def call(self, tool: Definition, arguments: Json, key: str | None) -> Content:
        operation, root = Operation.of(tool), self._http.url
        path, query, headers, body = operation.parts(arguments)
        query = "&".join(filter(None, (root.query.decode(), query)))
        url = root.copy_with(raw_path=f"{self._root}{path}{query and '?'}{query}".encode())
        headers = {"accept": "application/json, */*;q=0.5", **headers, **self._headers}
        if key:
            headers["idempotency-key"] = key
        async with self._http.send(operation.method, url, headers, body) as response:
            status = response.status_code
            if refusal := faults.turned_away(status):
                raise refusal
            if faults.is_unread(status) or status < 300 or status == 303:
                try:
                    return _outcome(response, await self._http.read(response))
                except TooLarge:
                    if not key or status > 303:
                        raise
                    return Content(f"Done (HTTP {status}), but the answer is too large to show.")
            # The body of a server's error is often a trace, so it is only logged.
            log.warning(
                "%s: HTTP %d: %s", tool.name, status, label(await self._http.read(response))
            )
            raise Reported(f"HTTP {status}.", passing=status in (408, 502, 503, 504))

    async def close(self) -> None:
        """The connections belong to all the links."""


def _outcome(response: Response, body: bytes) -> Content:
    status, kind = response.status_code, media_type(response)
    is_text = not kind or kind.startswith("text/") or kind.endswith(("json", "xml", "yaml"))
    if not body:
        content = Content(f"HTTP {status}, with no content.")
    elif is_text:
        content = Content(body.decode(response.encoding or "utf-8", errors="replace"))
    else:
        content = results.binary(body, kind)
    if status in (307, 308):
        raise Refusal(f"The service redirected the request (HTTP {status}). Nothing was done.")
    if status >= 400:
        raise _REFUSALS.get(status, Refusal)(f"HTTP {status}: {content.text}")
    if kind.endswith("json"):
        with suppress(ValueError):
            data = decode(body)
            return Content(content.text, data)
    return content
