"""Episodes as packed rows, and windows of them as batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8

from reverie.core import Batch, Step

Rows = Shaped[np.ndarray, " rows"]


def spread_over(episodes: Sequence[Step], window: int, most: int) -> Batch:
    """Up to `most` evenly spaced windows. The first starts the first episode."""
    rows = [pack_steps(steps) for steps in episodes]
    starts = [(each, start) for each in rows for start in range(max(len(each) - window, 0) + 1)]
    chosen = np.linspace(0, len(starts) - 1, min(most, len(starts))).round().astype(int)
    return pad_windows([starts[index][0][starts[index][1] :][:window] for index in chosen], window)


def pack_steps(steps: Step) -> Rows:
    """One record for each row, so that a window is contiguous."""
    columns = steps.columns()
    dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()], align=True)
    rows = np.zeros(len(columns["reward"]), dtype)
    for name, column in columns.items():
        rows[name] = column
    return rows


def pad_windows(windows: Sequence[Rows], length: int) -> Batch:
    """Padding repeats a window's last row, so that networks only ever see ordinary values."""
    dtype = windows[0].dtype
    rows = np.empty((length, len(windows), dtype.itemsize), np.uint8)
    for index, window in enumerate(windows):
        plain = window.view(np.uint8).reshape(len(window), -1)
        rows[: len(window), index], rows[len(window) :, index] = plain, plain[-1]
    return Batch(unpack_steps(rows, dtype), np.arange(length)[:, None] < np.array([len(window) for window in windows]))


def unpack_steps(rows: UInt8[np.ndarray, "*batch bytes"], dtype: np.dtype[Any]) -> Step:
    records = rows.view(dtype)[..., 0]
    return Step.from_columns({name: np.ascontiguousarray(records[name]) for name in dtype.names or ()})
