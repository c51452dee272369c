"""Correcting the declared range of pictures from a first observation.

The bounds of a float picture are often left infinite, or say [0, 255] of values in [0, 1]. Grids of codes are
often declared just as pictures are.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped

from reverie import pictures
from reverie.envs.adapter import Env
from reverie.envs.errors import environment_errors
from reverie.envs.spaces.frames import BlackAtFirst, format_of_space
from reverie.envs.spaces.nesting import leaves_of
from reverie.envs.spaces.results import as_numbers, reset_result


class _Redeclared(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, observation_space: spaces.Space[Any]) -> None:
        super().__init__(env)
        self.observation_space = observation_space

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


def with_pictures_measured(env: Env) -> Env:
    """The environment is reset only if its space is ambiguous."""
    if not any(_is_ambiguous(part) for _, part in leaves_of(env.observation_space)):
        return env
    with environment_errors("reset"):
        observation, _ = reset_result(env.reset(seed=0))
    return _Redeclared(env, _measure(env.observation_space, observation))


def _is_ambiguous(space: spaces.Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    if picture := format_of_space(space):
        return not picture.black
    is_unbounded = not space.is_bounded() or space.high.max() >= 1e6
    return is_unbounded and pictures.has_a_pictures_shape(space.shape)


def _measure(space: spaces.Space[Any], value: Any) -> spaces.Space[Any]:
    try:
        if isinstance(space, spaces.Dict):
            return spaces.Dict({key: _measure(part, value[key]) for key, part in space.items()})
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple([_measure(part, value[index]) for index, part in enumerate(space)])
    except (LookupError, TypeError):
        return space  # Recording will name what is missing.
    if not _is_ambiguous(space) or (values := as_numbers(value)) is None or not values.size:
        return space
    assert isinstance(space, spaces.Box)
    declared = format_of_space(space)
    if declared and declared.white == 255:
        if values.shape == space.shape and pictures.are_codes(values):
            return spaces.Box(0, pictures.LARGEST_CODE, space.shape, np.uint8)
        if not values.any():
            return BlackAtFirst(0, 255, space.shape, np.uint8)
    if space.dtype == np.uint8 and not np.any(values % 1):
        return space
    found = _corrected_range(values, declared.white if declared else None)
    if declared and declared.white == pictures.DEEP_WHITES[-1] and (peak := values.max()) <= pictures.DEEP_WHITES[1]:
        # The type's own bound says nothing of a camera's depth. Ten bits show by their highlights.
        found = (
            0,
            pictures.DEEP_WHITES[0]
            if 0.75 * pictures.DEEP_WHITES[0] < peak <= pictures.DEEP_WHITES[0]
            else pictures.DEEP_WHITES[1],
        )
    if (levels := found or (declared and (declared.black, declared.white))) and pictures.is_faint(values[None], levels):
        return spaces.Box(-np.inf, np.inf, space.shape, np.float32)
    if found is None or (declared and found == (declared.black, declared.white)):
        return space
    measured = spaces.Box(*found, space.shape, np.float32)
    return measured if format_of_space(measured) or not declared else space


def _corrected_range(values: Shaped[np.ndarray, "..."], declared: float | None) -> tuple[float, float] | None:
    """`declared` is the space's white. None leaves the space as it is."""
    found = pictures.range_of(values)
    if declared not in (None, 1, 255) or (found and found[0] < 0 and not pictures.has_a_pictures_shape(values.shape)):
        return None
    if values.max() >= pictures.PAST_UNIT_RANGE:
        # Without bounds, fractions up to some other height are a field of measurements.
        if declared:
            return (0, 255) if values.min() >= 0 and values.max() <= 255 else None
        return None if np.any(values % 1) else found
    # A frame that is black, or nearly so in whole numbers, says nothing against its space.
    return None if declared and (values.dtype.kind in "ui" or not values.any()) else found
