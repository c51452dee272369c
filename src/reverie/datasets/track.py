"""An episode that has been found and lined up, but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from reverie.core import Episode
from reverie.datasets.containers.arrays import Array, Named, Rows
from reverie.files import Unreadable


@dataclass(frozen=True, slots=True, kw_only=True)
class Track:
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
        return ", ".join(f"{name} {list(rows.row_shape)}" for name, rows in [*named, ("actions", self.actions)])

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
