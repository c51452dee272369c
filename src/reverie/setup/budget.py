"""The limits of one call to `train` or `fit`."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reverie.core import Position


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

    @property
    def has_limit(self) -> bool:
        return any((self.steps, self.seconds, self.updates))

    def position(self, steps: int, updates: int, seconds: float) -> "Position":
        """All three count over resumes."""
        # `import reverie` does not wait for NumPy.
        import numpy as np

        from reverie.core import Position

        limits = (self.steps or math.inf, self.updates or math.inf, seconds + max(self.seconds_left, 1e-9))
        share = max(done / limit for done, limit in zip((steps, updates, seconds), limits, strict=True))
        return Position(np.int32(min(steps, 2**31 - 1)), np.float32(min(share, 1)))
