"""A read that needs no approval: rate, checks, cache, run, shape, bound."""

import asyncio
from time import monotonic

import msgspec

from callgate.core import paging
from callgate.core.deadline import within
from callgate.core.proposal import Proposal, explain, is_fault, must_propagate
from callgate.core.result import Result
from callgate.core.threads import in_thread
from callgate.core.tool import Step


async def read(proposal: Proposal) -> Result:
    tool = proposal.tool
    if tool.rate:
        await proposal.throttle()
    if tool.checks:
        await within(proposal.deadline, proposal.check())
    return await fetch(proposal)


async def fetch(proposal: Proposal) -> Result:
    """The part after the checks."""
    tool = proposal.tool
    try:
        if tool.cache:
            return await proposal.session.gate.cache.get(proposal, _attempt)
        return await _attempt(proposal)
    except BaseException as error:
        if must_propagate(error):
            raise
        result = explain(error, tool.name, untrusted=tool.untrusted)
        if not (tool.fallback and is_fault(error)):
            return result
    proposal.deadline = monotonic() + tool.timeout
    return await within(proposal.deadline, _run(proposal, tool.fallback))


async def _attempt(proposal: Proposal) -> Result:
    if circuit := proposal.tool.circuit:
        circuit.enter()
    try:
        result = await within(proposal.deadline, _run(proposal, proposal.tool.step))
    except Exception as error:
        if circuit:
            circuit.leave(fault=is_fault(error))
        raise
    if circuit:
        circuit.leave(fault=False)
    return result


async def _run(proposal: Proposal, step: Step) -> Result:
    tool = proposal.tool
    keywords = proposal.keywords(step)
    if step.is_async:
        result = tool.returns.shape(await proposal.run_async(step, keywords))
    else:
        loop = asyncio.get_running_loop()
        result = await in_thread(
            lambda: tool.returns.shape(proposal.run_blocking(step, keywords, loop)), lane=tool.lane
        )
    if tool.untrusted:
        result = msgspec.structs.replace(result, untrusted=True)
    if result.images or len(result.text) > proposal.session.gate.limits.result_chars:
        return await paging.bound(result, proposal.session, tool.name)
    return result
