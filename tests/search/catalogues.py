"""Small gates to search."""

from callgate import Caller, Gate

ANN = Caller("ann")
SHOP = {
    "issue_refund": "Pay the customer back for a delivered order.",
    "getOrderStatus": "Look up where an order is.",
    "send_email": "Write to someone.",
    "weather": "The forecast for a city.",
}


def add(gate, name, description, **options):
    options.setdefault("schema", {"type": "object"})
    gate.read(lambda arguments: name, name=name, description=description, **options)


def gate_of(tools, **options):
    gate = Gate("search", ":memory:", **options)
    for name, description in tools.items():
        add(gate, name, description)
    return gate


async def found(gate, query, k=10, caller=ANN, only=None):
    return [tool.name for tool in await gate.session(caller, only=only).search(query, k)]
