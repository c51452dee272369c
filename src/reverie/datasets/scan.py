"""What the readers of all formats share: the state of one pass over the sources, and the names of end flags."""

import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from reverie.datasets.options import Reading
from reverie.errors import ReverieError
from reverie.pictures import Range

Flags = Bool[np.ndarray, " rows"]

TERMINALS = ("terminals", "terminal", "terminations", "terminated")
TIME_LIMITS = ("timeouts", "timeout", "truncations", "truncated")
EITHER = ("dones", "done")
ENDINGS = (*TERMINALS, *TIME_LIMITS, *EITHER)


@dataclass
class Notes:
    formats: dict[str, str] = field(default_factory=dict)
    """Each format that was met, and how its rows are aligned."""
    dropped: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Choices that were made on the user's behalf."""
    warnings: list[str] = field(default_factory=list)

    def drop(self, what: str) -> None:
        if what not in self.dropped:
            self.dropped.append(what)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            warnings.warn(text, stacklevel=2)

    def lines(self) -> list[str]:
        """For the start of a run. Warnings have been shown already."""
        read = [f"Read as {name}: {alignment}." for name, alignment in self.formats.items()]
        return [*read, *self.remarks, *(f"Dropped {what}." for what in self.dropped)]


@dataclass(frozen=True)
class Scan:
    reading: Reading
    notes: Notes = field(default_factory=Notes)
    rows_taken: dict[str, int] = field(default_factory=dict)
    """How far each source that can grow has been read, so that a rescan repeats nothing."""
    failures: dict[Path, ReverieError] = field(default_factory=dict)
    """The files that turned out to be unreadable only beside the others."""
    ranges: dict[tuple[str, tuple[int, ...], str], Range | None] = field(default_factory=dict)
    """For each key, shape and type, its black and white; or None where it is no picture."""
    converted: dict[tuple[int, ...], Range] = field(default_factory=dict)
    """By their shape as bytes, the ranges that pictures had in the log."""

    def spans(self, starts: Iterable[int], rows: int, kept: slice = slice(None)) -> Iterator[slice]:
        """The rows of each episode in a flat log, from its marked starts and the length that the user states."""
        low, high, _ = kept.indices(rows)
        for start, stop in itertools.pairwise(sorted({0, *map(int, starts), rows})):
            length = self.reading.episode_length or stop - start
            spans = (slice(max(first, low), min(first + length, stop, high)) for first in range(start, stop, length))
            yield from (span for span in spans if span.start < span.stop)


def endings_of(flags: Mapping[str, Flags], rows: int) -> tuple[Flags, Flags]:
    """The rows whose step ends an episode, and those whose step ends its task."""
    terminal, limit, either = (
        np.logical_or.reduce([np.zeros(rows, bool), *(flags[name] for name in names if name in flags)])
        for names in (TERMINALS, TIME_LIMITS, EITHER)
    )
    return terminal | limit | either, terminal | (either & ~limit)


def next_of_others(names: Collection[str]) -> set[str]:
    """Such as next_x beside x. Observing it would show the model each action's outcome before the action."""
    words = {name: tuple(re.findall(r"[^\W_]+", name.casefold())) for name in names}
    known = set(words.values())
    bare = {name: tuple(word for word in own if word != "next") for name, own in words.items() if "next" in own}
    return {name for name, own in bare.items() if own in known}
