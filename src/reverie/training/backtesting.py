"""Forecasting evenly spaced windows of recorded episodes."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from reverie.core import Episode, Step
from reverie.data.reading import LazyEpisodes
from reverie.envs.interface import Interface
from reverie.envs.logged import conformed
from reverie.errors import ReverieError
from reverie.runs.backtest import Backtest, Compared, window_starts
from reverie.runs.progress import say
from reverie.training.forecasts import futures_of
from reverie.training.holdout import part_of
from reverie.training.snapshot import Snapshot

_WINDOWS, _PICTURE_WINDOWS = 128, 16
# Long horizons, large pictures and many samples get fewer windows.
_MOST_NUMBERS = 2**25


def backtest(
    snapshot: Snapshot, name: str, episodes: LazyEpisodes, context: int, horizon: int, samples: int
) -> Backtest:
    spec, first = snapshot.agent.spec, episodes[0]
    interface = replace(snapshot.interface, has_rewards=spec.has_rewards and first.rewards is not None)
    numbers = sum(math.prod(each.shape) for each in spec.inputs) * (context + horizon * (samples + 3))
    most = _PICTURE_WINDOWS if any(sensor.picture for sensor in interface.sensors) else _WINDOWS
    starts = window_starts(episodes.lengths, context + horizon, max(1, min(most, _MOST_NUMBERS // numbers)))
    try:
        windows = list(_windows(interface, episodes, starts, context + horizon))
    except ReverieError as error:
        raise ReverieError(f"{name} does not fit this run. {error}") from error
    _tell_of_renaming(interface, name, first)
    if short := sum(length + 1 < context + horizon for length in episodes.lengths):
        say(f"{name}: {short:,} of {len(episodes):,} episodes are shorter than a window, and are left out.")
    say(f"{name}: forecasting {horizon:,} rows in each of {len(starts):,} evenly spaced windows")
    seen, ahead = ([_rows(each, part) for each in windows] for part in (slice(context), slice(context, None)))
    mean, std, drawn = futures_of(snapshot, seen, ahead, samples)

    def compared(recorded: Callable[[Step], Any], predicted: Callable[[Any], Any]) -> Compared:
        truth = np.stack([recorded(window) for window in windows])
        centre, spread = (np.moveaxis(predicted(each), 1, 0) for each in (mean, std))
        futures = np.moveaxis(predicted(drawn), 2, 0)
        if truth.dtype == np.uint8:
            centre, futures = np.clip(centre, 0, 255), np.clip(futures, 0, 255)
        if not np.isfinite(centre).all():
            warnings.warn(f"A forecast of {name} is not finite. Shorten the horizon, or fit for longer.", stacklevel=2)
        return Compared(truth[:, :context], truth[:, context:], centre, spread, futures)

    def observed(key: str) -> Compared:
        return compared(lambda steps: steps.observation[key], lambda outcome: outcome.observations[key])

    reward = compared(lambda steps: steps.reward, lambda outcome: outcome.rewards) if interface.has_rewards else None
    return Backtest(starts, {each.name: observed(each.name) for each in spec.predicted}, reward)


def _windows(
    interface: Interface, episodes: LazyEpisodes, starts: Int[np.ndarray, "windows 2"], rows: int
) -> Iterator[Step]:
    """Only one episode is in memory at a time."""
    for index, places in itertools.groupby(starts.tolist(), lambda place: place[0]):
        episode = conformed(interface, episodes[index])
        for _, start in places:
            # From a row earlier, as a row arrives with the action and reward that led to it.
            steps = interface.steps_of(part_of(episode, max(start - 1, 0), start + rows - 1))
            yield _rows(steps, slice(-rows, None))


def _rows(steps: Step, part: slice) -> Step:
    return Step.from_columns({name: column[part].copy() for name, column in steps.columns().items()})


def _tell_of_renaming(interface: Interface, name: str, episode: Episode) -> None:
    theirs, ours = [*episode.observations, *episode.disturbances], [sensor.name for sensor in interface.sensors]
    if not set(ours) <= set(theirs):
        say(f"{name}: no name matches, so {', '.join(theirs)} is read as the run's {', '.join(ours)}, by position.")
    elif unused := [each for each in theirs if each not in ours]:
        say(f"{name}: the run does not read {', '.join(unused)}.")
