"""Standing approvals: offering one with a ticket, granting it, and finding one for a later call.

One stands in for the caller's own confirmation, and for nothing else.
"""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from callgate.core.calls.engine import Engine
from callgate.core.calls.proposal import Proposal
from callgate.core.provenance import strictly
from callgate.core.tickets import folders, rights
from callgate.core.tickets.events import Request
from callgate.core.tickets.facts import standing_mark
from callgate.core.tickets.ticket import CALLER, State, Ticket
from callgate.core.tools import targets
from callgate.core.tools.targets import Targets
from callgate.core.tools.tool import Tool
from callgate.core.values.budget import DAY, HOUR
from callgate.core.values.caller import Caller
from callgate.core.values.errors import Denied, Invalid, NotFound
from callgate.core.values.keys import digest, fresh, owned
from callgate.core.values.text import label
from callgate.store import Tx, audit, policy, standing
from callgate.store.standing import Standing

_SHOWN_VALUES = 5


@dataclass(frozen=True, slots=True)
class Offer:
    """What a ticket's caller can say, as they confirm it, that they need not be asked again."""

    tool: str
    targets: str | None
    """In words. None if all the arguments must be the same."""
    in_conversation: bool
    folders: tuple[str, ...] = ()
    """Those to which it can be widened, narrowest first."""
    tools: tuple[str, ...] = ()
    """Those that a folder would cover."""

    def text(self, seconds: float = HOUR, folder: str | None = None) -> str:
        if folder is not None:
            what = f"{', '.join(self.tools)} on anything in {label(folder, 500)}"
            what += ", but for names that begin with a dot"
        elif self.targets is None:
            what = f"{self.tool} with exactly these arguments"
        else:
            what = f"{self.tool} with {self.targets}, whatever its other arguments"
        where = " in this conversation" if self.in_conversation else ""
        return f"For {_span(seconds)}{where}, do not ask again about {what}."


def offer_for(engine: Engine, ticket: Ticket) -> Offer | None:
    tool = engine.registry.own.get(ticket.tool)
    if tool is None or ticket.state is not State.PENDING or CALLER not in ticket.needs:
        return None
    found = _targets(tool, ticket)
    words = " and ".join(f"{name} {_listed(found, name)}" for name in found) or None
    paths = _paths(found)
    if not paths:
        return Offer(tool.name, words, ticket.conversation is not None)
    others = [
        each.name
        for each in engine.registry.own.values()
        if tool.server and each.server == tool.server and each.targets and each is not tool
    ]
    around = folders.around(paths, " ".join([tool.name, *found]))
    return Offer(
        tool.name, words, ticket.conversation is not None, tuple(around), (tool.name, *others)
    )


def draft(
    engine: Engine, ticket: Ticket, by: Caller, seconds: float, folder: str | None
) -> Standing | None:
    """What would be granted. None if the ticket no longer waits. Raises if it cannot be."""
    if type(seconds) not in (int, float) or not 0 < seconds <= DAY:
        raise Invalid(f"A standing approval lasts from a second to a day, not {seconds!r} seconds.")
    if ticket.state is not State.PENDING:
        return None
    offer = offer_for(engine, ticket)
    if offer is None or not rights.is_own(ticket, by):
        raise Denied("A standing approval is only for a call that you made, and must confirm.")
    found = _targets(engine.registry.own[ticket.tool], ticket)
    paths = _paths(found)
    if folder is not None and not (paths and all(folders.holds(folder, x) for x in paths)):
        raise Invalid(f"{label(folder)} is not a folder that holds this call's targets.")
    return Standing(
        id=fresh("s_"),
        caller=by.id,
        tenant=by.tenant,
        conversation=ticket.conversation,
        ticket=ticket.id,
        text=offer.text(seconds, folder),
        tools=(ticket.tool,) if folder is None else offer.tools,
        folder=folder,
        created=0,
        expires=seconds,
        rights=digest(ticket.caller.packed),
        same=_sameness(found, ticket),
        secrets_digest=None if found else ticket.secrets_digest,
    )


def grant(tx: Tx, ticket: Ticket, by: Caller, drafted: Standing) -> None:
    new = replace(drafted, created=tx.now, expires=tx.now + drafted.expires)
    standing.add(tx, ticket.gate, owned(ticket.gate, by), new)
    policy.mark(tx, standing_mark(ticket.gate, by), DAY)
    _record(tx, ticket.gate, ticket.caller, new, "granted", by)


async def covering(proposal: Proposal, request: Request) -> Standing | None:
    engine, caller, call = proposal.session.engine, proposal.session.caller, request.draft
    found = _targets(proposal.tool, call)
    paths, same, held = _paths(found), _sameness(found, call), digest(caller.packed)
    owner = owned(engine.name, caller)
    for each in await engine.store.read(lambda tx: standing.live(tx, engine.name, owner=owner)):
        if call.tool not in each.tools or (each.conversation, each.rights) != (
            call.conversation,
            held,
        ):
            continue
        if each.folder is not None:
            if paths and all(folders.holds(each.folder, path) for path in paths):
                return each
        elif each.same == same and _has_its_secrets(request, each):
            return each
    return None


def _has_its_secrets(request: Request, given: Standing) -> bool:
    if given.secrets_digest is None:
        return True
    return request.secrets is not None and request.secrets.made(given.secrets_digest) is True


async def listed(engine: Engine, by: Caller | None) -> list[Standing]:
    """A person sees their own, and an operator all of their tenant's."""
    whose = {}
    if by is not None and engine.operator in by.roles:
        whose = {"tenant": by.tenant or ""}
    elif by is not None:
        whose = {"owner": owned(engine.name, by)}
    return await engine.store.read(lambda tx: standing.live(tx, engine.name, **whose))


async def revoke(engine: Engine, id: str, by: Caller) -> None:
    found = [each for each in await listed(engine, by) if each.id == id]
    if not found:
        raise NotFound(f"There is no standing approval {label(id, 80)}.")

    def commit(tx: Tx) -> None:
        standing.remove(tx, id)
        _record(tx, engine.name, Caller(found[0].caller, tenant=by.tenant), found[0], "revoked", by)

    await engine.store.write(commit)


def _record(tx: Tx, gate: str, caller: Caller, about: Standing, what: str, by: Caller) -> None:
    heading = audit.heading(
        caller, about.conversation, about.tools[0], "gate", "standing", what, about.ticket, by
    )
    audit.append(
        tx, gate, [(heading, [(time.time(), None, None, b"", f"{about.id}: {about.text}")])]
    )


def _targets(tool: Tool, ticket: Ticket) -> Targets:
    return targets.values_of(tool.arguments, tool.targets, ticket.arguments_text, defaults=True)


def _paths(found: Targets) -> list[str]:
    """Its targets, if every one is a path."""
    pairs = [(name, value.text) for name in found for value in found[name]]
    return [path for _, path in pairs] if all(folders.is_path(*pair) for pair in pairs) else []


def _sameness(found: Targets, ticket: Ticket) -> str:
    if not found:
        return ticket.fingerprint
    spellings = {
        (name + value.field, strictly.one_spelling(value))
        for name in found
        for value in found[name]
    }
    return digest(*(part for pair in sorted(spellings) for part in pair))


def _listed(found: Targets, name: str) -> str:
    shown = [f'"{label(value.text)}"' for value in found[name][:_SHOWN_VALUES]]
    more = len(found[name]) - len(shown)
    return ", ".join(shown) + (f" and the {more} others shown" if more else "")


def _span(seconds: float) -> str:
    for unit, size in (("day", DAY), ("hour", HOUR), ("minute", 60)):
        if seconds % size == 0:
            return f"{seconds // size:g} {unit}{'' if seconds == size else 's'}"
    return f"{seconds:g} seconds"
