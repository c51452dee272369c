"""Matching the names that people give to signals, and listing and counting things in messages."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence


@functools.lru_cache(maxsize=2**15)
def fold(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or Unicode form."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def places_of(wanted: Sequence[str], given: Sequence[str]) -> list[int] | None:
    """Where each wanted name lies among the given ones. None unless both hold the same names."""
    for spell in (str, fold):
        places = {spell(name): place for place, name in enumerate(given)}
        if len(places) == len(given) == len(wanted) and places.keys() == set(map(spell, wanted)):
            return [places[spell(name)] for name in wanted]
    return None


def element_names(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]


def some(things: Iterable[object], most: int = 5) -> str:
    """A list that stays short enough for one line."""
    words = list(map(str, things))
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
