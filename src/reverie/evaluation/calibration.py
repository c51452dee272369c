"""Fitting the spread of a run's forecasts, and its threshold of surprise, to its held-out or test episodes."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from reverie.core import Step
from reverie.datasets.reading import observed_lengths
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.episode import Episode
from reverie.evaluation.backtest import Backtest, Compared, backtest_on, window_starts
from reverie.inference.forecasts import ACTION_RANGE, FORECAST, GROWTH, means_of
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprise import NEXT_ROW, THRESHOLD, in_deviations, one_step_errors, threshold_from
from reverie.replay.windows import pack_steps, pad_windows
from reverie.runtime.averaging import Arrays
from reverie.uncertainty.calibration import Stretch, stretch_std
from reverie.uncertainty.growth import Growth

_MOST_EPISODES, _HORIZON, _PICTURE_HORIZON = 20, 32, 16
_WINDOWS, _PICTURE_WINDOWS = 256, 16
_MOST_ROWS, _MOST_PICTURES = 20_000, 500
_FEWEST_ROWS, _LONGEST_SIMULATION, _SIMULATED_ROWS = 10, 2**15, 2**17


def held_out_episodes(snapshot: Snapshot) -> list[Episode]:
    """The newest of the test episodes, which in a fit are the held-out logs."""
    stored = stored_episodes(EpisodeFolder(snapshot.folder.test_episodes), snapshot.env_spec, newest_first=True)
    return [episode for _, episode in itertools.islice(stored, _MOST_EPISODES)]


def held_out_backtest(snapshot: Snapshot) -> Backtest | None:
    """None without a trained model, or if there are too few rows."""
    episodes = held_out_episodes(snapshot) if _has_trained_model(snapshot) else []
    lengths = observed_lengths(episodes)
    if sum(lengths) < _FEWEST_ROWS:
        return None
    return _backtest(snapshot, episodes, *_window_of(snapshot, lengths), with_pictures=snapshot.env_spec.has_pictures)


def with_calibration(snapshot: Snapshot) -> Snapshot:
    """A run calibrates only the checkpoint that it ends with. Any other is calibrated when it is first needed."""
    if not needs_calibration(snapshot):
        return snapshot
    stored = stored_episodes(EpisodeFolder(snapshot.folder.episodes), snapshot.env_spec, newest_first=True)
    return _with_arrays(snapshot, snapshot.checkpoint.arrays | calibration_of(snapshot, (each for _, each in stored)))


def needs_calibration(snapshot: Snapshot) -> bool:
    is_wanted = snapshot.agent.settings.uncertainty.calibrate and bool(snapshot.agent.spec.predicted)
    return is_wanted and _has_trained_model(snapshot) and not snapshot.calibration


def _has_trained_model(snapshot: Snapshot) -> bool:
    return snapshot.agent.settings.has_model and snapshot.checkpoint.updates > 0


def calibration_of(snapshot: Snapshot, learned_from: Iterable[Episode]) -> Arrays:
    """The calibration arrays for a snapshot that has none yet. Empty where there are too few rows.

    A few held-out episodes are a noisy guide, so they correct a first fit to the far more that were learned from.
    """
    snapshot = snapshot.validated
    known, arrays = list(itertools.islice(learned_from, _MOST_EPISODES)), Arrays()
    sources = [each for each in (known, held_out_episodes(snapshot)) if sum(observed_lengths(each)) >= _FEWEST_ROWS]
    if not sources:
        return {}
    episodes, (context, horizon) = sources[-1], _window_of(snapshot, observed_lengths(sources[-1]))
    sources = [each for each in sources if max(observed_lengths(each)) + 1 >= context + horizon]
    for stage, source in enumerate(sources):
        results = dict[str, Compared]()
        # Pictures are slow to forecast, and a few windows give enough pixels. Vectors need many windows.
        for with_pictures in (True, False) if snapshot.env_spec.has_pictures else (False,):
            results |= _backtest(snapshot, source, context, horizon, with_pictures).by_name()
        for name, each in results.items():
            errors, std = np.moveaxis(each.target - each.mean, 1, 0), np.moveaxis(each.std, 1, 0)
            stretch = Stretch.fit(errors, stretch_std(arrays, f"{FORECAST}/{name}", std), sum(map(len, source)))
            arrays |= stretch.to_arrays(f"{FORECAST}/{name}/{stage}")

    if not snapshot.env_spec.has_pictures:
        arrays |= _growth(snapshot, sources, context)

    rows = (_MOST_PICTURES if snapshot.env_spec.has_pictures else _MOST_ROWS) // len(episodes)
    lengths = zip(episodes, observed_lengths(episodes), strict=True)
    parts = (each.part(0, min(rows, length)) for each, length in lengths if length)
    misses = [one_step_errors(snapshot, snapshot.env_spec.steps_of(part)) for part in parts]
    for name in misses[0]:
        errors, std = (np.concatenate(column)[None] for column in zip(*(each[name] for each in misses), strict=True))
        arrays |= Stretch.fit(errors, std, errors.shape[1]).to_arrays(f"{NEXT_ROW}/{name}/0")
    surprises = [in_deviations(_with_arrays(snapshot, arrays), each) for each in misses]
    return arrays | {THRESHOLD: np.array(threshold_from(surprises))}


def _growth(snapshot: Snapshot, sources: list[list[Episode]], context: int) -> Arrays:
    """From free simulations of the last source, which the first continues. Shorter contexts find less of a state."""
    env_spec, arrays = snapshot.env_spec, Arrays()
    logs = [[env_spec.steps_from(each, 0, _LONGEST_SIMULATION) for each in source] for source in sources]
    padding = context, max(len(steps.reward) for source in logs for steps in source)
    short = [rows for rows in (1, 3, 10) if rows < context and snapshot.agent.settings.state_space]
    for rows in (*short, context):
        *fitted, last = (_errors_by_horizon(snapshot, source, rows, padding) for source in logs)
        for name, growth in last.items():
            arrays[f"{GROWTH}/{name}/{rows}"] = (growth.continued_by(fitted[0][name]) if fitted else growth).stds
    actions = np.concatenate([steps.action[1:] for source in logs for steps in source])
    return arrays | {ACTION_RANGE: np.array([actions.min(axis=0), actions.max(axis=0)])}


def _errors_by_horizon(
    snapshot: Snapshot, logs: list[Step], context: int, padding: tuple[int, int]
) -> dict[str, Growth]:
    """From evenly spaced rows, each to its episode's end. `padding` holds the longest context and episode."""
    first, count = padding[0], int(np.clip(_SIMULATED_ROWS // padding[1], 8, 64))
    lengths = [len(steps.reward) - 1 - (steps.is_observed is not None and not steps.is_observed[-1]) for steps in logs]
    starts = window_starts(lengths, first + max((max(lengths) + 1 - first) // 8, 1), count)
    starts = np.resize(starts, (count, 2)).tolist()
    seen = [logs[index].rows(slice(start + first - context, start + first)) for index, start in starts]
    ahead = [logs[index].rows(slice(start + first, None)) for index, start in starts]
    truth = pad_windows(list(map(pack_steps, ahead)), max(len(each.reward) for each in ahead))
    means = {name: each[: len(truth.mask)] for name, each in means_of(snapshot, seen, ahead, padding).items()}
    return {name: Growth.measure(each - truth.steps.observation[name], truth.observed) for name, each in means.items()}


def _window_of(snapshot: Snapshot, lengths: list[int]) -> tuple[int, int]:
    """The context and the horizon. They take up at most half of a usual episode, so that windows differ."""
    rows = max(2, sorted(lengths)[len(lengths) // 2] // 2 + 1)
    context = min(snapshot.usual_context, max(1, rows // 3))
    return context, min(_HORIZON, rows - context)


def _backtest(snapshot: Snapshot, episodes: list[Episode], context: int, horizon: int, with_pictures: bool) -> Backtest:
    if with_pictures:
        return backtest_on(snapshot, episodes, context, min(horizon, _PICTURE_HORIZON), 0, _PICTURE_WINDOWS)
    return backtest_on(snapshot, episodes, context, horizon, 0, _WINDOWS, not snapshot.env_spec.has_pictures)


def _with_arrays(snapshot: Snapshot, arrays: Arrays) -> Snapshot:
    return replace(snapshot, checkpoint=replace(snapshot.checkpoint, arrays=arrays))
