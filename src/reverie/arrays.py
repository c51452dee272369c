"""Checking the plain arrays that users hand over."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from reverie.errors import ReverieError

# Sums of its square are still finite.
_LARGEST = 1e100


def as_floats(name: str, values: Any) -> Float[np.ndarray, "..."]:
    try:
        array = np.asarray(values)
        if values is not None and array.dtype.kind not in "USc":
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    raise ReverieError(f"{name} must be an array of real numbers. Give one, with rows of equal length.")


def check_finite(name: str, values: Float[np.ndarray, "..."]) -> None:
    if not np.all(np.abs(values) <= _LARGEST):
        raise ReverieError(
            f"There is NaN or infinity in {name}, or a number beyond {_LARGEST:g}. Leave those rows out."
        )


def as_labels(name: str, values: Float[np.ndarray, "..."], classes: int) -> Int[np.ndarray, "..."]:
    if (strays := values[~((values >= 0) & (values < classes) & (values == np.floor(values)))]).size:
        raise ReverieError(f"There is a class {strays[0]:g} in {name}. Number the classes from 0 to {classes - 1:,}.")
    return values.astype(np.int64)
