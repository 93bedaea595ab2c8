import asyncio
import subprocess
from contextlib import asynccontextmanager, nullcontext

import uvicorn


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@asynccontextmanager
async def running(app, port=0):
    """Serves an ASGI app on loopback, and gives its URL."""
    config = uvicorn.Config(app, port=port, log_level="critical", timeout_graceful_shutdown=0.2)
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started or serving.done())
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await serving
