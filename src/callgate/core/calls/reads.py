"""A read that needs no approval: rate, checks, cache, run, shape.

`read` and `fetch` are not coroutines: each layer of those adds a twentieth to a plain call's cost.
"""

from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from msgspec.structs import replace

from callgate.core.calls import paging
from callgate.core.calls.cache import Question
from callgate.core.calls.explaining import explain, is_fault, must_propagate
from callgate.core.calls.proposal import Proposal, must_be_none
from callgate.core.runtime.apart import apart
from callgate.core.runtime.deadline import Overdue, resume, within
from callgate.core.runtime.threads import in_thread, wait_for_thread
from callgate.core.tools.tool import Step, Tool
from callgate.core.values.caller import Call
from callgate.core.values.canonical import canonical
from callgate.core.values.result import Result


def read(proposal: Proposal) -> Awaitable[Result]:
    tool = proposal.tool
    if not tool.needs_no_loop:
        return _checked(proposal) if tool.rates or tool.checks or tool.shadows else fetch(proposal)
    try:
        loop = get_running_loop()
    except RuntimeError:
        return _without_a_loop(proposal)
    return in_thread(_check_and_run, proposal, loop, lane=tool.lane, deadline=proposal.deadline)


async def _without_a_loop(proposal: Proposal) -> Result:
    """For `call_sync`, whose own thread does the waiting."""
    lane, deadline = proposal.tool.lane, proposal.deadline
    return wait_for_thread(_check_and_run, proposal, None, lane=lane, deadline=deadline)


def _check_and_run(proposal: Proposal, loop: AbstractEventLoop | None) -> Result:
    """All on one thread: a trip to a thread and back costs more than the rest of a call."""
    for check in proposal.tool.checks:
        must_be_none(check, proposal.ask_blocking(check, proposal.keywords(check, loop), loop))
        if monotonic() > proposal.deadline:
            raise Overdue
    proposal.reached, step = True, proposal.tool.step
    return _run_blocking(proposal, step, proposal.keywords(step, loop), loop)


async def _checked(proposal: Proposal) -> Result:
    if proposal.tool.rates:
        await proposal.throttle()
    await within(proposal.deadline, proposal.check())
    if proposal.tool.shadows:
        await proposal.shadow()
    return await fetch(proposal)


def fetch(proposal: Proposal) -> Awaitable[Result]:
    """The part after the checks."""
    tool = proposal.tool
    if tool.fallback:
        return _or_fallback(proposal, tool.fallback)
    return _cached(proposal) if tool.cache else _attempt(proposal)


async def _or_fallback(proposal: Proposal, fallback: Step) -> Result:
    tool = proposal.tool
    try:
        return await (_cached(proposal) if tool.cache else _attempt(proposal))
    except BaseException as error:
        if must_propagate(error) or not is_fault(error):
            raise
        proposal.fault = explain(error, tool.name).text
    proposal.deadline = monotonic() + tool.timeout
    proposal.memory = None  # What the function wrote before it failed is not kept.
    return await _attempt(proposal, fallback)


def _cached(proposal: Proposal) -> Awaitable[Result]:
    tool, session, caller = proposal.tool, proposal.session, proposal.session.caller

    if tool.step.reads:  # It depends on the conversation's memory, or changes that.
        return _attempt(proposal)

    async def run() -> Result:  # Paged first, so that a hit stores no pages again.
        return await paging.bound(await _attempt(proposal), session, tool.name)

    # A tool that takes the Call may answer each conversation differently.
    scope = (session.conversation, session.only) if Call in tool.step.injected.values() else None
    question = Question(tool, caller.tenant, caller.packed, scope, canonical(proposal.values))
    proposal.reached = True
    return session.engine.cache.get(question, proposal.deadline, run)


async def _attempt(proposal: Proposal, fallback: Step | None = None) -> Result:
    tool = proposal.tool
    step = fallback or tool.step
    keywords = proposal.keywords(step)
    circuit = None if fallback else tool.circuit
    if circuit:
        circuit.enter()
    proposal.reached = True
    try:
        if step.is_async:
            if step.reads:
                await proposal.load_memory()
            work = proposal.run_async(step, keywords)
            if step.may_wait:
                work = apart(work)
            try:  # `within`, written out to save its layer.
                waiting = work.send(None)
            except StopIteration as finished:
                value = finished.value
            else:
                value = await resume(proposal.deadline, work, waiting, proposal)
            result = _shaped(tool, value)
        else:
            job = _run_blocking, proposal, step, keywords, get_running_loop()
            result = await in_thread(*job, lane=tool.lane, deadline=proposal.deadline)
    except Exception as error:
        if circuit:
            circuit.leave(fault=is_fault(error))
        raise
    if circuit:
        circuit.leave(fault=False)
    return result


def _run_blocking(
    proposal: Proposal, step: Step, keywords: dict[str, Any], loop: AbstractEventLoop | None
) -> Result:
    """Shaped on the thread too, since reading an ORM object's fields can block."""
    return _shaped(proposal.tool, proposal.run_blocking(step, keywords, loop))


def _shaped(tool: Tool, value: Any) -> Result:
    result = tool.returns.shape(value)
    return replace(result, untrusted=True) if tool.untrusted else result
