"""The limits of one call to `train` or `fit`."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    steps: int | None
    """The total over all resumes."""
    seconds: float | None
    started: float
    updates: int | None = None
    """For a fit, the total over all resumes."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float:
        return math.inf if self.seconds is None else self.seconds - self.elapsed

    def covers(self, steps: int) -> bool:
        return self.steps is not None and steps >= self.steps
