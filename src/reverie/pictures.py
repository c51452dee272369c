"""Telling pictures from other arrays, and finding their black and white where none are declared."""

import math

import numpy as np
from jaxtyping import Shaped

Range = tuple[float, float]
"""The values of black and of white."""

# Frames in [0, 1] often overshoot a little.
PAST_UNIT_RANGE, _OVERSHOOT = 2, 0.05
# Fractions that stay below this are measurements, such as metres of depth, which a few grey levels would ruin.
_DIMMEST_WHITE = 32
CENTRED_WHITES = (0.5, 1.0)
DEEP_WHITES = (1023, 4095, 16_383, 65_535)
_FEWEST_GREYS = 8
# Smaller arrays are grids of codes or measurements. Floats are pictures less often than bytes are.
SMALLEST_BYTE_SIDE, SMALLEST_OTHER_SIDE = 8, 16
_MOST_CHANNELS, _SURE_SIDE, _SURE_GREY_SIDE = 16, 24, 64
LARGEST_CODE = 31
_MOST_KINDS_OF_CELL, _LEAST_SHARE_ALIKE = 48, 0.4


def range_of(values: Shaped[np.ndarray, "..."]) -> Range | None:
    """Going by the values alone. None where they look like measurements."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "ui":
        return (0, 255) if low >= 0 and high <= 256 else None
    if low < -_OVERSHOOT:
        # A picture fills much of its range. A field of small measurements does not.
        white = next((white for white in CENTRED_WHITES if max(-low, high) <= white + _OVERSHOOT), None)
        return (-white, white) if white and high - low >= white / 2 else None
    if high < PAST_UNIT_RANGE:
        return 0, 1
    return (0, 255) if high <= 256 and (high >= _DIMMEST_WHITE or not np.any(values % 1)) else None


def logged_range_of(frames: Shaped[np.ndarray, "rows ..."]) -> Range | None:
    """As `range_of`, for many frames of a log. Cameras of more than 8 bits show their depth only by their values."""
    found = range_of(frames)
    if found is None and frames.dtype.kind in "ui" and frames.min() >= 0 and has_a_pictures_shape(frames.shape[1:]):
        found = next(((0, white) for white in DEEP_WHITES if frames.max() <= white), None)
    return None if found is None or is_faint(frames, found) else found


def is_faint(frames: Shaped[np.ndarray, "rows ..."], levels: Range) -> bool:
    """Whether all that varies would fall within a few grey levels, and is finer than those."""
    step = (levels[1] - levels[0]) / 255
    low, high = frames.min(axis=0).astype(float), frames.max(axis=0).astype(float)
    variation = float((high - low).max()) or float(high.max() - low.min())
    greys = (np.stack([low, high]) - levels[0]) / step
    return 0 < variation < _FEWEST_GREYS * step and (variation < step / 2 or np.abs(greys - np.rint(greys)).max() > 0.1)


def are_codes(values: Shaped[np.ndarray, "..."]) -> bool:
    """Whether an array with a picture's shape is a board of codes, such as 1 for floor and 8 for a goal.

    A dark picture has small values too. But it is larger, or grey, or noisy, or has nothing as small as one cell.
    """
    axis = height_axis_of(values.shape)
    if axis is None or values.min() < 0 or values.max() > LARGEST_CODE or np.any(values % 1):
        return False
    height, width = values.shape[axis : axis + 2]
    cells = np.moveaxis(values, (axis, axis + 1), (0, 1)).reshape(height, width, -1)
    is_grey = cells.shape[-1] == 3 and np.all(cells == cells[..., :1])
    if max(height, width) >= _SURE_GREY_SIDE or is_grey:
        return False
    kinds, labels = np.unique(cells.reshape(height * width, -1), axis=0, return_inverse=True)
    if not 1 < len(kinds) <= _MOST_KINDS_OF_CELL:
        return False
    if max(height, width) < SMALLEST_OTHER_SIDE:
        return True
    board = np.pad(labels.reshape(height, width), 1, constant_values=-1)
    neighbours = np.stack([board[:-2, 1:-1], board[2:, 1:-1], board[1:-1, :-2], board[1:-1, 2:]])
    alike = neighbours == board[1:-1, 1:-1]
    has_lone_cell = not alike.any(axis=0).all()
    return bool(has_lone_cell and alike.mean() >= _LEAST_SHARE_ALIKE)


def height_axis_of(shape: tuple[int, ...], smallest_side: int = 0) -> int | None:
    """None where no picture has this shape. The width follows. All other axes, such as stacked frames, are channels."""
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda first: min(shape[first : first + 2]))
    channels = math.prod(shape[:axis] + shape[axis + 2 :])
    return axis if channels <= _MOST_CHANNELS and min(shape[axis : axis + 2]) >= smallest_side else None


def has_a_pictures_shape(shape: tuple[int, ...]) -> bool:
    """Where the range is unusual, the shape must be unambiguous: a table of measurements has two axes as well."""
    return height_axis_of(shape, _SURE_GREY_SIDE if len(shape) == 2 else _SURE_SIDE) is not None
