"""A linear model of a sample of the data, and whether it fits clearly better with the actions shifted by a row."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reverie.datasets.containers.arrays import Rows
from reverie.datasets.formats.base import is_picture
from reverie.datasets.scan import Track
from reverie.files import Unreadable
from reverie.text import is_text

Matrix = Float[np.ndarray, "rows columns"]

MOST_ROWS, MOST_EPISODES, MOST_COLUMNS = 10_000, 300, 32
_MOST_SAMPLED_BYTES = 2**27
_MOST_OPTIONS = 16
_SHIFTS = (0, 1)
_ROWS_PER_WEIGHT = 6
_CLEARLY_LOWER, _ABOUT_EQUAL = 0.6, 1.15
# In units of an observation's spread. Errors below this are rounding.
_NOISE_FLOOR = 1e-5


@dataclass(frozen=True)
class Series:
    track: Track
    states: Float[np.ndarray, "steps+1 state"]
    actions: Float[np.ndarray, "steps action"]
    disturbances: Float[np.ndarray, "steps+1 disturbance"]


def sample_of(tracks: Sequence[Track]) -> list[Series]:
    """The first rows of the observations that are not pictures, in units of their spread."""
    sample, rows_left = [], MOST_ROWS
    for track in tracks[:MOST_EPISODES]:
        vectors = vectors_of(track)
        steps = min(len(track), rows_left, _MOST_SAMPLED_BYTES // max(sum(rows[:1].nbytes for rows in vectors), 1))
        if not vectors or not steps:
            break
        with contextlib.suppress(Unreadable):
            sizes = ((vectors, steps + 1), ([track.actions], steps), (track.disturbances.values(), steps + 1))
            parts = [_matrix(columns, count) for columns, count in sizes]
            if all(np.all(np.abs(part) < 1e100) for part in parts):
                sample.append(Series(track, *parts))
                rows_left -= steps
    if not sample:
        return []
    states, actions = (np.concatenate([getattr(each, part) for each in sample]) for part in ("states", "actions"))
    spread = states.std(axis=0)
    moves = spread > 1e-9 * np.abs(states).max(axis=0)
    action_spread = np.where(np.ptp(actions, axis=0) > 0, actions.std(axis=0), 1)
    options = np.unique(actions)
    is_discrete = tracks[0].actions.dtype.kind != "f" and actions.shape[1] == 1 and len(options) <= _MOST_OPTIONS
    return [
        Series(
            each.track,
            each.states[:, moves] / spread[moves],
            (each.actions == options).astype(float) if is_discrete else each.actions / action_spread,
            each.disturbances,
        )
        for each in sample
        if moves.any()
    ]


def vectors_of(track: Track) -> list[Rows]:
    return [rows for _, rows in sorted(track.observations.items()) if not (is_picture(rows) or is_text(rows))][
        :MOST_COLUMNS
    ]


def columns_of(signals: Iterable[Rows], count: int) -> list[Float[np.ndarray, " rows"]]:
    flat = (rows[:count].read().reshape(count, math.prod(rows.row_shape)) for rows in signals)
    return list(itertools.islice((column for each in flat for column in each.T), MOST_COLUMNS))


def linear_fit(inputs: Matrix, targets: Matrix) -> Callable[[Matrix], Matrix]:
    """Least squares, fitted again without the worst tenth of rows, which may be resets or collisions."""
    centre, scale = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 1e-12)
    design = np.column_stack([(inputs - centre) / scale, np.ones(len(inputs))])
    errors = targets - design @ _weights(design, targets)
    scores = np.square(errors / np.maximum(errors.std(axis=0), 1e-12)).sum(axis=1)
    kept = scores <= np.quantile(scores, 0.9)
    weights = _weights(design[kept], targets[kept])
    gains = weights[:-1] / scale[:, None]
    return lambda others: (gains.T @ others.T).T + (weights[-1] - centre @ gains)


def _weights(design: Matrix, targets: Matrix) -> Matrix:
    return np.linalg.lstsq(design.T @ design, design.T @ targets, rcond=1e-12)[0]


def _matrix(signals: Iterable[Rows], count: int) -> Matrix:
    return np.column_stack([np.zeros((count, 0)), *columns_of(signals, count)])


def shifted_actions_warning(sample: Sequence[Series], shift_applied: int) -> str | None:
    usable = [each for each in sample if len(each.actions) > 2]
    if not usable:
        return None
    before = np.concatenate([np.hstack([each.states, each.disturbances])[1:-2] for each in usable])
    changes = np.concatenate([np.diff(each.states, axis=0)[1:-1] for each in usable])
    actions = {
        shift: np.concatenate([each.actions[1 + shift : len(each.actions) - 1 + shift] for each in usable])
        for shift in _SHIFTS
    }
    if len(before) < _ROWS_PER_WEIGHT * (before.shape[1] + actions[0].shape[1] + 1):
        return None
    own, later = (_error(np.hstack([before, actions[shift]]), changes) for shift in _SHIFTS)
    # A controller's next action gives its next observation away, which is no sign of a shift.
    if np.all(_error(before, actions[0]) < 0.5 * _error(before[:, :0], actions[0])):
        return None
    if (later / own).min() > _CLEARLY_LOWER or (later / own).max() > _ABOUT_EQUAL:
        return None
    # Where a row's own action still helps, the system has feedthrough.
    if np.any(later > _ABOUT_EQUAL * _error(np.hstack([before, *actions.values()]), changes)):
        return None
    return (
        f"The actions in {usable[0].track.path} look shifted by one row: taken from one row later, they cut a linear "
        f"model's error by {1 - (later / own).min():.0%}. A fit allows for that. To train on them, give "
        f"shift_actions={shift_applied + 1} (--shift-actions {shift_applied + 1})."
    )


def _error(inputs: Matrix, targets: Matrix) -> Float[np.ndarray, " columns"]:
    """For each target, without the largest errors, so that a few resets do not hide the difference."""
    errors = np.sort(np.abs(targets - linear_fit(inputs, targets)(inputs)), axis=0)
    return errors[: max(1, int(0.9 * len(errors)))].mean(axis=0) + _NOISE_FLOOR
