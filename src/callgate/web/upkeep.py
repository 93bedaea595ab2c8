"""What a serving process does on its own: it takes up the tickets that a dead one left."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callgate.core.gate import Gate

log = logging.getLogger("callgate")


@asynccontextmanager
async def recovering(gate: Gate, seconds: float) -> AsyncIterator[None]:
    """Recovers now and then every `seconds`, in the background. With 0, never."""

    async def repeat() -> None:
        while seconds:
            try:
                await gate.recover()
            except Exception as error:
                log.warning("Tickets could not be recovered. Trying again later: %r", error)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
