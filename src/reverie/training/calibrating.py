"""Fitting the spread of a run's forecasts, and its threshold of surprise, to its held-out or test episodes."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from reverie.core import Episode
from reverie.data.episode_folder import EpisodeFolder
from reverie.runs.backtest import CONTEXT, Backtest
from reverie.runs.surprises import threshold_from
from reverie.training.averaging import Arrays
from reverie.training.backtesting import compared_on
from reverie.training.forecasts import FORECAST
from reverie.training.holdout import part_of
from reverie.training.journal import stored_episodes
from reverie.training.snapshot import Snapshot
from reverie.training.surprise import NEXT_ROW, THRESHOLD, in_deviations, misses_in
from reverie.uncertainty.calibration import Stretch, stretched

_MOST_EPISODES, _HORIZON, _PICTURE_HORIZON = 20, 32, 16
_WINDOWS, _PICTURE_WINDOWS = 256, 16
_MOST_ROWS, _MOST_PICTURES = 20_000, 500
_FEWEST_ROWS = 10


def held_out(snapshot: Snapshot) -> list[Episode]:
    """The newest of them."""
    stored = stored_episodes(EpisodeFolder(snapshot.folder.test_episodes), snapshot.interface, newest_first=True)
    return [episode for _, episode in itertools.islice(stored, _MOST_EPISODES)]


def held_out_backtest(snapshot: Snapshot, episodes: list[Episode]) -> Backtest | None:
    """Windows take up at most half of a usual episode, so that they differ. None if there are too few rows."""
    lengths = list(map(len, episodes))
    if sum(lengths) < _FEWEST_ROWS:
        return None
    rows = max(2, sorted(lengths)[len(lengths) // 2] // 2 + 1)
    context, has_pictures = min(CONTEXT, max(1, rows // 3)), snapshot.interface.has_pictures
    horizon = min(_PICTURE_HORIZON if has_pictures else _HORIZON, rows - context)
    return compared_on(snapshot, episodes, lengths, context, horizon, 0, _PICTURE_WINDOWS if has_pictures else _WINDOWS)


def calibration_of(snapshot: Snapshot, learned_from: Iterable[Episode]) -> Arrays:
    """For a snapshot that has none yet. It is empty where too little was held out.

    A few held-out episodes are a noisy guide, so they correct a first fit to the far more that were learned from.
    """
    episodes, arrays = held_out(snapshot), Arrays()
    if not (tested := held_out_backtest(snapshot, episodes)):
        return {}
    known, (_, some) = list(itertools.islice(learned_from, _MOST_EPISODES)), tested.labelled()[0]
    lengths, sizes = list(map(len, known)), (some.context.shape[1], some.target.shape[1])
    stages = [(tested, episodes)]
    if max(lengths, default=0) + 1 >= sum(sizes):
        stages.insert(0, (compared_on(snapshot, known, lengths, *sizes, 0, len(tested.starts)), known))
    for stage, (result, source) in enumerate(stages):
        for name, each in result.by_name().items():
            errors, std = np.moveaxis(each.target - each.mean, 1, 0), np.moveaxis(each.std, 1, 0)
            stretch = Stretch.fitted(errors, stretched(arrays, f"{FORECAST}/{name}", std), sum(map(len, source)))
            arrays |= stretch.to_arrays(f"{FORECAST}/{name}/{stage}")

    rows = (_MOST_PICTURES if snapshot.interface.has_pictures else _MOST_ROWS) // len(episodes)
    parts = (part_of(episode, 0, min(rows, len(episode))) for episode in episodes)
    misses = [misses_in(snapshot, snapshot.interface.steps_of(part)) for part in parts]
    for name in misses[0]:
        errors, std = (np.concatenate(column)[None] for column in zip(*(each[name] for each in misses), strict=True))
        arrays |= Stretch.fitted(errors, std, errors.shape[1]).to_arrays(f"{NEXT_ROW}/{name}/0")
    calibrated = replace(snapshot, checkpoint=replace(snapshot.checkpoint, arrays=arrays))
    return arrays | {THRESHOLD: np.array(threshold_from([in_deviations(calibrated, each) for each in misses]))}
