"""Hands requests to the SDK, and keeps the number of its 2025 sessions bounded.

Many clients never end a session. Refusing new ones would lock their caller out, so the one unused
for longest is ended instead. Its client, if there still is one, gets 404 and opens another.
"""

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

_MOST = 10_000
_MOST_PER_CALLER = 1000
_HEADER = b"mcp-session-id"


class Sessions:
    def __init__(self, sdk: StreamableHTTPSessionManager) -> None:
        self._sdk = sdk
        self._owners: dict[str, str] = {}
        """By session id, with the most recently used last."""

    async def serve(
        self, owner: str, id: str | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async def note(event: Message) -> None:
            if event.get("status") == 200:
                if id and self._owners.get(id) == owner:
                    del self._owners[id]
                    if scope["method"] != "DELETE":
                        self._owners[id] = owner
                elif not id and (opened := dict(event["headers"]).get(_HEADER)):
                    self._owners[opened.decode()] = owner
                    await self._make_room(owner)
            await send(event)

        await self._ask(owner, scope, receive, note)

    async def _ask(self, owner: str, scope: Scope, receive: Receive, send: Send) -> None:
        # The SDK ties a session to the user that it finds in the scope.
        user = AuthenticatedUser(AccessToken(token="", client_id=owner, scopes=[]))
        await self._sdk.handle_request({**scope, "user": user}, receive, send)

    async def _make_room(self, owner: str) -> None:
        own = [id for id, each in self._owners.items() if each == owner]
        if len(own) > _MOST_PER_CALLER or len(self._owners) > _MOST:
            id = own[0] if len(own) > _MOST_PER_CALLER else next(iter(self._owners))
            scope = {"type": "http", "method": "DELETE", "headers": [(_HEADER, id.encode())]}
            await self._ask(self._owners.pop(id), scope, _no_body, _ignore)


async def _no_body() -> Message:
    return {"type": "http.request"}


async def _ignore(event: Message) -> None:
    pass
