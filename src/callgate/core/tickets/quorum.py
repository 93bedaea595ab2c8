"""Which people an approval needs. Each entry needs a person of its own, in any order."""

from collections.abc import Sequence
from enum import Enum
from typing import Final

from callgate.core.values.caller import Caller


class Approval(Enum):
    """The approvals that are not a role. No string equals one, so no argument can pose as one."""

    CALLER = "@caller"
    UNATTENDED = "@unattended"


CALLER: Final = Approval.CALLER
UNATTENDED: Final = Approval.UNATTENDED
Entry = str | Approval
"""A role, or CALLER."""
Needs = Entry | list[Entry]
"""One entry, two or more, or UNATTENDED."""


def entries_of(needs: Needs) -> list[Entry]:
    if isinstance(needs, list):
        return needs
    return [] if needs is UNATTENDED else [needs]


def needs_of(entries: Sequence[Entry]) -> Needs:
    if len(entries) > 1:
        return list(entries)
    return entries[0] if entries else UNATTENDED


def without_caller(needs: Needs) -> Needs:
    return needs_of([entry for entry in entries_of(needs) if entry is not CALLER])


def roles_of(needs: Needs) -> list[str]:
    return [entry for entry in entries_of(needs) if isinstance(entry, str)]


def fits(entry: Entry, person: Caller, caller: Caller) -> bool:
    """A role is never filled by the caller, whatever roles they hold."""
    if person.tenant != caller.tenant:
        return False
    if entry is CALLER:
        return person.id == caller.id
    return person.id != caller.id and entry in person.roles


def unfilled(
    needs: Needs, caller: Caller, people: Sequence[Caller], escalated_to: str | None = None
) -> list[Entry]:
    """The fewest entries that are left when each person fills one.

    One holder of the role `escalated_to` may fill any role's entry.
    """
    entries = entries_of(needs)
    if not people:
        return list(entries)
    deputies = [each for each in people if escalated_to and fits(escalated_to, each, caller)]
    seatings = [_seat(entries, caller, people, deputy) for deputy in (None, *deputies)]
    seated = max(seatings, key=len)
    return [entry for place, entry in enumerate(entries) if place not in seated]


def _seat(
    entries: list[Entry], caller: Caller, people: Sequence[Caller], deputy: Caller | None
) -> dict[int, Caller]:
    """Who fills each place. Someone with two roles moves to the other if that makes room."""
    seated: dict[int, Caller] = {}

    def find_a_place(person: Caller, tried: set[int]) -> bool:
        for place, entry in enumerate(entries):
            may_fill = fits(entry, person, caller) or (person is deputy and entry is not CALLER)
            if may_fill and place not in tried:
                tried.add(place)
                if place not in seated or find_a_place(seated[place], tried):
                    seated[place] = person
                    return True
        return False

    for person in people:
        find_a_place(person, set())
    return seated


def in_words(entries: Sequence[Entry]) -> str:
    """As in "waiting for ...": the user to confirm it, and approval by manager and finance."""
    roles = [entry for entry in entries if isinstance(entry, str)]
    parts = ["the user to confirm it"] if CALLER in entries else []
    if roles:
        parts.append(f"approval by {' and '.join(roles)}")
    return ", and ".join(parts)
