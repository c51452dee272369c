"""Recognising pictures among logged arrays, and making them uint8 with channels last."""

import functools
import math

import numpy as np
from jaxtyping import UInt8

from reverie.data.rows import Array, Rows
from reverie.errors import ReverieError
from reverie.levels import PAST_UNIT_RANGE, Range, range_of

_MOST_CHANNELS = 16
# Smaller arrays are grids of codes or readings. Floats are pictures less often than bytes are.
_SMALLEST_BYTE_SIDE, _SMALLEST_OTHER_SIDE = 8, 16
# Where values are negative too, the shape must leave no doubt.
_SURE_SIDE, _SURE_GREY_SIDE = 24, 64
_SAMPLED_ROWS = 64


def is_picture(rows: Rows | Array) -> bool:
    """For arrays as the readers give them."""
    shape = rows.row_shape if isinstance(rows, Rows) else rows.shape[1:]
    return rows.dtype == np.uint8 and len(shape) == 3 and _height_axis(shape, _SMALLEST_BYTE_SIDE) == 0


def levels_of(rows: Rows) -> Range | None:
    """None where the rows are not pictures. A log declares no bounds, so its values decide."""
    shape = rows.row_shape
    if rows.dtype == np.uint8:
        return None if _height_axis(shape, _SMALLEST_BYTE_SIDE) is None else (0, 255)
    if rows.dtype.kind == "b" or not len(rows) or _height_axis(shape, _SMALLEST_OTHER_SIDE) is None:
        return None
    found = range_of(rows[:_SAMPLED_ROWS].read())
    is_sure = _height_axis(shape, _SURE_GREY_SIDE if len(shape) == 2 else _SURE_SIDE) is not None
    return found if found and (found[0] == 0 or is_sure) else None


def as_pictures(rows: Rows, levels: Range) -> Rows:
    axis = _height_axis(rows.row_shape, _SMALLEST_BYTE_SIDE)
    return rows if axis is None or is_picture(rows) else rows.mapped(functools.partial(_frames, axis + 1, *levels))


def _frames(
    height_axis: int, black: float, white: float, values: Array
) -> UInt8[np.ndarray, "rows height width channels"]:
    frames = np.moveaxis(values, (height_axis, height_axis + 1), (1, 2))
    frames = frames.reshape(*frames.shape[:3], math.prod(frames.shape[3:]))
    if frames.dtype != np.uint8:
        if not np.all(frames < PAST_UNIT_RANGE * white):
            raise ReverieError(
                f"Frames were taken to lie in [{black:g}, {white:g}], but one reaches {frames.max():g}. "
                "Save them as uint8."
            )
        frames = np.clip(np.rint((frames.astype(np.float32) - black) * (255 / (white - black))), 0, 255)
    return np.ascontiguousarray(frames, np.uint8)


def _height_axis(shape: tuple[int, ...], smallest_side: int) -> int | None:
    """The width follows it. All other axes, such as colour and stacked frames, are channels."""
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda first: min(shape[first : first + 2]))
    channels = math.prod(shape[:axis] + shape[axis + 2 :])
    return axis if channels <= _MOST_CHANNELS and min(shape[axis : axis + 2]) >= smallest_side else None
