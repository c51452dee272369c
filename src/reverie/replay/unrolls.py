"""On-policy data: a queue of what each environment has just seen."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import final

import numpy as np

from reverie.core import Batch, DataNeeds, Spec, Step
from reverie.replay.loaders import Loader, Reread
from reverie.replay.windows import pack_steps, pad_windows
from reverie.settings import DataSettings


@final
class UnrollQueue(Loader):
    """A column runs through the ends of episodes. It starts with the row that ended it in the batch before."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._batches: deque[Batch] = deque()

    def add(self, steps: Step, reread: Reread) -> None:
        self.lengths.append(len(steps.reward))

    def unroll_of(self, trails: Sequence[Step | None], spec: Spec) -> Batch:
        """None stands for an environment that has not begun."""
        batch = pad_windows([pack_steps(trail or spec.blank_step(1)) for trail in trails], self._needs.window)
        batch.mask[:, [each is None for each in trails]] = False
        return batch

    def put(self, unrolls: Batch) -> None:
        """Those of all the processes, along a further first axis."""
        columns = {name: np.concatenate(each, axis=1) for name, each in unrolls.steps.columns().items()}
        self._batches.append(Batch(Step.from_columns(columns), np.concatenate(unrolls.mask, axis=1)))

    def sample(self, rng: np.random.Generator) -> Batch:
        return self._batches.popleft()
