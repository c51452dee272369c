"""Telling pictures from other arrays, and finding their black and white where none are declared."""

import math

import numpy as np
from jaxtyping import Shaped

Range = tuple[float, float]
"""The values of black and of white."""

# Frames in [0, 1] often overshoot a little.
PAST_UNIT_RANGE, _OVERSHOOT = 2, 0.05
# Fractions that stay below this are readings, such as metres of depth, which a few grey levels would ruin.
_DIMMEST_WHITE = 32
CENTRED_WHITES = (0.5, 1.0)
# Smaller arrays are grids of codes or readings. Floats are pictures less often than bytes are.
SMALLEST_BYTE_SIDE, SMALLEST_OTHER_SIDE = 8, 16
_MOST_CHANNELS, _SURE_SIDE, _SURE_GREY_SIDE = 16, 24, 64


def range_of(values: Shaped[np.ndarray, "..."]) -> Range | None:
    """Going by the values alone. None where they look like readings."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "ui":
        return (0, 255) if low >= 0 and high <= 256 else None
    if low < -_OVERSHOOT:
        # A picture fills much of its range. A field of small readings does not.
        white = next((white for white in CENTRED_WHITES if max(-low, high) <= white + _OVERSHOOT), None)
        return (-white, white) if white and high - low >= white / 2 else None
    if high < PAST_UNIT_RANGE:
        return 0, 1
    return (0, 255) if high <= 256 and (high >= _DIMMEST_WHITE or not np.any(values % 1)) else None


def height_axis_of(shape: tuple[int, ...], smallest_side: int = 0) -> int | None:
    """None where no picture has this shape. The width follows. All other axes, such as stacked frames, are channels."""
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda first: min(shape[first : first + 2]))
    channels = math.prod(shape[:axis] + shape[axis + 2 :])
    return axis if channels <= _MOST_CHANNELS and min(shape[axis : axis + 2]) >= smallest_side else None


def has_a_pictures_shape(shape: tuple[int, ...]) -> bool:
    """Where the range is unusual, the shape must leave no doubt: a table of readings has two axes as well."""
    return height_axis_of(shape, _SURE_GREY_SIDE if len(shape) == 2 else _SURE_SIDE) is not None
