"""Reading what `reset`, `step` and `render` return or raise, in the many forms that environments give it."""

import math
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from reverie.errors import ReverieError

LARGEST_REWARD = 1e12
_DEEPEST_INFO = 16


class Result(NamedTuple):
    """Of one step, in the order of Gymnasium's."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


def reset_result(returned: Any) -> tuple[Any, Any]:
    """Old Gym returns the observation alone."""
    if isinstance(returned, tuple | list) and len(returned) == 2 and _is_info(returned[1]):
        return returned[0], returned[1]
    if returned is None:
        raise ReverieError("The environment's reset returned nothing. Make it return (observation, info).")
    return returned, {}


def step_result(returned: Any) -> Result:
    """Old Gym has one flag for both endings, and marks a time limit in `info`."""
    if isinstance(returned, tuple | list) and len(returned) == 5:
        observation, reward, terminated, truncated, info = returned
        return Result(observation, reward, flag(terminated, "terminated"), flag(truncated, "truncated"), info)
    if isinstance(returned, tuple | list) and len(returned) == 4 and _is_info(returned[3]):
        observation, reward, done, info = returned
        ended = flag(done, "done")
        timed_out = ended and flag((info or {}).get("TimeLimit.truncated"), "TimeLimit.truncated")
        return Result(observation, reward, ended and not timed_out, timed_out, info)
    raise ReverieError("The environment's step must return (observation, reward, terminated, truncated, info).")


def flag(value: Any, name: str) -> bool:
    """A list that holds False is itself true, so `bool` alone would end every episode at once."""
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    number = _number(value)
    if number is None:
        raise ReverieError(f"The environment's {name} is {value!r}. Give one True or False.")
    return bool(number)


def on_host(value: Any) -> Any:
    """NumPy cannot read a tensor that tracks gradients or lies on an accelerator."""
    return value.detach().cpu() if hasattr(value, "detach") else value


def as_numbers(value: Any) -> Shaped[np.ndarray, "..."] | None:
    """None where the value is no array of real numbers."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        value = value.tolist()
    try:
        array = np.asarray(on_host(value))
    except (TypeError, ValueError, RuntimeError):
        # A list may mix numbers with arrays, as when one value was computed from the action.
        parts = [as_numbers(part) for part in value] if isinstance(value, list | tuple) else [None]
        whole = [part.ravel() for part in parts if part is not None]
        return np.concatenate(whole) if len(whole) == len(parts) else None
    return array if array.dtype.kind in "buif" else None


def newest_frame(rendering: Any) -> Any:
    """The mode "rgb_array_list" returns every frame since the last call."""
    if isinstance(rendering, list | tuple) and rendering and not isinstance(rendering[-1], list | tuple):
        is_list_of_frames = np.ndim(on_host(rendering[-1])) >= 2
        return on_host(rendering[-1]) if is_list_of_frames else rendering
    return on_host(rendering)


def numbers_in(info: Any) -> dict[str, float]:
    """Each single finite number in an `info`, with nested keys joined by '.'."""
    return dict(_numbers(info, "")) if isinstance(info, Mapping) else {}


def _numbers(info: Mapping[Any, Any], prefix: str, depth: int = 0) -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            # An info may even hold itself.
            if depth < _DEEPEST_INFO:
                yield from _numbers(value, f"{prefix}{key}.", depth + 1)
        elif (number := _number(value)) is not None:
            yield f"{prefix}{key}", number


def _number(value: Any) -> float | None:
    array = as_numbers(value)
    return float(array.item()) if array is not None and array.size == 1 and math.isfinite(array.item()) else None


def _is_info(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


class environment_errors:
    """A class, as a generator would cost a tenth of a quick step."""

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, ReverieError):
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise ReverieError(
                f"The environment failed to {self._action}: {type(error).__name__}: {str(error).rstrip('.')} "
                f"({Path(place.filename).name}, line {place.lineno}). Fix that and run again; saved work is kept."
            ) from error


def checked_reward(reward: Any) -> float:
    try:
        value = float(reward if isinstance(reward, float) else np.asarray(reward).item())
    except (TypeError, ValueError):
        value = math.nan
    if not abs(value) <= LARGEST_REWARD:
        raise ReverieError(f"The reward is {reward!r}. Give one finite number within ±{LARGEST_REWARD:g}.")
    return value
