"""What the readers of all formats share: the tracks that they find, the state of a pass, and end flags."""

import itertools
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Array, Named, Rows
from reverie.datasets.options import Reading
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.pictures import Range
from reverie.text import is_text

Flags = Bool[np.ndarray, " rows"]

TERMINALS = ("terminals", "terminal", "terminations", "terminated")
TIME_LIMITS = ("timeouts", "timeout", "truncations", "truncated")
EITHER = ("dones", "done")
ENDINGS = (*TERMINALS, *TIME_LIMITS, *EITHER)


@dataclass(frozen=True, slots=True, kw_only=True)
class Track:
    """An episode that has been found and lined up, but not yet read."""

    path: Path
    observations: Named
    """T + 1 rows each."""
    actions: Rows
    """Row t is taken at observation t. A last action that has no outcome stays here, as a shift may need it."""
    rewards: Rows | None = None
    disturbances: Named = field(default_factory=dict)
    terminated: bool = False
    may_be_time_limit: bool = False
    """The writer may mark a time limit just as it marks the end of the task."""
    row_numbers: range | Array | None = None
    """For messages: where each observation lies in a table or flat log. None where resets are always marked."""
    marks_resets: bool = True
    """False for a log that marks none at all."""
    clock: Literal["none", "running", "dates"] = "none"
    details: dict[str, Any] = field(default_factory=dict)
    """Further keywords of `Episode`."""

    def __len__(self) -> int:
        return len(next(iter(self.observations.values()))) - 1

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in (self.actions, *self.observations.values(), *self.disturbances.values()))

    @property
    def layout(self) -> str:
        """Equal for episodes of one system."""
        named = sorted((self.observations | self.disturbances).items())
        return ", ".join(
            f"{name} {'as text' if is_text(rows) else list(rows.row_shape)}"
            for name, rows in [*named, ("actions", self.actions)]
        )

    def ordered_like(self, other: "Track") -> "Track":
        """A vector may stand for the named parts in their order, so every file must give the same one."""
        places = {name: place for place, name in enumerate(other.observations | other.disturbances)}
        return self.with_signals(lambda named: {name: named[name] for name in sorted(named, key=places.__getitem__)})

    def part(self, start: int, stop: int) -> "Track":
        """These observations, with the action and reward of each."""
        rows = slice(start, stop)
        return replace(
            self.with_signals(lambda named: {name: each[rows] for name, each in named.items()}),
            actions=self.actions[rows],
            rewards=None if self.rewards is None else self.rewards[rows],
            terminated=self.terminated and stop > len(self),
            row_numbers=None if self.row_numbers is None else self.row_numbers[rows],
        )

    def shift_actions(self, shift: int) -> "Track":
        """With each action taken from `shift` rows later, and without the steps that then have none."""
        steps = steps_with_actions(len(self), len(self.actions), shift)
        part = self.part(steps.start, steps.stop + 1)
        return replace(part, actions=self.actions[steps.start + shift :][: len(part.actions)])

    def followed_by(self, last: Named) -> "Track":
        """With one more observation: the last row of each of these."""
        return self.with_signals(lambda named: {key: Rows.join([rows, last[key][-1:]]) for key, rows in named.items()})

    def with_last_step(self) -> "Track":
        """A task's last reward counts, even where no observation follows it."""
        count = len(self)
        if self.terminated and len(self.actions) > count and (self.rewards is None or len(self.rewards) > count):
            track = self.followed_by(self.observations | self.disturbances)
            return replace(track, details=self.details | {"lacks_last_observation": True})
        if self.terminated and count and self.rewards is not None and len(self.rewards) > count:
            last = Rows.holding(self.rewards[count - 1 :].read().sum(keepdims=True))
            return replace(self, rewards=Rows.join([self.rewards[: count - 1], last]))
        return self

    def load(self) -> Episode:
        return Episode(
            observations={name: self._read(name, rows) for name, rows in self.observations.items()},
            disturbances={name: self._read(name, rows) for name, rows in self.disturbances.items()},
            actions=self._read("actions", self.actions[: len(self)]),
            rewards=None if self.rewards is None else self._read("rewards", self.rewards[: len(self)]),
            terminated=self.terminated,
            **self.details,
        )

    def with_signals(self, change: Callable[[Named], Named]) -> "Track":
        """With the same change to the observations and to the disturbances."""
        return replace(self, observations=change(self.observations), disturbances=change(self.disturbances))

    def _read(self, name: str, rows: Rows) -> Array:
        values = rows.read()
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise Unreadable(
                f"{self.path}: {name!r} holds NaN or infinity at row {rows.start + row:,}. "
                "Repair it, or leave that file or key out."
            )
        return values.astype(values.dtype.newbyteorder("="), copy=False)


def steps_with_actions(steps: int, actions: int, shift: int) -> range:
    first = max(0, -shift)
    return range(first, max(first, min(steps, actions - shift)))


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
    """One pass over a set of sources."""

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
