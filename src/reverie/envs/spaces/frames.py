"""Recognising pictures, and turning them into small uint8 squares with channels last.

A declared range is corrected from a first observation. The bounds of a float picture are often left infinite, or say
[0, 255] of values in [0, 1]. Grids of codes are often declared just as pictures are.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped, UInt8
from PIL import Image

from reverie import pictures
from reverie.envs.adapter import Env, Wrapper
from reverie.envs.spaces.nesting import leaves_of
from reverie.envs.spaces.results import as_numbers, environment_errors, reset_result
from reverie.errors import ReverieError

Frame = UInt8[np.ndarray, "height width channels"]

_LARGEST_WHITE = 65_535


@dataclass(frozen=True)
class FrameFormat:
    height_axis: int
    """The width follows it. All other axes, such as colour and stacked frames, become channels."""
    white: float
    black: float = 0.0
    is_unconfirmed: bool = field(default=False, compare=False)
    """The range is only declared, as the first frame was black."""
    logged: pictures.Range | None = field(default=None, compare=False)
    """Where it was measured from logs, the range that they had before they became bytes."""

    @property
    def span(self) -> float:
        return self.white - self.black

    def describe(self) -> str:
        return f"[{self.black:g}, {self.white:g}]"

    def to_json(self) -> list[float]:
        """The last two are left out where they have their defaults."""
        stored = [self.height_axis, self.white, self.black, True]
        return stored if self.is_unconfirmed else stored[: 3 if self.black else 2]

    def of_values(self, values: Shaped[np.ndarray, "..."]) -> "FrameFormat":
        """A model of bytes also takes frames in [0, 1], and in the range that its logs had."""
        if self.white != 255 or values.dtype == np.uint8 or not values.size:
            return self
        is_fractional, peak = values.dtype.kind == "f" and bool(np.any(values % 1)), values.max()
        is_small = values.dtype.kind in "bf" and peak < pictures.PAST_UNIT_RANGE
        if self.logged and (self.logged[0] < 0 if is_small else self.logged[1] > 255):
            return FrameFormat(self.height_axis, self.logged[1], self.logged[0])
        if is_small and (self.logged or (is_fractional and peak <= 1)):
            if self.is_unconfirmed:
                raise ReverieError(
                    "Frames are declared to lie in [0, 255], but one holds only fractions up to 1. "
                    "Declare them as floats in [0, 1], or return them as uint8."
                )
            return FrameFormat(self.height_axis, 1.0)
        if self.logged and peak >= pictures.PAST_UNIT_RANGE * 255:
            raise ReverieError(f"Frames were taken to lie in [0, 255], but one reaches {peak:g}. Give them as uint8.")
        return self

    def to_frame(self, values: Shaped[np.ndarray, "..."]) -> Frame:
        if (actual := self.of_values(values)) is not self:
            return actual.to_frame(values)
        frame = np.moveaxis(values, (self.height_axis, self.height_axis + 1), (0, 1))
        frame = frame.reshape(*frame.shape[:2], -1)
        if frame.dtype == np.uint8 and self.white == 255:
            return frame
        if self.white in pictures.DEEP_WHITES[:2] and frame.max() > 1.05 * self.white:
            raise ReverieError(
                f"Frames were taken to lie in {self.describe()}, but one reaches {frame.max():g}. "
                "Return them as uint8, or declare the highest value that they really have."
            )
        if self.white == 1 and frame.max() >= pictures.PAST_UNIT_RANGE:
            raise ReverieError(
                f"Frames were taken to lie in {self.describe()}, but one reaches {frame.max():g}. Return them as uint8."
            )
        # In float32, so that a value halfway between two levels rounds as it does in an exported policy.
        levels = np.subtract(frame, self.black, dtype=np.float32) * np.float32(255 / self.span)
        return np.clip(np.rint(levels), 0, 255).astype(np.uint8)


BYTES = FrameFormat(0, 255.0)


class BlackAtFirst(spaces.Box):
    """A picture whose first observation said nothing of its range."""


def format_of_space(space: spaces.Box) -> FrameFormat | None:
    """None where the space holds no picture."""
    axis = pictures.height_axis_of(space.shape)
    if axis is None:
        return None
    side, white = min(space.shape[axis : axis + 2]), float(space.high.max())
    is_float = np.issubdtype(space.dtype, np.floating)
    if not np.all(space.low == 0):
        is_centred = is_float and white in pictures.CENTRED_WHITES and np.all(space.low == -white)
        return FrameFormat(axis, white, -white) if is_centred and pictures.has_a_pictures_shape(space.shape) else None
    if white in (255, 256):
        picture = FrameFormat(axis, 255.0, is_unconfirmed=isinstance(space, BlackAtFirst))
        return picture if side >= (pictures.SMALLEST_OTHER_SIDE if is_float else pictures.SMALLEST_BYTE_SIDE) else None
    if is_float and white == 1:
        return FrameFormat(axis, 1.0) if side >= pictures.SMALLEST_OTHER_SIDE else None
    # A depth camera has a range of its own. Small whole numbers are codes.
    is_depth = (0 if is_float else 255) < white <= _LARGEST_WHITE and np.all(space.high == space.high.max())
    return FrameFormat(axis, white) if is_depth and pictures.has_a_pictures_shape(space.shape) else None


def format_of_rendering(frame: Any) -> FrameFormat | None:
    """None where `render()` gave no picture."""
    frame = as_numbers(frame)
    if frame is None or not frame.size or (axis := pictures.height_axis_of(frame.shape)) is None:
        return None
    return FrameFormat(axis, 1.0 if frame.dtype.kind in "bf" and frame.max() < pictures.PAST_UNIT_RANGE else 255.0)


def without_alpha(frame: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "..."]:
    has_alpha = frame.ndim == 3 and frame.shape[-1] == 4 and pictures.height_axis_of(frame.shape) == 0
    return frame[..., :3] if has_alpha else frame


def resize(frame: Frame, height: int, width: int, resampling: Image.Resampling = Image.Resampling.BILINEAR) -> Frame:
    """Each old pixel is shared among its nearest new ones, so a small thing keeps its place to a fraction of one."""
    if frame.shape[:2] == (height, width):
        return frame.copy()
    planes = [frame] if frame.shape[-1] == 3 else list(np.moveaxis(frame, -1, 0))
    images = (Image.fromarray(plane).resize((width, height), resampling) for plane in planes)
    return np.dstack([np.asarray(image) for image in images])


def with_pictures_measured(env: Env) -> Env:
    """The environment is reset only if its space is ambiguous."""
    if not any(_is_ambiguous(part) for _, part in leaves_of(env.observation_space)):
        return env
    with environment_errors("reset"):
        observation, _ = reset_result(env.reset(seed=0))
    measured = Wrapper(env)
    measured.observation_space = _measure(env.observation_space, observation)
    return measured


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
    ten_bits, twelve_bits, _, sixteen_bits = pictures.DEEP_WHITES
    if declared and declared.white == sixteen_bits and (peak := values.max()) <= twelve_bits:
        # The bound of uint16 does not tell a camera's bit depth. A peak near the top of ten bits does.
        found = 0, ten_bits if 0.75 * ten_bits < peak <= ten_bits else twelve_bits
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
