"""Time that passes when a test says so.

A short real timeout or expiry also runs out on a busy machine, before the step that it was meant to
follow. So these tests give long ones, and move the clock.
"""

import time

from callgate.core.calls import cache
from callgate.core.runtime import breaker
from callgate.store import postgres_tx, sqlite


def movable_clock(monkeypatch):
    """Gives a list of one number: how far ahead the stores, caches and breakers are."""
    lead = [0]
    for kind in (sqlite._Tx, postgres_tx.PostgresTx):
        moved = property(lambda tx: time.time() + lead[0])
        monkeypatch.setattr(kind, "now", moved)
        monkeypatch.setattr(kind, "about_now", moved)
    for module in (cache, breaker):
        monkeypatch.setattr(module, "monotonic", lambda: time.monotonic() + lead[0])
    return lead


def pass_the_deadline(gate):
    """The one ticket whose function is running has used up the default timeout."""
    [attempt] = gate.engine.watch.active.values()
    attempt.tick(time.monotonic() + gate.limits.timeout)
