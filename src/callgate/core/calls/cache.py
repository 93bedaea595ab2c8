"""Results of reads, kept for a while in this process and bounded in bytes.

An entry holds the count of writes that had touched its tool when its run began. Any later write
changes that count, so entries and runs in flight go out of date together.
"""

import asyncio
import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine, Hashable, Iterable
from sys import getsizeof
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from callgate.core.calls.explaining import must_propagate
from callgate.core.runtime.deadline import within
from callgate.core.tickets.events import EVERY_TOOL
from callgate.core.tools.tool import Tool
from callgate.core.values.caller import Caller
from callgate.core.values.errors import StoreError
from callgate.core.values.result import Result
from callgate.store import Store, policy

T = TypeVar("T")
_FRESH_SECONDS = 0.08
"""How long other processes' counts are believed. It leaves 20 ms of the promised 100 to read."""
_ENTRY_BYTES = 500


class _Counts(msgspec.Struct, weakref=True):
    """One tenant's writes: as the store last gave them, and as this process has seen them."""

    shared: dict[str, int] = {}
    local: Counter[str] = msgspec.field(default_factory=Counter)
    read_at: float = -math.inf

    def of(self, tool: str) -> int:
        shared, local, every = self.shared, self.local, EVERY_TOOL
        return shared.get(every, 0) + shared.get(tool, 0) + local.get(every, 0) + local.get(tool, 0)


class Question(msgspec.Struct, frozen=True):
    """All that a read's result may depend on."""

    tool: Tool
    tenant: str | None
    packed_caller: str
    scope: Hashable
    arguments: bytes


class _Entry(msgspec.Struct):
    result: Result
    counts: _Counts
    count: int
    expires: float
    size: int


class Cache:
    def __init__(self, store: Store, most_bytes: int) -> None:
        self._store = store
        self._room = self._most = most_bytes
        self._entries: OrderedDict[Question, _Entry] = OrderedDict()
        self._counts: WeakValueDictionary[str | None, _Counts] = WeakValueDictionary()
        """Held by a tenant's entries and runs, so tenants that come and go take no room."""
        self._flights: dict[Hashable, asyncio.Task[Any]] = {}
        self._guard = threading.Lock()

    def outdate(self, tenant: str | None, tools: Iterable[str]) -> None:
        if counts := self._counts.get(tenant):
            with self._guard:
                counts.local.update(tools)
                counts.read_at = -math.inf

    def forget(self, person: Caller) -> None:
        with self._guard:
            for key in list(self._entries):
                if key.tenant == person.tenant and Caller.unpack(key.packed_caller).id == person.id:
                    self._room += self._entries.pop(key).size

    async def get(
        self, question: Question, deadline: float, run: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Result:
        tool, tenant = question.tool, question.tenant
        if (counts := self._counts.get(tenant)) is None:
            with self._guard:
                counts = self._counts.setdefault(tenant, _Counts())
        if counts.read_at < (oldest := monotonic() - _FRESH_SECONDS):
            try:
                await within(deadline, self._refresh(tenant, counts, oldest))
            except StoreError:
                return await run()  # Without the store, no entry can be trusted.
        count = counts.of(tool.name)
        with self._guard:
            entry = self._entries.get(question)
            if entry and entry.count == count and entry.expires > monotonic():
                self._entries.move_to_end(question)
                return entry.result

        async def fill() -> Result:
            expires = monotonic() + tool.cache
            result = await run()
            if counts.of(tool.name) == count:
                size = len(question.packed_caller) + len(question.arguments) + _size(result)
                self._keep(
                    question, _Entry(replace(result, cached=True), counts, count, expires, size)
                )
            return result

        return await self._share((question, count), fill)

    async def _refresh(self, tenant: str | None, counts: _Counts, oldest: float) -> None:
        """A read that is already in flight may have begun too long ago. The next cannot have."""
        began = -math.inf
        while began < oldest:
            flight = tenant, counts.local.total()
            began = await self._share(flight, lambda: self._read(tenant, counts))

    async def _read(self, tenant: str | None, counts: _Counts) -> float:
        began = monotonic()
        shared = await self._store.read(policy.changes, tenant)
        with self._guard:
            if began > counts.read_at:
                if any(shared.get(tool, 0) < count for tool, count in counts.shared.items()):
                    # The store was restored, or reads crossed. No earlier count may come again.
                    counts.local[EVERY_TOOL] += sum(counts.shared.values()) + 1
                counts.shared, counts.read_at = shared, began
        return began

    async def _share(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """One run for all who ask together, in a task that none of them can cancel for the rest."""
        key = key, asyncio.get_running_loop()
        task = self._flights.get(key)
        if task is None or task.done():
            task = self._flights[key] = asyncio.create_task(_contained(start()))
            task.add_done_callback(lambda done: self._land(key, done))
        value, error = await asyncio.shield(task)
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def _land(self, key: Hashable, task: "asyncio.Task[Any]") -> None:
        if self._flights.get(key) is task:
            del self._flights[key]

    def _keep(self, key: Question, entry: _Entry) -> None:
        if entry.size > self._most:
            return
        with self._guard:
            if old := self._entries.pop(key, None):
                self._room += old.size
            self._entries[key] = entry
            self._room -= entry.size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1].size


def _size(result: Result) -> int:
    whole = 0 if result.whole is result.text else getsizeof(result.whole)
    images = sum(len(each.data) for each in result.images)
    return _ENTRY_BYTES + getsizeof(result.text) + whole + images


async def _contained(work: Coroutine[Any, Any, T]) -> tuple[T | None, BaseException | None]:
    """A tool's SystemExit would end the loop if it left a task."""
    try:
        return await work, None
    except BaseException as error:
        if must_propagate(error):
            raise
        return None, error
