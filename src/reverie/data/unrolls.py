"""On-policy data: a queue of what each environment has just seen."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import final

import numpy as np

from reverie.core import Batch, DataNeeds, Step
from reverie.data.loaders import Loader, Reread
from reverie.data.windows import packed, padded
from reverie.settings import DataSettings


@final
class UnrollQueue(Loader):
    """A column runs through the ends of episodes. It starts with the row that ended it in the batch before."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._batches: deque[Batch] = deque()

    def add(self, steps: Step, reread: Reread) -> None:
        self.lengths.append(len(steps.reward))

    def put(self, trails: Sequence[Step | None]) -> None:
        """None stands for an environment that has not begun."""
        rows = [trail and packed(trail) for trail in trails]
        filler = next(each for each in rows if each is not None)[:1]
        batch = padded([filler if each is None else each for each in rows], self._needs.window)
        batch.mask[:, [each is None for each in rows]] = False
        self._batches.append(batch)

    def sample(self, rng: np.random.Generator) -> Batch:
        return self._batches.popleft()
