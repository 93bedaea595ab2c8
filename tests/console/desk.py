"""A small gate, and people who use its console without a browser."""

import re
from decimal import Decimal

import httpx2
from pydantic import SecretStr

from callgate import Caller, Gate

CUSTOMER = Caller("customer_1", tenant="north")
STAFF = Caller("staff_1", {"staff"}, "north")
AUDITOR = Caller("auditor_1", {"auditor"}, "north")


def make_gate(store=":memory:", **options):
    """The gate, and the list of what its writes have done."""
    gate, done = Gate("desk", store, **options), []

    @gate.read
    def look(text: str = "") -> str:
        """Reads."""
        return text

    @gate.write(approval="staff", summary=lambda amount: f"Pay {amount}")
    def pay(amount: Decimal, note: str = "none") -> str:
        """Pays."""
        done.append(amount)
        return "receipt for the customer only"

    @gate.write
    def rename(name: str, password: SecretStr) -> None:
        """Renames."""
        done.append(name)

    @gate.write(approval="staff")
    def crash() -> None:
        """Ends in doubt."""
        raise OSError("the line dropped")

    return gate, done


async def ask(gate, tool="pay", caller=CUSTOMER, **arguments):
    result = await gate.session(caller, "chat").call(tool, arguments)
    assert result.status == "pending", result
    return result.ticket


def visitor(app, base_url="http://desk"):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=base_url)


def csrf(response):
    return re.search(r'name="csrf" value="(\w+)"', response.text)[1]


async def submit(client, path, source="/", **fields):
    """Posts a form with the token of the page that it is on."""
    return await client.post(path, data={"csrf": csrf(await client.get(source)), **fields})


def cards(response):
    return re.findall(r'<article class="card ticket" id="(t_\w+)-', response.text)


def link(response, label):
    found = re.search(rf'href="([^"]*)">{label}<', response.text)
    return found and found[1].replace("&amp;", "&")
