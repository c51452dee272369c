"""The free simulation of a whole episode: a forecast from its first rows and all its inputs, beside what happened."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from reverie.core import Step
from reverie.datasets.conforming.episodes import conform_episode
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.inference.forecasts import futures_of
from reverie.inference.snapshot import Snapshot

Arrays = dict[str, Float[np.ndarray, "rows ..."]]
Scores = dict[str, Float[np.ndarray, "..."]]

LEVEL = 0.9


@dataclass(frozen=True, eq=False)
class Simulation:
    """Each array has one row for each of the episode's rows after the context. Scores are for each observed number."""

    observations: Arrays
    observations_std: Arrays
    truth: Arrays
    times: Float[np.ndarray, " rows"]
    """Seconds since the episode began, or else rows, where the logs have no clock."""

    @property
    def errors(self) -> Arrays:
        """The truth minus the forecast."""
        return {name: self.truth[name] - values for name, values in self.observations.items()}

    @property
    def rmse(self) -> Scores:
        """The root mean squared error."""
        return {name: np.sqrt(np.mean(np.square(each, dtype=float), axis=0)) for name, each in self.errors.items()}

    @property
    def fit(self) -> Scores:
        """In per cent: 100 is exact, and 0 is no better than the truth's mean. It is NaN for a constant."""
        return {name: fit_in_per_cent(self.truth[name], values) for name, values in self.observations.items()}

    @property
    def coverage(self) -> Scores:
        """The share of rows that lie in the 90% interval."""
        reach = {name: ndtri(0.5 + LEVEL / 2) * std for name, std in self.observations_std.items()}
        return {name: np.mean(np.abs(each) <= reach[name], axis=0) for name, each in self.errors.items()}


def fit_in_per_cent(
    truth: Float[np.ndarray, "rows ..."], guess: Float[np.ndarray, "rows ..."]
) -> Float[np.ndarray, "..."]:
    spread = np.std(truth, axis=0, dtype=float)
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.sqrt(np.mean(np.square(truth - guess, dtype=float), axis=0))
    return 100 * (1 - error / np.where(spread > 0, spread, np.nan))


def simulated_steps(snapshot: Snapshot, episode: Episode, context: int) -> Step:
    """The rows of the episode that can be compared with a forecast."""
    env_spec = snapshot.belief_env_spec
    if env_spec.has_pictures or env_spec.spec.texts:
        raise ReverieError(
            "Only observed numbers can be simulated for a whole episode. For pictures or text, use predict."
        )
    rows = len(episode) + 1 - (episode.lacks_last_observation or env_spec.actions_lead)
    if context >= rows:
        raise ReverieError(
            f"A context of {context:,} rows leaves none of the episode's {rows:,} to forecast. Lower it."
        )
    return env_spec.steps_from(conform_episode(env_spec, episode), 0, rows)


def simulate(snapshot: Snapshot, episode: Episode, context: int) -> Simulation:
    env_spec, steps = snapshot.env_spec, simulated_steps(snapshot, episode, context)
    ahead = steps.rows(slice(context, None))
    mean, std, *_ = futures_of(snapshot, [steps.rows(slice(context))], [ahead], 0)
    codecs = [codec for codec in env_spec.observation_codecs if codec.name not in env_spec.disturbances]

    def shown(packed: dict[str, Any]) -> Arrays:
        named = env_spec.unpack(packed)
        shapes = {each.name: (-1,) if each.categories else each.shape for each in codecs}
        return {name: np.array(named[name]).reshape(len(ahead.reward), *shape) for name, shape in shapes.items()}

    forecast, spread = (shown({name: rows[:, 0] for name, rows in each.observations.items()}) for each in (mean, std))
    times = np.arange(context, len(steps.reward)) * (env_spec.seconds_per_row or 1.0)
    return Simulation(forecast, spread, shown(ahead.observation), times)
