"""Matches names and words however they were typed."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

from gpuboost.data.schema import listed


def tidied(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def folded(text: str) -> str:
    """Without letter case, width, odd spaces or a full stop after a word."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def position_of(name: str, names: list[str], owner: str, what: str = "column") -> int:
    """The exact name wins over other spellings of it."""
    found = [p for p, each in enumerate(names) if each == name]
    found = found or [p for p, each in enumerate(names) if folded(each) == folded(name)]
    if len(found) > 1:
        raise ValueError(f"{owner} has {len(found)} {what}s called {name!r}: rename all but one")
    if not found:
        spelled = {folded(each): each for each in names}
        nearest = get_close_matches(folded(name), spelled, 1)
        hint = f"Did you mean {spelled[nearest[0]]!r}?" if nearest else f"It has {listed(names)}"
        raise ValueError(f"{owner} has no {what} {name!r}. {hint}")
    return found[0]


def split_names(options: Iterable[str], names: list[str]) -> list[str]:
    """Commas part the names in an option, unless the whole of it is a name."""
    known = set(map(folded, names))
    return [
        part.strip()
        for option in options
        for part in ([option] if folded(option) in known else option.split(","))
    ]
