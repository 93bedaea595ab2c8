"""What an exception becomes: a result for the model, and an entry in the log."""

import asyncio
import logging
from functools import lru_cache
from time import monotonic

from callgate.core.runtime.loops import Overdue
from callgate.core.values.errors import Failed, InDoubt, Refusal, Retryable, StoreError, WrongStore
from callgate.core.values.keys import fresh
from callgate.core.values.result import Result, Status
from callgate.core.values.text import encodable

_NEEDS_MENDING = (
    "The app cannot use its store until whoever runs it has fixed that, and its log says how. "
    "Tell the user so. Do not call again."
)
_QUIET_SECONDS = 10
log = logging.getLogger("callgate")


def is_fault(error: BaseException) -> bool:
    """Whether the tool broke, as against answering "no"."""
    return isinstance(error, Retryable) or not isinstance(error, Refusal | Failed)


def must_propagate(error: BaseException) -> bool:
    """Whether our own caller is being stopped. A tool that raises SystemExit has merely crashed."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    if isinstance(error, GeneratorExit):  # Closing a coroutine raises it afresh in each frame.
        return error.__traceback__ is None or error.__traceback__.tb_next is None
    return isinstance(error, KeyboardInterrupt)


def report(error: BaseException, tool: str) -> str:
    """Logs a crash in full, and gives the reference that is all the model learns of it."""
    reference = fresh()[-10:]
    log.error("%s failed (reference %s)", tool, reference, exc_info=error)
    return reference


def explain(error: BaseException, tool: str, *, untrusted: bool = False) -> Result:
    """The result for a call that an exception stopped before it changed anything."""
    if isinstance(error, Refusal):
        text = encodable(str(error)) or f"The call was refused: {error.status}."
        return Result(error.status, text, untrusted=untrusted)
    if isinstance(error, InDoubt | Failed):  # From a read, which cannot have changed anything.
        return Result(Status.FAILED, encodable(str(error)), untrusted=untrusted)
    if isinstance(error, Overdue):
        return Result(Status.TIMEOUT, f"{tool} did not finish in time. Nothing was changed.")
    if isinstance(error, StoreError):
        _log_refusal(tool, str(error), monotonic() // _QUIET_SECONDS)
        advice = _NEEDS_MENDING if isinstance(error, WrongStore) else "Try again later."
        text = f"{tool} cannot run now. Nothing was done by this call. {advice}"
        return Result(Status.UNAVAILABLE, text)
    return Result(Status.FAILED, f"{tool} failed (reference {report(error, tool)}).")


@lru_cache(maxsize=1000)
def _log_refusal(tool: str, cause: str, period: float) -> None:
    """Once in a period, or an outage would flood the log. The audit has every call."""
    log.warning("%s was refused: %s", tool, cause)
