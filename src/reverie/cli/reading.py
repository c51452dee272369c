"""The flags of every command that reads logs.

A command declares `reading: Reading` among its arguments, and passes what was parsed through `from_flags`.
"""

import re
from dataclasses import asdict

from reverie.datasets.options import Reading

__all__ = ["Reading", "from_flags"]

# A comma inside brackets, as in "force [N, filtered]", is part of a name.
_SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")


def from_flags(parsed: Reading) -> Reading:
    """Checked, with `a,b` read as `a b`."""
    values = asdict(parsed)
    for option, words in values.items():
        if isinstance(words, tuple):
            values[option] = [name.strip() for word in words for name in _SEPARATOR.split(word) if name.strip()]
    return Reading.checked(**values)
