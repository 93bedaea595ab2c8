import asyncio
import time

from callgate import Caller

ANN = Caller("ann")
BOB = Caller("bob")
STAFF = Caller("staff_1", roles={"staff"})
OPERATOR = Caller("operator_1", roles={"operator"})


async def reaches(gate, ticket, state):
    give_up = time.monotonic() + 20
    while (found := await gate.ticket(ticket)).state != state:
        assert time.monotonic() < give_up, f"{found.state} never became {state}"
        await asyncio.sleep(0.01)
    return found
