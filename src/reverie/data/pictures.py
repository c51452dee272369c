"""Recognising pictures among logged arrays, and making them uint8 with channels last."""

import functools
import math

import numpy as np
from jaxtyping import UInt8

from reverie.data.rows import Array, Rows
from reverie.errors import ReverieError

_MOST_CHANNELS = 16
# Smaller arrays are grids of codes or readings. Floats are pictures less often than bytes are.
_SMALLEST_BYTE_SIDE, _SMALLEST_OTHER_SIDE = 8, 16
# Frames in [0, 1] often overshoot a little.
_PAST_UNIT_RANGE = 2
_SAMPLED_ROWS = 64


def is_picture(rows: Rows | Array) -> bool:
    """For arrays as the readers give them."""
    shape = rows.row_shape if isinstance(rows, Rows) else rows.shape[1:]
    return rows.dtype == np.uint8 and len(shape) == 3 and _height_axis(shape, _SMALLEST_BYTE_SIDE) == 0


def white_of(rows: Rows) -> float | None:
    """The value of white, or None where the rows are not pictures. A log declares no bounds, so its values decide."""
    if rows.dtype == np.uint8:
        return None if _height_axis(rows.row_shape, _SMALLEST_BYTE_SIDE) is None else 255
    if rows.dtype.kind == "b" or not len(rows) or _height_axis(rows.row_shape, _SMALLEST_OTHER_SIDE) is None:
        return None
    sample = rows[:_SAMPLED_ROWS].read()
    if not -0.05 <= sample.min() <= sample.max() <= 256:
        return None
    return 1 if rows.dtype.kind == "f" and sample.max() < _PAST_UNIT_RANGE else 255


def as_pictures(rows: Rows, white: float) -> Rows:
    axis = _height_axis(rows.row_shape, _SMALLEST_BYTE_SIDE)
    return rows if axis is None or is_picture(rows) else rows.mapped(functools.partial(_frames, axis + 1, white))


def _frames(height_axis: int, white: float, values: Array) -> UInt8[np.ndarray, "rows height width channels"]:
    frames = np.moveaxis(values, (height_axis, height_axis + 1), (1, 2))
    frames = frames.reshape(*frames.shape[:3], math.prod(frames.shape[3:]))
    if frames.dtype != np.uint8:
        if not np.all(frames < _PAST_UNIT_RANGE * white):
            raise ReverieError(
                f"Frames were taken to lie in [0, {white:g}], but one reaches {frames.max():g}. Save them as uint8."
            )
        frames = np.clip(np.rint(frames.astype(np.float32) * (255 / white)), 0, 255)
    return np.ascontiguousarray(frames, np.uint8)


def _height_axis(shape: tuple[int, ...], smallest_side: int) -> int | None:
    """The width follows it. All other axes, such as colour and stacked frames, are channels."""
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda first: min(shape[first : first + 2]))
    channels = math.prod(shape[:axis] + shape[axis + 2 :])
    return axis if channels <= _MOST_CHANNELS and min(shape[axis : axis + 2]) >= smallest_side else None
