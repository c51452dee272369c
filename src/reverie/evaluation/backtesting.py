"""Forecasting evenly spaced windows of recorded episodes."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from reverie.core import Episode, Step
from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.reading import LazyEpisodes, observed_lengths
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.evaluation.backtest import Backtest, Compared, window_starts
from reverie.inference.forecasts import futures_of
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprise import Surprises, surprises_in
from reverie.names import places_of, some
from reverie.runs.progress import say

_WINDOWS, _PICTURE_WINDOWS = 128, 16
# Long horizons, large pictures and many samples get fewer windows.
_MOST_NUMBERS = 2**25


def backtest(
    snapshot: Snapshot, name: str, episodes: LazyEpisodes, context: int, horizon: int, samples: int
) -> tuple[Backtest, Surprises]:
    most = _PICTURE_WINDOWS if snapshot.env_spec.has_pictures else _WINDOWS
    try:
        conform_episode(snapshot.belief_env_spec, episodes[0])
        _tell_of_renaming(snapshot.env_spec, name, episodes[0])
        if short := sum(length + 1 < context + horizon for length in observed_lengths(episodes)):
            say(f"{name}: {short:,} of {len(episodes):,} episodes are shorter than a window, and are left out.")
        say(f"{name}: forecasting {horizon:,} rows in evenly spaced windows")
        result = backtest_on(snapshot, episodes, context, horizon, samples, most)
        surprises = surprises_in(snapshot, episodes)
    except ReverieError as error:
        raise ReverieError(f"{name} does not fit this run. {error}") from error
    if not all(np.isfinite(each.mean).all() for _, each in result.labelled()):
        warnings.warn(f"A forecast of {name} is not finite. Shorten the horizon, or fit for longer.", stacklevel=2)
    return _by_observation(result, snapshot.env_spec), surprises


def _by_observation(result: Backtest, env_spec: EnvironmentSpec) -> Backtest:
    parts = result.observations.items()
    unpacked = [env_spec.unpack({name: vars(each)[key.name] for name, each in parts}) for key in fields(Compared)]
    return replace(result, observations={name: Compared(*(each[name] for each in unpacked)) for name in unpacked[0]})


def backtest_on(
    snapshot: Snapshot,
    episodes: Sequence[Episode],
    context: int,
    horizon: int,
    samples: int,
    most: int,
    with_pictures: bool = True,
) -> Backtest:
    spec = snapshot.agent.spec
    env_spec = replace(snapshot.env_spec, has_rewards=snapshot.knows_rewards and episodes[0].rewards is not None)
    numbers = sum(math.prod(each.shape) for each in spec.inputs) * (context + horizon)
    if with_pictures:
        numbers += sum(math.prod(each.shape) for each in spec.inputs) * horizon * (samples + 2)
        numbers *= snapshot.agent.settings.model.members
    starts = window_starts(observed_lengths(episodes), context + horizon, max(1, min(most, _MOST_NUMBERS // numbers)))
    windows = list(_windows(env_spec, episodes, starts, context + horizon))
    seen, ahead = ([_rows(each, part) for each in windows] for part in (slice(context), slice(context, None)))
    mean, std, drawn, disagreement = futures_of(snapshot, seen, ahead, samples, with_pictures)

    def compare(recorded: Callable[[Step], Any], predicted: Callable[[Any], Any]) -> Compared:
        truth = np.stack([recorded(window) for window in windows])
        centre, spread = (np.moveaxis(predicted(each), 1, 0) for each in (mean, std))
        futures = np.moveaxis(predicted(drawn), 2, 0)
        if truth.dtype == np.uint8:
            centre, futures = np.clip(centre, 0, 255), np.clip(futures, 0, 255)
        return Compared(truth[:, :context], truth[:, context:], centre, spread, futures)

    def observed(key: str) -> Compared:
        return compare(lambda steps: steps.observation[key], lambda outcome: outcome.observations[key])

    reward = compare(lambda steps: steps.taught_reward, lambda each: each.rewards) if env_spec.has_rewards else None
    observations = {each.name: observed(each.name) for each in spec.predicted if each.name in mean.observations}
    planned = env_spec.action_codec.from_agent(np.concatenate([each.action for each in ahead]))
    by_name = planned.reshape(len(ahead), horizon, -1).transpose(2, 0, 1)
    actions = dict(zip(env_spec.action_codec.names, by_name, strict=False))
    return Backtest(starts, observations, reward, None if disagreement is None else np.asarray(disagreement).T, actions)


def _windows(
    env_spec: EnvironmentSpec, episodes: Sequence[Episode], starts: Int[np.ndarray, "windows 2"], rows: int
) -> Iterator[Step]:
    """Only one episode is in memory at a time."""
    for index, places in itertools.groupby(starts.tolist(), lambda place: place[0]):
        episode = conform_episode(env_spec, episodes[index])
        for _, start in places:
            # From a row earlier, as a row arrives with the action and reward that led to it.
            steps = env_spec.steps_of(episode.part(max(start - 1, 0), start + rows - 1))
            yield _rows(steps, slice(-rows, None))


def _rows(steps: Step, part: slice) -> Step:
    return Step.from_columns({name: column[part].copy() for name, column in steps.columns().items()})


def _tell_of_renaming(env_spec: EnvironmentSpec, name: str, episode: Episode) -> None:
    theirs, ours = [*episode.observations, *episode.disturbances], [codec.name for codec in env_spec.observation_codecs]
    if not set(ours) <= set(theirs):
        say(f"{name}: no name matches, so {', '.join(theirs)} is read as the run's {', '.join(ours)}, by position.")
    elif unused := sorted(set(theirs) - set(ours), key=theirs.index):
        say(f"{name}: the run does not read {some(unused, 12)}.")
    if (given := episode.action_names) and (known := env_spec.action_codec.names) and not places_of(known, given):
        say(f"{name}: {given[0]} is read as the run's only action, {known[0]}.")
