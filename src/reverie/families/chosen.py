"""The task that a reset's options choose."""

from typing import Any

import numpy as np
from jaxtyping import Float

from reverie.errors import ReverieError


def chosen_task(
    options: dict[str, Any] | None, last: Float[np.ndarray, "*shape"], form: str
) -> Float[np.ndarray, "*shape"]:
    """The last one stays, unless the options name another of its shape."""
    task = (options or {}).get("task", last)
    try:
        numbers = np.array(task, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.shape != last.shape or not np.isfinite(numbers).all():
        raise ReverieError(f"The task cannot be {task!r}. Give {form}.")
    return numbers
