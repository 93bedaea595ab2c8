"""What can happen to a ticket, and the effects that the store is then to carry out."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from callgate.core.tickets.facts import Lock
from callgate.core.tickets.ticket import State, Ticket
from callgate.core.values.budget import Budget
from callgate.core.values.caller import Caller
from callgate.core.values.errors import Refusal
from callgate.core.values.result import Result
from callgate.core.values.secrets import Secrets


class Spend(Struct):
    """What a call would take of one budget."""

    budget: Budget
    mark: str
    amount: Decimal


class Request(Struct):
    """A call that needs a ticket, with all that tells it from other calls."""

    draft: Ticket
    """The ticket that it gets if it is new."""
    fingerprints: Sequence[str]
    """The draft's, then any under which an earlier release would have stored this call."""
    identities: Sequence[str]
    """The names under which its key or id may be stored. It takes the first that is free."""
    has_key: bool
    turn: str | None
    repeat_seconds: float | None
    """Given only for a call that came over MCP or REST with no key and no id."""
    is_idempotent: bool
    marks: Sequence[str]
    """The draft's error mark, then its distrust marks."""
    secrets: Secrets | None = None
    sealed: str | None = None
    """The arguments with their secrets, if they have any."""
    spends: Sequence[Spend] = ()
    is_vouched: bool = False
    """Whether its targets need no confirmation after untrusted output."""
    has_sought_standing: bool = False
    is_editable: bool = False
    lacks_preview: bool = False
    """Whether its tool has one that is not made yet. It is made only if a person will see it."""
    arrived: float = 0
    """When the ledger first saw it, by the store's clock."""


class Claim(Struct, frozen=True):
    """One attempt to run a ticket."""

    attempt: str
    locks: Sequence[str]
    seconds: float
    """How long the function may take."""
    names_its_locks: bool


# Events of a call that may have no ticket yet.


class Looked(Struct):
    """Asks only whether an earlier ticket answers the call."""

    request: Request


class Recalled(Struct):
    """Asks for the ticket with the call's key or id, and leaves no trace."""

    request: Request


class Leased(Struct):
    """Asks for a call's locks, so that its checks can run under them."""

    request: Request
    claim: Claim


class Proposed(Struct):
    """The call has passed its checks. With a claim, it starts at once if it needs nobody."""

    request: Request
    claim: Claim | None


class GaveUp(Struct):
    """An attempt that may hold leases will not start."""

    claim: Claim


# Events of a ticket.


class Approved(Struct):
    by: Caller
    note: str = ""


class Edited(Struct):
    """An approval of the call with other arguments."""

    by: Caller
    note: str
    request: Request
    words: str


class Cancelled(Struct):
    by: Caller
    reason: str = ""


class Rejected(Struct):
    by: Caller
    reason: str


class Refused(Struct):
    """A ticket that has not started no longer passes its checks."""

    result: Result


class Changed(Struct):
    """What the approver was shown is no longer true."""

    successor: Ticket
    sealed: str | None


class Resumed(Struct):
    """Asks for the locks of a ticket that is to run, or for the run itself."""

    claim: Claim
    runs: int
    """How often it had run when it was taken up."""
    lease_only: bool
    spends: Sequence[Spend] = ()


class Ended(Struct):
    """The function returned or raised."""

    state: State
    result: Result
    outdates: Sequence[str] = ()
    """The cached reads that it may have changed."""
    is_error: bool = False
    """Whether it failed after it may have done a part of its work."""
    memory: object = None
    """What the function changed in `call.memory`, for the store to merge."""
    claim: Claim = Claim("", (), 0, False)
    seconds: float = 0


class CalledOff(Struct):
    """The run was claimed, and its function will never be called."""

    claim: Claim
    result: Result
    identities: Sequence[str] = ()
    """Those of the call that opened the ticket with this claim, if it had a key."""


class Overdue(Struct):
    """The process that runs it says that its deadline has passed."""

    attempt: str


class Renewed(Struct):
    """The run waits for a person, so its deadline is this long from now."""

    attempt: str
    seconds: float


class Noticed(Struct):
    """Someone looked, so that a time which has passed takes effect."""


class Settled(Struct):
    happened: bool
    by: Caller | None
    """None if the tool's own `happened` found out."""
    runs: int | None = None
    """The run that the tool spoke of."""
    listened: bool = False
    """Whether the store has been up long enough for a process that still runs it to say so."""


class ClientLeft(Struct):
    pass


class ClientAnswered(Struct):
    pass


CallEvent = Looked | Recalled | Leased | Proposed | GaveUp
TicketEvent = (
    Approved
    | Edited
    | Rejected
    | Cancelled
    | Refused
    | Changed
    | Resumed
    | Ended
    | CalledOff
    | Overdue
    | Renewed
    | Noticed
    | Settled
    | ClientLeft
    | ClientAnswered
)


# Effects.


class Save(Struct):
    ticket: Ticket
    has_moved: bool
    """Whether it is new, or in a new state."""
    sealed: str | None = None
    """Kept beside a new ticket until that ends."""
    news: str | None = None
    """What hooks may want to hear: its new state, "reminder", "escalation" or "approval"."""


class Show(Struct):
    """From now on holders of these roles may see the ticket."""

    ticket: str
    roles: Sequence[str]


class Memorise(Struct):
    changes: object


class Audit(Struct):
    ticket: Ticket
    event: str
    status: str
    by: Caller | None = None
    detail: str | None = None
    seconds: float | None = None
    is_ending: bool = False
    """Whether the call has ended, or fallen in doubt, for the first time. Charts count that."""


class Remember(Struct):
    """From now on this ticket answers that key or id."""

    identity: str | None
    turn: str | None
    ticket: str


class Forget(Struct):
    """This ticket no longer answers those keys."""

    identities: Sequence[str]
    ticket: str


class Hold(Struct):
    names: Sequence[str]
    lock: Lock


class Release(Struct):
    """Frees the locks that a ticket holds."""

    ticket: str


class GiveBack(Struct):
    """Frees the leases that an attempt holds."""

    names: Sequence[str]
    attempt: str


class Mark(Struct):
    name: str
    until: float | None
    value: str = ""


class Outdate(Struct):
    """Tells every process that these cached reads are stale."""

    tenant: str | None
    tools: Sequence[str]


Effect = (
    Save | Show | Memorise | Audit | Remember | Forget | Hold | Release | GiveBack | Mark | Outdate
)
EVERY_TOOL = ""
"""In `Outdate.tools`."""


class Wait(Struct):
    """The answer when the same event may succeed after a while."""

    why: str


class Holding(Struct):
    """The answer when leases were granted."""


class Unsought(Struct):
    """The answer when the caller would be asked, unless a standing approval covers the call."""


class Unshown(Struct):
    """The answer when a person will be asked, and the preview must be made first."""


class Repeat(Struct):
    """The answer when an earlier call's ticket is this call's too."""

    ticket: Ticket
    by_identity: bool
    """Whether the call's own key or id said so."""


Answer = Ticket | Repeat | Refusal | Wait | Unsought | Unshown | Holding | None


class Ruling(Struct):
    """What an event comes to. A refusal is an answer, so that the record of it can commit."""

    answer: Answer
    effects: Sequence[Effect] = ()
    again: bool = False
    """Whether a ticket's time had passed, so that the event must be put again after the effects."""
