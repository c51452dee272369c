"""Forecasting every row of a recording from those before it, to find what surprises the model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from reverie.core import Step
from reverie.datasets.conforming.episodes import conform_episode
from reverie.episode import Episode
from reverie.identification.state_space import from_json
from reverie.inference.snapshot import Snapshot
from reverie.replay.windows import pack_steps, pad_windows
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.uncertainty.calibration import stretch_std

Errors = Float[np.ndarray, "decisions dimensions"]
Series = Float[np.ndarray, " decisions"]
OneStepErrors = dict[str, tuple[Float[np.ndarray, "decisions ..."], Float[np.ndarray, "decisions ..."]]]

NEXT_ROW, THRESHOLD = "doubt/next_row", "doubt/surprise_threshold"
MOST_ROWS, MOST_PICTURES = 100_000, 2000
# A recording is read in pieces of one length, each of which repeats some rows to settle its belief.
_OVERLAP, _OVERLAPS_PER_PIECE = 16, 8
_LARGEST_ERROR = 1e9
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


def surprises_in(snapshot: Snapshot, episodes: Iterable[Episode]) -> Surprises:
    """Up to a limit of rows, from the first episode on."""
    env_spec, predicted = snapshot.belief_env_spec, snapshot.agent.spec.predicted
    left, errors = MOST_PICTURES if snapshot.agent.spec.has_pictures else MOST_ROWS, []
    for episode in episodes:
        part = conform_episode(env_spec, episode).part(0, min(left, len(episode) - episode.lacks_last_observation))
        errors.append(in_deviations(snapshot, one_step_errors(snapshot, env_spec.steps_of(part))))
        if not (left := left - len(part)):
            break
    names = [label for each in sorted(predicted, key=lambda each: each.name) for label in each.labels]
    threshold = snapshot.calibration.get(THRESHOLD)
    return Surprises(errors, names, None if threshold is None else float(threshold))


def one_step_errors(snapshot: Snapshot, steps: Step) -> OneStepErrors:
    """For each observation, its errors one row ahead and the model's own spread."""
    rows, key, pieces = pack_steps(steps), key_for(snapshot.config.seed, "forecast"), []
    overlap = max(_OVERLAP, 2 * snapshot.usual_context if snapshot.agent.settings.state_space else 0)
    size = _OVERLAPS_PER_PIECE * overlap
    for start in range(0, max(len(rows) - 1 - overlap, 1), size - 1 - overlap):
        piece = pad_windows([rows[start : start + size]], size).steps
        mean, std = jax.device_get(compiled.next_rows(snapshot.agent, snapshot.state, piece, key))
        new = slice(overlap if start else 0, len(rows) - 1 - start), 0
        pieces.append(
            {
                name: ((piece.observation[name][1:] - values)[new], std.observations[name][new])
                for name, values in mean.observations.items()
            }
        )
    misses: OneStepErrors = jax.tree.map(lambda *each: np.concatenate(each), *pieces)
    if text := snapshot.agent.settings.state_space:
        # Until the filter has found the state and filled its dead times, an error is no surprise.
        for errors, _ in misses.values():
            errors[: min(from_json(text).starting_rows, len(errors) // 4)] = 0
    return misses


def in_deviations(snapshot: Snapshot, misses: OneStepErrors) -> Errors:
    """A picture's is the root mean square of its errors, over that of their spread."""
    columns = []
    for name, (errors, std) in sorted(misses.items()):
        std = stretch_std(snapshot.calibration, f"{NEXT_ROW}/{name}", std[None])[0]
        if errors.ndim > 2:
            errors, std = (np.sqrt(np.mean(each**2, axis=(1, 2, 3)))[:, None] for each in (errors, std))
        # A cell without noise has no spread until it is calibrated.
        columns.append(np.abs(errors, dtype=float) / np.where(std > 0, std, np.median(np.abs(errors), axis=0) + 1e-30))
    return np.minimum(np.nan_to_num(np.hstack(columns), nan=np.inf), _LARGEST_ERROR)
