"""Forecasting every row of a recording from those before it, to find what surprises the model."""

from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Float

from reverie.core import Episode, Step
from reverie.datasets.conforming.episodes import conform_episode
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprises import Errors, Surprises
from reverie.replay.windows import pack_steps, pad_windows
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.uncertainty.calibration import stretch_std

Misses = dict[str, tuple[Float[np.ndarray, "decisions ..."], Float[np.ndarray, "decisions ..."]]]

NEXT_ROW, THRESHOLD = "doubt/next_row", "doubt/surprise_threshold"
MOST_ROWS, MOST_PICTURES = 100_000, 2000
# A recording is read in pieces of one length, each of which repeats some rows to settle its belief.
_PIECE, _OVERLAP = 128, 16
_LARGEST_ERROR = 1e9


def surprises_in(snapshot: Snapshot, episodes: Iterable[Episode]) -> Surprises:
    """Up to a limit of rows, from the first episode on."""
    env_spec, predicted = snapshot.belief_env_spec, snapshot.agent.spec.predicted
    left, errors = MOST_PICTURES if any(each.kind == "image" for each in predicted) else MOST_ROWS, []
    for episode in episodes:
        part = conform_episode(env_spec, episode).part(0, min(left, len(episode) - episode.lacks_last_observation))
        errors.append(in_deviations(snapshot, misses_in(snapshot, env_spec.steps_of(part))))
        if not (left := left - len(part)):
            break
    names = [label for each in sorted(predicted, key=lambda each: each.name) for label in each.labels]
    threshold = snapshot.calibration.get(THRESHOLD)
    return Surprises(errors, names, None if threshold is None else float(threshold))


def misses_in(snapshot: Snapshot, steps: Step) -> Misses:
    """For each observation, its errors one row ahead and the model's own spread."""
    rows, key, pieces = pack_steps(steps), key_for(snapshot.config.seed, "forecast"), []
    for start in range(0, max(len(rows) - 1 - _OVERLAP, 1), _PIECE - 1 - _OVERLAP):
        piece = pad_windows([rows[start : start + _PIECE]], _PIECE).steps
        mean, std = jax.device_get(compiled.next_rows(snapshot.agent, snapshot.state, piece, key))
        new = slice(_OVERLAP if start else 0, len(rows) - 1 - start), 0
        pieces.append(
            {
                name: ((piece.observation[name][1:] - values)[new], std.observations[name][new])
                for name, values in mean.observations.items()
            }
        )
    return jax.tree.map(lambda *each: np.concatenate(each), *pieces)


def in_deviations(snapshot: Snapshot, misses: Misses) -> Errors:
    """A picture's is the root mean square of its errors, over that of their spread."""
    columns = []
    for name, (errors, std) in sorted(misses.items()):
        std = stretch_std(snapshot.calibration, f"{NEXT_ROW}/{name}", std[None])[0]
        if errors.ndim > 2:
            errors, std = (np.sqrt(np.mean(each**2, axis=(1, 2, 3)))[:, None] for each in (errors, std))
        # A cell without noise has no spread until it is calibrated.
        columns.append(np.abs(errors, dtype=float) / np.where(std > 0, std, np.median(np.abs(errors), axis=0) + 1e-30))
    return np.minimum(np.nan_to_num(np.hstack(columns), nan=np.inf), _LARGEST_ERROR)
