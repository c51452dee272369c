"""Where recordings depart from what a model expects one row ahead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

Errors = Float[np.ndarray, "decisions dimensions"]
Series = Float[np.ndarray, " decisions"]

MOST_SPANS = 100
_SMOOTHED_ROWS, _GAP = 5, 10
_LEAST_THRESHOLD, _MARGIN, _TIMES_THE_MEDIAN = 3.0, 1.5, 5.0


def smoothed(errors: Errors) -> Series:
    """The root mean square of the surprise over a few rows, so that a slight but lasting fault stands out."""
    sums = np.convolve(errors.max(axis=1) ** 2, np.full(_SMOOTHED_ROWS, 1 / _SMOOTHED_ROWS))
    return np.sqrt(sums[_SMOOTHED_ROWS // 2 :][: len(errors)])


def threshold_from(held_out: Sequence[Errors]) -> float:
    return max(_LEAST_THRESHOLD, _MARGIN * float(np.quantile(np.concatenate(list(map(smoothed, held_out))), 0.995)))


@dataclass(frozen=True, eq=False)
class Surprises:
    episodes: list[Errors]
    """In standard deviations. Entry t is about the observation at row t + 1."""
    dimensions: list[str]
    known_threshold: float | None
    """From held-out data. Without one, the recording is compared with itself."""

    @property
    def threshold(self) -> float:
        if self.known_threshold is not None:
            return self.known_threshold
        usual = np.median(np.concatenate(list(map(smoothed, self.episodes))))
        return max(_LEAST_THRESHOLD, _TIMES_THE_MEDIAN * float(usual))

    def spans(self) -> list[dict[str, Any]]:
        """In order. Each runs from the first to the last of its rows that pass the threshold on their own."""
        spans, threshold = [], self.threshold
        for episode, errors in enumerate(self.episodes):
            rows = np.flatnonzero((smoothed(errors) > threshold) & (errors.max(axis=1) > threshold))
            for span in np.split(rows, np.flatnonzero(np.diff(rows) > _GAP) + 1) if len(rows) else []:
                spans.append(
                    {
                        "episode": episode,
                        "first_row": int(span[0]) + 1,
                        "last_row": int(span[-1]) + 1,
                        "peak": float(errors[span].max()),
                        "observation": self.dimensions[int(np.sum(errors[span] ** 2, axis=0).argmax())],
                    }
                )
        return spans

    def to_json(self) -> dict[str, Any]:
        spans = self.spans()
        kept = sorted(sorted(range(len(spans)), key=lambda index: -spans[index]["peak"])[:MOST_SPANS])
        return {
            "rows": sum(map(len, self.episodes)),
            "mean": float(np.concatenate(self.episodes).max(axis=1).mean()),
            "threshold": self.threshold,
            "count": len(spans),
            "spans": [spans[index] for index in kept],
        }

    def arrays(self) -> dict[str, np.ndarray]:
        lengths = list(map(len, self.episodes))
        return {
            "surprise/episode": np.repeat(np.arange(len(lengths)), lengths),
            "surprise/row": np.concatenate([np.arange(length) + 1 for length in lengths]),
            "surprise/value": np.concatenate(self.episodes).max(axis=1).astype(np.float32),
        }
