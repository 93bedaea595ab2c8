"""The answer to a name that is not one of the caller's tools."""

from collections import Counter, defaultdict
from difflib import get_close_matches

from callgate.core.result import Result, Status
from callgate.core.text import label
from callgate.core.tool import Toolset

_SHORTLIST = 4
_COMMON = 200
_REMEMBERED = 128


def unknown_tool(name: object, visible: Toolset) -> Result:
    """Built from the visible tools alone, so a hidden tool reads like one that does not exist."""
    asked = label(name, 80)
    answers: dict[str, Result] = visible.memo.setdefault(unknown_tool, {})
    if (answer := answers.get(asked)) is None:
        if len(answers) >= _REMEMBERED:
            answers.clear()
        near = _nearest(asked.lower(), visible)
        advice = f'Did you mean "{near}"?' if near else "Use only the tools that you were given."
        answer = answers[asked] = Result(
            Status.UNKNOWN_TOOL, f'There is no tool "{asked}". {advice}'
        )
    return answer


def _triples(name: str) -> set[str]:
    padded = f" {name} "
    return {padded[at : at + 3] for at in range(len(name))}


def _nearest(name: str, visible: Toolset) -> str | None:
    """Shared runs of three letters shortlist the names, since `difflib` is too slow for all."""
    if (index := visible.memo.get(_nearest)) is None:
        index = defaultdict(list)
        for tool in visible:
            for triple in _triples(tool.name.lower()):
                index[triple].append(tool.name)
        visible.memo[_nearest] = index
    shared: Counter[str] = Counter()
    for names in sorted((index[each] for each in sorted(_triples(name)) if each in index), key=len):
        if len(names) <= _COMMON or not shared:
            shared.update(names[:_COMMON])
    shortlist = {each.lower(): each for each, _ in shared.most_common(_SHORTLIST)}
    best = get_close_matches(name, shortlist, n=1, cutoff=0.7)
    return shortlist[best[0]] if best else None
