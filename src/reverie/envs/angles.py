"""Recognising readings that are unwrapped angles, so that a model learned on some turns holds on all others."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "rows columns"]

_TURNS = (2 * math.pi, 360.0)
_LEAST_TURNS = 1.25
_RIVAL_FREQUENCIES = (0.5, 0.75, 1.3, 2.0)
# Changes are taken over several rows, as noise drowns those of one.
_STRIDE, _MOST_ROWS, _MOST_COLUMNS = 5, 4000, 64
_LARGEST_ERROR_SHARE = 0.6


def periods_of(readings: Sequence[Table], drives: Sequence[Table]) -> list[float]:
    """For each column, a full turn in its unit, or 0. Each episode gives T + 1 readings and T drives.

    A column is an angle if its sine and cosine explain some column's changes far better than any other wave of it.
    """
    width = readings[0].shape[1]
    pairs = [(each, drive) for each, drive in zip(readings, drives, strict=True) if len(drive) >= _STRIDE]
    if not pairs or width > _MOST_COLUMNS:
        return [0.0] * width
    windows = np.lib.stride_tricks.sliding_window_view
    changes = np.vstack([each[_STRIDE:] - each[:-_STRIDE] for each, _ in pairs])
    starts = np.vstack([each[:-_STRIDE] for each, _ in pairs])
    pushes = np.vstack([windows(drive, _STRIDE, axis=0).mean(axis=-1) for _, drive in pairs])
    some = np.linspace(0, len(starts) - 1, min(len(starts), _MOST_ROWS)).astype(int)
    changes, starts, pushes = changes[some], starts[some], pushes[some]
    plain = np.column_stack([starts, pushes])
    plain = np.column_stack([(plain - plain.mean(axis=0)) / (plain.std(axis=0) + 1e-30), np.ones(len(plain))])
    if len(plain) < 20 * plain.shape[1]:
        return [0.0] * width

    def errors(phase: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " columns"]:
        inputs = np.column_stack([plain, np.sin(phase), np.cos(phase)])
        return np.mean((inputs @ np.linalg.lstsq(inputs, changes)[0] - changes) ** 2, axis=0)

    def repeats_every(column: int, turn: float) -> bool:
        if np.ptp(starts[:, column]) < _LEAST_TURNS * turn:
            return False
        phase = (starts + changes / 2)[:, column] * 2 * math.pi / turn
        rivals = np.min([errors(frequency * phase) for frequency in _RIVAL_FREQUENCIES], axis=0)
        return bool(np.any(errors(phase) + 1e-6 * changes.var(axis=0) < _LARGEST_ERROR_SHARE * rivals))

    return [next((turn for turn in _TURNS if repeats_every(column, turn)), 0.0) for column in range(width)]
