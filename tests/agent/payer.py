"""An agent that pays twice, run as a process that kills itself at its Nth event of note."""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

from callgate import UNATTENDED, Agent, Caller, Gate
from callgate.agent import conversation
from callgate.core.calls.ledger import Ledger
from callgate.store import Store
from callgate.testing import ScriptedModel, call

NAMES = ["a", "b"]


def open_gate(store, ledger, point=lambda: None):
    gate = Gate("payer", store)

    @gate.read
    async def balance() -> int:
        """Show the balance."""
        point()
        return 1

    @gate.write(approval=UNATTENDED)
    async def pay(to: str) -> str:
        """Pay someone."""
        point()
        await asyncio.sleep(0)
        with Path(ledger).open("a") as file:
            file.write(to)
        point()
        await asyncio.sleep(0)
        return f"paid {to}"

    return gate


def session_of(gate):
    return gate.session(Caller("ann"), "talk")


def decide(messages):
    """Makes each payment that the history does not show as made or perhaps made."""
    told = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    calls = [each for message in messages for each in message.get("tool_calls", ())]
    assert sorted(told) == sorted(each["id"] for each in calls)
    made = [c["function"]["arguments"] for c in calls if "no effect" not in told[c["id"]]]
    owed = [name for name in NAMES if f'{{"to":"{name}"}}' not in made]
    return [each for name in owed for each in (call("balance"), call("pay", to=name))] or "Done."


async def main(store, ledger, die_at):
    counter = itertools.count()

    def point():
        if next(counter) == int(die_at):
            os.kill(os.getpid(), signal.SIGKILL)

    write, submit = Store.write, Ledger.submit

    async def around_write(*args, **options):
        point()
        value = await write(*args, **options)
        point()
        return value

    def around_submit(ledger, target, event, done=lambda *_: None, *rest):
        point()
        return submit(ledger, target, event, lambda *outcome: (point(), done(*outcome)), *rest)

    Store.write, Ledger.submit = around_write, around_submit
    conversation.LEASE_SECONDS = 0.4
    model = ScriptedModel(lambda messages: point() or decide(messages), repeat=True)
    await Agent(model).run(session_of(open_gate(store, ledger, point)), "Pay a and b.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
