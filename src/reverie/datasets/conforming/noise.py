"""Telling noisy readings from those that follow from the row before, as a simulator's do."""

from collections.abc import Sequence

import numpy as np

from reverie.datasets.conforming.angles import Table

_MOST_ROWS, _ROWS_PER_INPUT, _MOST_INPUTS = 4000, 10, 400
_CLEAN_SHARE = 0.02


def are_noisy(readings: Sequence[Table], drives: Sequence[Table]) -> bool:
    """Whether a quadratic in a row's readings and drives leaves more than a trace of the changes unexplained."""
    inputs = np.vstack([np.hstack([each[:-1], drive]) for each, drive in zip(readings, drives, strict=True)])
    changes = np.vstack([np.diff(each, axis=0) for each in readings])
    stride = -(-len(inputs) // _MOST_ROWS)
    inputs, changes = inputs[::stride], changes[::stride]
    changes = changes[:, changes.std(axis=0) > 0]
    inputs = np.column_stack([(inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-30), np.ones(len(inputs))])
    first, second = np.triu_indices(inputs.shape[1])
    if len(first) <= min(_MOST_INPUTS, len(inputs) // _ROWS_PER_INPUT):
        inputs = inputs[:, first] * inputs[:, second]
    errors = inputs @ np.linalg.lstsq(inputs, changes)[0] - changes
    return bool(changes.size) and np.mean(errors.var(axis=0) / changes.var(axis=0)) > _CLEAN_SHARE
