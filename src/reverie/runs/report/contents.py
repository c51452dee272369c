"""What a report shows, as plain arrays and text."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from reverie.core import Batch, Diagnostics, Spec
from reverie.runs.metrics import Row


@dataclass(frozen=True)
class Predictions:
    spec: Spec
    truth: Batch
    inputs: Batch
    """The truth as the model gets it, with frames blurred."""
    model: Diagnostics
    context: int
    are_held_out: bool
    """Whether the episodes are test episodes, which the model never trained on."""

    @property
    def rewarded(self) -> Bool[np.ndarray, "time batch"]:
        return self.truth.mask & ~self.truth.steps.is_first

    def shown(self, name: str) -> "Traces":
        """One observation in the newest of the longest windows."""
        lengths = np.sum(self.truth.mask, axis=0)
        window = int(np.argmax(lengths))
        recorded = (self.truth.steps.observation, self.inputs.steps.observation)
        sources = (*recorded, self.model.closed_loop, self.model.open_loop)
        return Traces(*(source[name][: lengths[window], window] for source in sources))


class Traces(NamedTuple):
    truth: Shaped[np.ndarray, "time ..."]
    seen: Shaped[np.ndarray, "time ..."]
    closed_loop: Shaped[np.ndarray, "time ..."]
    open_loop: Shaped[np.ndarray, "time ..."]


@dataclass(frozen=True)
class Contents:
    title: str
    facts: dict[str, str]
    settings: dict[str, object]
    rows: list[Row]
    seconds: dict[str, float]
    seconds_per_row: float | None
    clip: bytes | None
    predictions: Predictions | None
