"""Takes the spellings of one word in a column of text for one level."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from gpuboost.cli.names import folded, tidied


def commonest_spellings(words: list[str | None], counts: Iterable[int]) -> list[str | None]:
    """Each word, as the column most often spells it."""
    keys = [word and folded(word) for word in words]
    best: dict[str | None, str | None] = {}
    for _, key, word in sorted(zip(counts, keys, words, strict=True), key=lambda each: -each[0]):
        best.setdefault(key, word)
    return [best[key] for key in keys]


def respelled(words: Iterable[str | None]) -> tuple[str, str] | None:
    """Two different words that `folded` takes for one."""
    first: dict[str, str] = {}
    for word in filter(None, words):
        if (other := first.setdefault(folded(word), word)) != word:
            return other, word
    return None


def _as_code(word: str) -> str:
    """Spreadsheets drop the leading zeros of a postcode, and pandas adds a point."""
    digits = re.fullmatch(r"0*(\d+?)(\.0)?", word := tidied(word))
    return digits[1] if digits else word


class Levels:
    """The levels that a model knows in one column."""

    def __init__(self, levels: Iterable[str]) -> None:
        self._known = set(levels)

    @cached_property
    def _by_key(self) -> dict[Callable[[str], str], dict[str, list[str]]]:
        tables: dict = {key: defaultdict(list) for key in (tidied, _as_code, folded)}
        for key, table in tables.items():
            for level in self._known:
                table[key(level)].append(level)
        return tables

    def __len__(self) -> int:
        return len(self._known)

    def __contains__(self, word: str) -> bool:
        return word in self._known

    def match(self, word: str, ignores_case: bool = False) -> str | None:
        """The one level that `word` spells, if there is one."""
        if word in self._known:
            return word
        for key in self._by_key if ignores_case else (tidied, _as_code):
            if len(found := self._by_key[key].get(key(word), [])) == 1:
                return found[0]
        return None
