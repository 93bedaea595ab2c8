"""Blocking twins of async functions.

All of them share one background event loop, so connection pools outlive a call and a write that
is overdue can still finish.
"""

import asyncio
import atexit
import functools
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, ParamSpec, TypeVar

from callgate.core.runtime.threads import after_fork, wait_for_lock

P = ParamSpec("P")
T = TypeVar("T")
_EXIT_SECONDS = 2


class _Background:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._guard:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self._loop.run_forever, name="callgate-loop", daemon=True
                )
                self.thread.start()
            return self._loop

    def stop(self) -> None:
        """Ends the loop's tasks as `asyncio.run` would, so that lifespans close."""
        if self._loop is not None:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_cancel_others(), self._loop).result(_EXIT_SECONDS)


async def _cancel_others() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others)


_background = _Background()
after_fork(lambda: _Background.__init__(_background))
atexit.register(_background.stop)
background_loop = _background.loop


def run_sync(work: Coroutine[Any, Any, T], context: Context | None = None) -> T:
    """Runs `work` on the background loop, with this thread's context variables, and waits."""
    loop = _background.loop()
    if threading.current_thread() is _background.thread:
        work.close()
        raise RuntimeError("An async tool cannot use a `_sync` method. Await the async one.")
    finished = threading.Lock()  # Half the cost of `run_coroutine_threadsafe`.
    finished.acquire()
    task: asyncio.Task[T]

    def start() -> None:
        nonlocal task
        task = loop.create_task(work, context=context)
        task.add_done_callback(lambda _: finished.release())

    loop.call_soon_threadsafe(start)
    try:
        wait_for_lock(finished)
    except BaseException:  # Ctrl-C.
        loop.call_soon_threadsafe(lambda: task.cancel())
        raise
    return task.result()


def run_here_first(work: Coroutine[Any, Any, T]) -> T:
    """Like `run_sync`, but `work` stays on this thread until it awaits `onto_a_loop()`.

    Work that never does is spared two changes of thread, which are most of a small call's cost.
    """
    if has_loop():
        return run_sync(work)
    context = copy_context()
    try:
        context.run(work.send, None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    return run_sync(work, context)


async def onto_a_loop() -> None:
    """Goes before whatever needs an event loop, in code that `run_here_first` may run."""
    if not has_loop():
        await asyncio.sleep(0)


def has_loop() -> bool:
    return asyncio._get_running_loop() is not None


def twin(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    return blocking
