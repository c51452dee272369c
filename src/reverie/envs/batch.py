"""Stepping several environments at once."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from reverie.core import Episode, Spec, Step
from reverie.envs.recorder import Recorder


class EnvBatch:
    """Environments that run their episodes side by side. Each is idle until it is told to begin."""

    def __init__(self, recorders: Sequence[Recorder], spec: Spec, width: int) -> None:
        self.recorders = recorders
        self._spec = spec
        self._width = width

    @property
    def running(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.arrival is not None]

    @property
    def idle(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.arrival is None]

    def arrivals(self) -> Step:
        """Always `width` rows, so that acting is compiled once. Idle rows are blank."""
        batch = self._spec.blank_step(self._width)
        batch.is_first[:] = True
        columns = batch.columns()
        for row, recorder in enumerate(self.recorders):
            if recorder.arrival is not None:
                for name, values in recorder.arrival.columns().items():
                    columns[name][row] = values[0]
        return batch

    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        """Each episode is handed over as it ends, so that an error in a later environment cannot lose it."""
        for recorder, action in zip(self.recorders, actions, strict=False):
            if recorder.arrival is not None and (episode := recorder.advance(action)) is not None:
                yield episode
