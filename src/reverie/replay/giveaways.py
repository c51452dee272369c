"""Observed numbers that give a task away, such as where an object lies at the start.

With few tasks, a belief would learn each one by such numbers, and could infer no new one from its rewards. So replay
shifts them by a random amount for each trial, as in meta-augmentation (Rajendran et al., 2020).
"""

import numpy as np
from jaxtyping import Float

from reverie.core import Step

Vectors = dict[str, Float[np.ndarray, " size"]]

_MOST_TASKS = 200
# As a share of its spread over the tasks, how much a giveaway may differ between two episodes of one task.
_ALIKE = 0.05


class Giveaways:
    def __init__(self) -> None:
        self._starts: dict[int, list[Vectors]] = {}
        self._spreads: Vectors = {}

    def note(self, steps: Step) -> None:
        """Takes in how an episode starts. Two are kept for each task."""
        assert steps.task is not None
        task = int(steps.task[0])
        if len(self._starts.get(task, ())) == 2 or (task not in self._starts and len(self._starts) == _MOST_TASKS):
            return
        start = {name: rows[0].copy() for name, rows in steps.observation.items() if rows.dtype == np.float32}
        self._starts.setdefault(task, []).append(start)
        pairs = [each for each in self._starts.values() if len(each) == 2]
        for name in start if pairs else ():
            first, second = np.array([[each[name] for each in pair] for pair in pairs]).swapaxes(0, 1)
            spread = first.std(axis=0)
            self._spreads[name] = np.where(np.abs(first - second).max(axis=0) <= _ALIKE * spread, spread, 0)

    def shifts(self, rng: np.random.Generator, size: float) -> Vectors:
        """For one trial, of up to `size` times the spread. Slight ones keep what the numbers truly tell."""
        spreads = {name: spread for name, spread in self._spreads.items() if size and spread.any()}
        return {name: size * rng.random() * spread * rng.normal(size=len(spread)) for name, spread in spreads.items()}
