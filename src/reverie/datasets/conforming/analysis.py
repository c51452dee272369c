"""Properties of logged observations that a fit adapts to: which are unwrapped angles, and whether they are noisy."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "rows columns"]

_TURNS = (2 * math.pi, 360.0)
_LEAST_TURNS = 1.25
_RIVAL_FREQUENCIES = (0.5, 0.75, 1.3, 2.0)
# Changes are taken over several rows, as noise drowns those of one.
_STRIDES = (3, 25)
_MOST_ROWS, _MOST_COLUMNS, _ROWS_PER_WEIGHT = 4000, 64, 30
_LARGEST_ERROR_SHARE = 0.75
_ROWS_PER_QUADRATIC_TERM, _MOST_QUADRATIC_TERMS = 10, 400
_CLEAN_SHARE = 0.02


def periods_of(observations: Sequence[Table], inputs: Sequence[Table]) -> list[float]:
    """For each column, a full turn in its unit, or 0. Each episode gives T + 1 observations and T inputs.

    A column is an angle if its sine and cosine explain some column's changes far better than any other wave of it.
    """
    found = [_periods_over(stride, observations, inputs) for stride in _STRIDES]
    return [max(periods) for periods in zip(*found, strict=True)]


def _periods_over(stride: int, observations: Sequence[Table], inputs: Sequence[Table]) -> list[float]:
    width = observations[0].shape[1]
    places = [(episode, start) for episode, rows in enumerate(inputs) for start in range(len(rows) - stride + 1)]
    if width > _MOST_COLUMNS or len(places) < _ROWS_PER_WEIGHT * (width + inputs[0].shape[1] + 3):
        return [0.0] * width
    places = places[:: -(-len(places) // _MOST_ROWS)]
    paths = np.stack([observations[episode][start : start + stride + 1] for episode, start in places])
    mean_inputs = np.stack([inputs[episode][start : start + stride].mean(axis=0) for episode, start in places])
    changes, plain = paths[:, -1] - paths[:, 0], np.column_stack([paths[:, 0], mean_inputs])
    plain = np.column_stack([(plain - plain.mean(axis=0)) / (plain.std(axis=0) + 1e-30), np.ones(len(plain))])

    def errors(phases: Float[np.ndarray, "rows stride"]) -> Float[np.ndarray, " columns"]:
        inputs = np.column_stack([plain, np.sin(phases).mean(axis=1), np.cos(phases).mean(axis=1)])
        return np.mean((inputs @ np.linalg.lstsq(inputs, changes)[0] - changes) ** 2, axis=0)

    def repeats_every(column: int, turn: float) -> bool:
        if np.ptp(paths[..., column]) < _LEAST_TURNS * turn:
            return False
        phases = paths[..., column] * math.tau / turn
        rivals = np.min([errors(frequency * phases) for frequency in _RIVAL_FREQUENCIES], axis=0)
        return bool(np.any(errors(phases) + 1e-6 * changes.var(axis=0) < _LARGEST_ERROR_SHARE * rivals))

    return [next((turn for turn in _TURNS if repeats_every(column, turn)), 0.0) for column in range(width)]


def are_noisy(observations: Sequence[Table], controls: Sequence[Table]) -> bool:
    """Whether a quadratic in a row's observations and inputs leaves more than a trace of the changes unexplained."""
    inputs = np.vstack([np.hstack([each[:-1], control]) for each, control in zip(observations, controls, strict=True)])
    changes = np.vstack([np.diff(each, axis=0) for each in observations])
    stride = -(-len(inputs) // _MOST_ROWS)
    inputs, changes = inputs[::stride], changes[::stride]
    changes = changes[:, changes.std(axis=0) > 0]
    inputs = np.column_stack([(inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-30), np.ones(len(inputs))])
    first, second = np.triu_indices(inputs.shape[1])
    if len(first) <= min(_MOST_QUADRATIC_TERMS, len(inputs) // _ROWS_PER_QUADRATIC_TERM):
        inputs = inputs[:, first] * inputs[:, second]
    errors = inputs @ np.linalg.lstsq(inputs, changes)[0] - changes
    return bool(changes.size) and np.mean(errors.var(axis=0) / changes.var(axis=0)) > _CLEAN_SHARE
