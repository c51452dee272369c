"""Recognising pictures among logged arrays, and making them uint8 with channels last."""

import functools
import math

import numpy as np
from jaxtyping import UInt8

from reverie import pictures
from reverie.datasets.containers.rows import Array, Rows
from reverie.errors import ReverieError

_SAMPLED_BYTES = 2**26


def is_picture(rows: Rows | Array) -> bool:
    """For arrays as the readers give them."""
    shape = rows.row_shape if isinstance(rows, Rows) else rows.shape[1:]
    return (
        rows.dtype == np.uint8 and len(shape) == 3 and pictures.height_axis_of(shape, pictures.SMALLEST_BYTE_SIDE) == 0
    )


def levels_of(rows: Rows) -> pictures.Range | None:
    """None where the rows are not pictures. A log declares no bounds, so its values decide."""
    shape = rows.row_shape
    if rows.dtype == np.uint8:
        return None if pictures.height_axis_of(shape, pictures.SMALLEST_BYTE_SIDE) is None else (0, 255)
    if rows.dtype.kind == "b" or not len(rows) or pictures.height_axis_of(shape, pictures.SMALLEST_OTHER_SIDE) is None:
        return None
    found = pictures.logged_range_of(rows[: max(1, _SAMPLED_BYTES // rows[:1].nbytes)].read())
    return found if found and (found[0] == 0 or pictures.has_a_pictures_shape(shape)) else None


def as_pictures(rows: Rows, levels: pictures.Range) -> Rows:
    axis = pictures.height_axis_of(rows.row_shape, pictures.SMALLEST_BYTE_SIDE)
    return rows if axis is None or is_picture(rows) else rows.map(functools.partial(_frames, axis + 1, *levels))


def _frames(
    height_axis: int, black: float, white: float, values: Array
) -> UInt8[np.ndarray, "rows height width channels"]:
    frames = np.moveaxis(values, (height_axis, height_axis + 1), (1, 2))
    frames = frames.reshape(*frames.shape[:3], math.prod(frames.shape[3:]))
    if frames.dtype != np.uint8:
        if not np.all(frames <= white if white > 255 else frames < pictures.PAST_UNIT_RANGE * white):
            raise ReverieError(
                f"Frames were taken to lie in [{black:g}, {white:g}], but one reaches {frames.max():g}. "
                "Save them as uint8."
            )
        frames = np.clip(np.rint((frames.astype(np.float32) - black) * (255 / (white - black))), 0, 255)
    return np.ascontiguousarray(frames, np.uint8)
