"""Reads one tool's options, and names the one that could not work."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from callgate.core.runtime.apart import may_wait
from callgate.core.runtime.breaker import Breaker, Circuit
from callgate.core.schema import masking
from callgate.core.tickets.quorum import Needs
from callgate.core.tickets.ticket import Approval, Terms, exact_json
from callgate.core.tools.arguments import Arguments
from callgate.core.tools.paths import steps_of
from callgate.core.tools.signature import Signature, read_function
from callgate.core.tools.targets import urls_of
from callgate.core.tools.tool import Function, Rate, Shadow, Step, is_role, needs_in
from callgate.core.values.budget import PERIODS, Budget
from callgate.core.values.caller import Call, names
from callgate.core.values.errors import DefinitionError, Invalid

CALLER_LOCK = "caller.id"
_RATE = re.compile(rf"\s*([1-9][0-9]*)\s*/\s*({'|'.join(PERIODS)})\s*")


class Parts(msgspec.Struct, frozen=True):
    """Reads one tool's options."""

    tool: str
    given: Mapping[str, Any]
    arguments: Arguments
    main: Step

    def fault(self, option: str, wanted: str) -> DefinitionError:
        return DefinitionError(
            f"{self.tool}: {option} must be {wanted}, not {self.given[option]!r}."
        )

    def flag(self, option: str, *, default: bool = False) -> bool:
        value = self.given.get(option, default)
        if not isinstance(value, bool):
            raise self.fault(option, "True or False")
        return value

    def number(self, option: str, default: float, *, zero: bool = True) -> float:
        value = self.given.get(option, default)
        if type(value) not in (int, float) or not (0 < value < 1e9 or (zero and value == 0)):
            raise self.fault(option, "a positive number")
        return value  # type: ignore[no-any-return]

    def roles(self) -> frozenset[str]:
        roles = names(f"{self.tool}: a role", self.given.get("roles", ()))
        if "roles" in self.given and not roles:  # It could mean everyone or no one.
            raise self.fault("roles", "at least one role (leave it out to allow everyone)")
        return roles

    def several(self, option: str) -> list[Any]:
        return listed(self.given.get(option, ()))

    def rates(self) -> tuple[Rate, ...]:
        rates = []
        for each in self.several("limit"):
            match = _RATE.fullmatch(str(each))
            if not match:
                raise self.fault("limit", f'like "10/minute", by {", ".join(PERIODS)}')
            rates.append(Rate(int(match[1]), PERIODS[match[2]], each))
        if len({rate.seconds for rate in rates}) < len(rates):
            raise self.fault("limit", "at most one rate for each period")
        return tuple(rates)

    def budgets(self) -> tuple[tuple[Budget, str | Step | None], ...]:
        budgets = self.several("budget")
        if not all(isinstance(each, Budget) for each in budgets):
            raise self.fault("budget", "a Budget, or several")
        if len({each.name for each in budgets}) < len(budgets):
            raise self.fault("budget", "budgets with different names")
        found: list[tuple[Budget, str | Step | None]] = []
        for budget in budgets:
            what, amount = f'the budget "{budget.name}"', budget.amount
            if budget.over is not None and not is_role(budget.over):
                raise DefinitionError(f"{self.tool}: over must be a role, in {what}.")
            if amount is not None:
                amount = (
                    self.path(what, amount) if isinstance(amount, str) else self.step(what, amount)
                )
            found.append((budget, amount))
        return tuple(found)

    def checks(
        self, given: object, *, of_the_gate: bool = False
    ) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
        """Those that refuse, and the shadows."""
        real = [each for each in listed(given) if not isinstance(each, Shadow)]
        shadows = [each.check for each in listed(given) if isinstance(each, Shadow)]
        return (
            tuple(self.step("check", each, of_the_gate=of_the_gate) for each in real),
            tuple(self.step("check", each, of_the_gate=of_the_gate) for each in shadows),
        )

    def targets(self, is_write: bool) -> tuple[str, ...]:
        if "target" not in self.given:
            urls = () if is_write else urls_of(self.arguments.top)
            return tuple(url for url in urls if not self._is_secret(url))
        paths = tuple(sorted(names(f"{self.tool}: a target", self.given["target"])))
        for path in paths:
            if self._is_secret(self.path("target", path)):
                raise DefinitionError(
                    f'{self.tool}: "{path}" is secret, so nobody could check it as a target.'
                )
        return paths

    def _is_secret(self, path: str) -> bool:
        place = self.arguments.top
        for step in steps_of(path, self.arguments.names):
            place = (place[0] if "array" in place.types else place)[step]
            if not place.nodes and step != path:
                raise self.unknown("target", path)
        return any(map(masking.is_secret, place.below))

    def editable(self) -> frozenset[str]:
        editable = names(f"{self.tool}: editable", self.given.get("editable", ()))
        for name in editable - set(self.arguments.names):
            raise self.unknown("editable", name)
        return editable

    def terms(self) -> Terms | None:
        if not self.given.keys() & {"expires", "remind", "escalate"}:
            return None
        expires, remind = (
            self.number(option, 0, zero=False) if option in self.given else None
            for option in ("expires", "remind")
        )
        match self.given.get("escalate"):
            case None:
                return Terms(expires, remind)
            case (int(after) | float(after), role) if 0 < after < 1e9 and is_role(role):
                return Terms(expires, remind, after, role)
        raise self.fault("escalate", 'seconds and a role, as in (3600, "director")')

    def refuses(self) -> frozenset[type[Exception]]:
        kinds = self.several("refuses")
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in kinds):
            raise self.fault("refuses", "an exception class, or several")
        return frozenset(kinds)

    def circuit(self) -> Circuit | None:
        if "breaker" in self.given and not isinstance(self.given["breaker"], Breaker):
            raise self.fault("breaker", "a Breaker")
        return Circuit(self.given["breaker"]) if "breaker" in self.given else None

    def approval(self, default: Approval) -> Needs | Step:
        value = self.given.get("approval", default)
        needs = needs_in(value)
        if needs is None and not callable(value):
            raise self.fault(
                "approval",
                "callgate.CALLER, callgate.UNATTENDED, a role, a list of roles that may have "
                "CALLER too, or a function",
            )
        return needs or self.step("approval", value)

    def lock(self) -> tuple[frozenset[str], tuple[Step, ...]]:
        given = self.several("lock")
        lock = names(f"{self.tool}: a lock", [each for each in given if not callable(each)])
        for name in lock - {CALLER_LOCK}:
            self.path("lock", name)
        return lock, tuple(self.step("lock", each) for each in given if callable(each))

    def path(self, what: str, path: str) -> str:
        if steps_of(path, self.arguments.names)[0] not in self.arguments.names:
            raise self.unknown(what, path)
        return path

    def examples(self) -> tuple[Mapping[str, Any], ...]:
        examples = self.given.get("examples", ())
        if isinstance(examples, Mapping | str):
            raise self.fault("examples", "a list of argument dicts")
        try:
            return tuple(exact_json(self.arguments.parse(each)[0].decode()) for each in examples)
        except Invalid as error:
            raise DefinitionError(f"{self.tool}: an example is invalid. {error}") from None

    def optional_step(self, option: str) -> Step | None:
        return self.step(option, self.given[option]) if option in self.given else None

    def step(self, option: str, function: Function, *, of_the_gate: bool = False) -> Step:
        """One of the gate's serves every tool, so it gets None for an argument that is missing."""
        if not callable(function):
            raise DefinitionError(f"{self.tool}: {option} must be a function, not {function!r}.")
        what = f"{option} {getattr(function, '__name__', '')}".strip()
        signature = read_function(function, label=f"{self.tool}: {what}")
        injected, taken, whole = dict(signature.injected), [], None
        for name in signature.names:
            if name in self.arguments.names:
                taken.append(name)
            elif name in self.main.injected:
                injected[name] = self.main.injected[name]
            elif (self.main.whole and name in (self.main.whole, "arguments")) or (
                of_the_gate and name == "arguments"
            ):
                whole = name
            elif of_the_gate and name not in ("caller", "call"):
                taken.append(name)
            elif name not in signature.defaults:
                raise self.unknown(what, name)
        required = frozenset(taken) - frozenset(signature.defaults)
        every = None if signature.takes_any else tuple(taken)
        return step_of(signature, injected, every, required, whole)

    def unknown(self, what: str, name: str) -> DefinitionError:
        hint = (
            " Annotate it as Caller or Call to have it filled."
            if name in ("caller", "call")
            else ""
        )
        return DefinitionError(
            f'{self.tool}: {what} names the parameter "{name}", but the tool has only: '
            f"{', '.join(self.arguments.names) or 'none'}.{hint}"
        )


def step_of(
    signature: Signature,
    injected: Mapping[str, type],
    names: tuple[str, ...] | None,
    required: frozenset[str] = frozenset(),
    whole: str | None = None,
) -> Step:
    function, is_async = signature.by_name, signature.is_async
    waits = is_async and may_wait(function)
    step = Step(function, is_async, injected, names, required, whole, waits)
    if Call in injected.values() and "memory" in _names_in(function):
        step.reads.add("memory")
    return step


def _names_in(function: Function) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_names if code else ()


def listed(value: Any) -> list[Any]:
    """One thing or several, as a list."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | type)
    return list(value) if is_several else [value]
