"""Whole numbers as people type them."""

import re
from decimal import Decimal

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_PLAIN = re.compile(r"[-+]?\d+(_\d+)*(\.\d*)?([eE][-+]?\d{1,2})?")
# One in some countries, and a thousand in others.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def parse_count(word: str) -> int:
    """1000, 1e3, 1_000 and 1,000 are all the same."""
    plain = word.strip()
    if _GROUPED.fullmatch(plain):
        plain = plain.replace(",", "")
    if _PLAIN.fullmatch(plain) and not _AMBIGUOUS.fullmatch(plain) and Decimal(plain) == int(Decimal(plain)):
        return int(Decimal(plain))
    raise ValueError(f"{word!r} is not plainly a whole number. Write it like 25000, 25,000 or 2.5e4")
