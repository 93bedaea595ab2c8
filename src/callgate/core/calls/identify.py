"""Names a call, so that `tickets/identity.py` can tell whether it is an earlier one."""

import json
from decimal import Decimal

from callgate.core.calls.proposal import Proposal
from callgate.core.tickets.events import Request
from callgate.core.tickets.facts import distrust_marks, error_mark
from callgate.core.tickets.ticket import UNATTENDED, Ticket
from callgate.core.values.canonical import canonical
from callgate.core.values.errors import Invalid
from callgate.core.values.keys import digest, fresh, owned
from callgate.core.values.secrets import Secrets
from callgate.core.values.text import label

_read_exactly = json.JSONDecoder(parse_float=Decimal).decode


def request_for(
    proposal: Proposal,
    turn: str | None = None,
    key: str | None = None,
    repeat_seconds: float | None = None,
) -> Request:
    """The names come from the JSON as it was sent, which no default can vary."""
    session, tool = proposal.session, proposal.tool
    gate, caller, conversation = session.engine.name, session.caller, session.conversation
    has_secrets = tool.arguments.has_secrets
    arguments = _one_spelling(proposal.text)
    fingerprints = [owned(gate, caller, tool.name, arguments)]
    secrets = None
    if has_secrets:
        # A secret could be guessed from a plain digest. That one is only looked up, since release
        # 0.1.0 stored it.
        masked = _one_spelling(tool.arguments.masked(proposal.text))
        fingerprints.insert(0, owned(gate, caller, tool.name, masked))
        secrets = Secrets(fingerprints[1].encode())

    identities = []
    if key is not None:
        if not str(key).strip():  # Taken for none, it would let a retry run again.
            raise Invalid("The idempotency key is empty. Send one that names this write, or none.")
        identities = [owned(gate, caller, "key", None, str(key))]
        if not isinstance(key, str):  # Only looked up: a store may hold it as it was given.
            identities.append(owned(gate, caller, "key", None, key))
    elif proposal.id:
        identities = [
            owned(gate, caller, "id", conversation, proposal.id, each) for each in fingerprints
        ]
        if secrets:  # For a second call with this id, which differs only in a secret.
            identities.insert(1, digest(secrets.digest(identities[0])))

    text = tool.arguments.with_defaults(proposal.text, proposal.values)
    ticket_id = fresh("t_")
    draft = Ticket(
        id=ticket_id,
        gate=gate,
        tool=tool.name,
        kind=tool.kind,
        caller=caller,
        conversation=conversation,
        call_id=label(proposal.id) if proposal.id else None,
        arguments_text=(tool.arguments.masked(text) if has_secrets else text).decode(),
        approval=UNATTENDED,
        terms=tool.terms,
        sources=proposal.trace.sources if proposal.trace else (),
        fingerprint=fingerprints[0],
        secrets_digest=secrets.digest(ticket_id) if secrets else None,
        has_secrets=has_secrets,
        schema_digest=tool.arguments.digest,
        credential=session.credential,
    )
    return Request(
        draft,
        fingerprints,
        identities,
        has_key=key is not None,
        turn=owned(gate, caller, conversation, turn) if turn else None,
        repeat_seconds=None if identities else repeat_seconds,
        is_idempotent=tool.idempotent or not tool.is_write,
        is_vouched=proposal.trace is not None and proposal.trace.is_vouched,
        marks=[error_mark(draft), *distrust_marks(gate, caller, conversation)],
        is_editable=bool(tool.editable),
        lacks_preview=tool.preview is not None,
        secrets=secrets,
        sealed=text.decode() if has_secrets else None,
    )


def _one_spelling(text: bytes) -> bytes:
    try:
        return canonical(_read_exactly(text.decode()))
    except ArithmeticError:
        raise Invalid("A number is out of range.") from None
