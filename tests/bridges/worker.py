"""A process that resumes a saved run: `python -m tests.bridges.worker FRAMEWORK URL FOLDER`.

It says "ready" and starts at the next line of input. With `hang`, it stalls once it has paid.
"""

import asyncio
import sys
import time
from pathlib import Path

from callgate import UNATTENDED, Caller, Gate
from tests.bridges.frameworks import FRAMEWORKS


def payer(folder, hang=False):
    def pay(amount: int) -> str:
        """Pay the customer."""
        with (folder / "paid").open("a") as ledger:
            ledger.write(f"{amount}\n")
        if hang:
            print("paid", flush=True)
            time.sleep(600)
        return "Paid."

    return pay


def paid(folder):
    return (folder / "paid").read_text().split() if (folder / "paid").exists() else []


def open_gate(folder, hang=False):
    gate = Gate("pay", folder / "store.db")
    gate.write(payer(folder, hang), approval=UNATTENDED)
    return gate


async def main(name, url, folder, hang=""):
    framework = FRAMEWORKS[name](url)
    async with open_gate(Path(folder), bool(hang)) as gate:
        session = gate.session(Caller("ann"))
        framework.agent(session)  # The slow imports, so that two workers then start together.
        print("ready", flush=True)
        sys.stdin.readline()
        await framework.resume(session, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
