"""A read that needs no approval: rate, checks, cache, run, shape, bound."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from msgspec.structs import replace

from callgate.core import paging
from callgate.core.deadline import resume, within
from callgate.core.proposal import Proposal, explain, is_fault, must_propagate
from callgate.core.result import Result
from callgate.core.threads import in_thread
from callgate.core.tool import Step


def read(proposal: Proposal) -> Awaitable[Result]:
    """Not a coroutine itself: each layer of those adds a twentieth to the cost of a plain call."""
    tool = proposal.tool
    return _checked(proposal) if tool.rate or tool.checks else fetch(proposal)


async def _checked(proposal: Proposal) -> Result:
    if proposal.tool.rate:
        await proposal.throttle()
    await within(proposal.deadline, proposal.check())
    return await fetch(proposal)


def fetch(proposal: Proposal) -> Awaitable[Result]:
    """The part after the checks."""
    tool = proposal.tool
    if tool.fallback:
        return _or_fallback(proposal, tool.fallback)
    return proposal.session.gate.cache.get(proposal, _attempt) if tool.cache else _attempt(proposal)


async def _or_fallback(proposal: Proposal, fallback: Step) -> Result:
    tool, cache = proposal.tool, proposal.session.gate.cache
    try:
        return await (cache.get(proposal, _attempt) if tool.cache else _attempt(proposal))
    except BaseException as error:
        if must_propagate(error) or not is_fault(error):
            raise
        explain(error, tool.name)  # For the log.
    proposal.deadline = monotonic() + tool.timeout
    return await _attempt(proposal, fallback)


async def _attempt(proposal: Proposal, fallback: Step | None = None) -> Result:
    tool = proposal.tool
    step = fallback or tool.step
    keywords = proposal.keywords(step)
    if circuit := None if fallback else tool.circuit:
        circuit.enter()
    try:
        if step.is_async:
            work = proposal.run_async(step, keywords)
            try:  # `within`, written out to save its layer.
                waiting = work.send(None)
            except StopIteration as finished:
                value = finished.value
            else:
                value = await resume(proposal.deadline, work, waiting)
            result = tool.returns.shape(value)
        else:
            job = _run_blocking, proposal, step, keywords, asyncio.get_running_loop()
            result = await in_thread(*job, lane=tool.lane, deadline=proposal.deadline)
    except Exception as error:
        proposal.reached = True
        if circuit:
            circuit.leave(fault=is_fault(error))
        raise
    if circuit:
        circuit.leave(fault=False)
    if tool.untrusted:
        result = replace(result, untrusted=True)
    if result.images or len(result.text) > proposal.session.gate.limits.result_chars:
        return await paging.bound(result, proposal.session, tool.name)
    return result


def _run_blocking(
    proposal: Proposal, step: Step, keywords: dict[str, Any], loop: asyncio.AbstractEventLoop
) -> Result:
    """Shaped on the thread too, since reading an ORM object's fields can block."""
    return proposal.tool.returns.shape(proposal.run_blocking(step, keywords, loop))
