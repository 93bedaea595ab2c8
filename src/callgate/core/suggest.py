"""What a misspelt name may have meant, and the answer to one that is not a caller's tool."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

from callgate.core.result import Result, Status
from callgate.core.text import label

if TYPE_CHECKING:
    from callgate.core.tool import Toolset

_FEW = 16
_COMMON = 200
_WORD_CHARS = 80
_REMEMBERED = 128


class Speller:
    """Shared runs of three letters shortlist the words, since `difflib` is too slow for many."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = {word[:_WORD_CHARS].lower(): word for word in words}
        self._index: defaultdict[str, list[str]] = defaultdict(list)
        for word in self._words if len(self._words) > _FEW else ():
            for triple in _triples(word):
                self._index[triple].append(word)

    def nearest(self, word: str, cutoff: float = 0.6) -> str | None:
        word = word[:_WORD_CHARS].lower()
        shortlist = self._shortlist(word) if self._index else self._words
        best = get_close_matches(word, shortlist, n=1, cutoff=cutoff)
        return self._words[best[0]] if best else None

    def _shortlist(self, word: str) -> list[str]:
        shared: Counter[str] = Counter()
        for words in sorted(
            (self._index.get(each, []) for each in sorted(_triples(word))), key=len
        ):
            if len(words) <= _COMMON or not shared:
                shared.update(words[:_COMMON])
        return [each for each, _ in shared.most_common(4)]


def _triples(word: str) -> set[str]:
    padded = f" {word} "
    return {padded[at : at + 3] for at in range(len(word))}


def unknown_tool(name: object, visible: "Toolset") -> Result:
    """Built from the visible tools alone, so a hidden tool reads like one that does not exist."""
    asked = label(name, _WORD_CHARS)
    if (memo := visible.memo.get(Speller)) is None:
        memo = visible.memo[Speller] = Speller(tool.name for tool in visible), {}
    answers: dict[str, Result] = memo[1]
    if (answer := answers.get(asked)) is None:
        if len(answers) >= _REMEMBERED:
            answers.clear()
        near = memo[0].nearest(asked, cutoff=0.7)
        advice = f'Did you mean "{near}"?' if near else "Use only the tools that you were given."
        text = f'There is no tool "{asked}". {advice}'
        answer = answers[asked] = Result(Status.UNKNOWN_TOOL, text)
    return answer
