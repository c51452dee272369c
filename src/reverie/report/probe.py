"""Linear probes: how well a run's belief predicts recorded quantities that the agent never reads."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.reading import LazyEpisodes
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.inference.forecasts import features_of
from reverie.inference.snapshot import Snapshot
from reverie.text import is_text

_ROWS, _PICTURE_ROWS, _FEWEST_EPISODES = 16_384, 4_096, 4
# A larger array is a picture or a map, and no quantity to read off.
_LARGEST_QUANTITY = 256
Table = Float[np.ndarray, "rows columns"]

_HELD_OUT_SHARE, _FEWEST_ROWS = 0.25, 20
_PENALTIES = np.logspace(-6, 2, 9)


class Probed(NamedTuple):
    size: int
    r_squared: float | None
    """The mean over the dimensions that vary in the held-out rows. None where none does."""


class Probe(NamedTuple):
    source: str
    quantities: dict[str, Probed]
    fitted_rows: int
    held_out_rows: int


def probe_run(snapshot: Snapshot, source: str, episodes: LazyEpisodes) -> Probe:
    env_spec = snapshot.belief_env_spec
    most_rows = _PICTURE_ROWS if env_spec.has_pictures else _ROWS
    count = min(len(episodes), max(_FEWEST_EPISODES, int(most_rows / (1 + np.mean(episodes.lengths)))))
    longest = most_rows // min(count, _FEWEST_EPISODES) - 1
    features, quantities = [], dict[str, list[Table]]()
    for index in np.linspace(0, len(episodes) - 1, count).round().astype(int).tolist():
        episode = episodes[index]
        episode = episode.part(0, min(len(episode), longest))
        for name, rows in _unread(snapshot.env_spec, source, episode).items():
            quantities.setdefault(name, []).append(rows.reshape(len(rows), -1))
        # The first row has no history, and no reward.
        features.append(features_of(snapshot, [env_spec.steps_of(conform_episode(env_spec, episode))])[0][1:])
    return probe(source, features, quantities)


def _unread(env_spec: EnvironmentSpec, source: str, episode: Episode) -> Recorded:
    arrays, inputs = episode.observations | episode.disturbances, [codec.name for codec in env_spec.observation_codecs]
    if missing := [name for name in inputs if name not in arrays]:
        raise ReverieError(
            f"The probe reads {', '.join(map(repr, arrays))} from {source}, but not {missing[0]!r}, which the run "
            "needs. Give data with the run's inputs under their own names, and list them in any --observations."
        )
    unread = {
        name: rows[1:]
        for name, rows in arrays.items()
        if name not in inputs and not is_text(rows) and 0 < math.prod(rows.shape[1:]) <= _LARGEST_QUANTITY
    }
    if episode.rewards is not None and not env_spec.has_rewards:
        unread.setdefault("reward", episode.rewards)
    if not unread:
        raise ReverieError(
            f"{source} holds no quantity that the run does not already read. "
            f"Give data with a further column, or array of up to {_LARGEST_QUANTITY} numbers a row."
        )
    for name, rows in unread.items():
        if not np.isfinite(rows).all():
            raise ReverieError(f"{name!r} in {source} holds NaN or infinity. Leave it out with --observations.")
    return unread


def probe(source: str, features: Sequence[Table], quantities: Mapping[str, Sequence[Table]]) -> Probe:
    """One table for each episode. The last episodes are held out, or the end of a single one."""
    inputs = np.concatenate(features).astype(float)
    held_episodes = max(1, round(_HELD_OUT_SHARE * len(features)))
    split = sum(map(len, features[:-held_episodes])) or round((1 - _HELD_OUT_SHARE) * len(inputs))
    if split < _FEWEST_ROWS or len(inputs) - split < 2:
        raise ReverieError(
            f"{source} gives the probe {split} rows to fit and {len(inputs) - split} to score. "
            f"Give enough data for {_FEWEST_ROWS} and 2."
        )
    tuning = round((1 - _HELD_OUT_SHARE) * split)
    trial, final = _Ridge(inputs[:tuning]), _Ridge(inputs[:split])
    results = {}
    for name, tables in quantities.items():
        targets = np.concatenate(tables).astype(float)
        # The penalty is chosen without the rows that are scored.
        guesses = np.stack([trial.predict(targets[:tuning], inputs[tuning:split], each) for each in _PENALTIES])
        penalties = _PENALTIES[np.mean((guesses - targets[tuning:split]) ** 2, axis=1).argmin(axis=0)]
        truth = targets[split:]
        errors = np.mean((final.predict(targets[:split], inputs[split:], penalties) - truth) ** 2, axis=0)
        varies = np.ptp(truth, axis=0) > 0
        score = float(np.mean(1 - errors[varies] / truth.var(axis=0)[varies])) if varies.any() else None
        results[name] = Probed(targets.shape[1], score)
    return Probe(source, results, split, len(inputs) - split)


class _Ridge:
    """On standardised inputs. One decomposition serves every target and penalty."""

    def __init__(self, inputs: Table) -> None:
        self._centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
        self._scale = np.where(spread > 1e-6 * spread.max(), spread, np.inf)
        self._inputs = (inputs - self._centre) / self._scale
        self._variances, self._axes = np.linalg.eigh(self._inputs.T @ self._inputs / len(inputs))

    def predict(self, targets: Table, inputs: Table, penalty: float | Float[np.ndarray, " columns"]) -> Table:
        mean = targets.mean(axis=0)
        covariances = self._axes.T @ (self._inputs.T @ (targets - mean)) / len(targets)
        weights = self._axes @ (covariances / (self._variances[:, None] + penalty))
        return mean + (inputs - self._centre) / self._scale @ weights
