"""Finding the values of black and of white in pictures that declare none."""

import numpy as np
from jaxtyping import Shaped

Range = tuple[float, float]
"""The values of black and of white."""

# Frames in [0, 1] often overshoot a little.
PAST_UNIT_RANGE, _OVERSHOOT = 2, 0.05
# Fractions that stay below this are readings, such as metres of depth, which a few grey levels would ruin.
_DIMMEST_WHITE = 32
CENTRED_WHITES = (0.5, 1.0)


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
