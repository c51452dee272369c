"""Recognising pictures, and turning them into small uint8 squares with channels last."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped, UInt8
from PIL import Image

from reverie import pictures
from reverie.envs.spaces.results import as_numbers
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
        levels = (frame - self.black if self.black else frame) * (255 / self.span)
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
    return (
        frame[..., :3]
        if frame.ndim == 3 and frame.shape[-1] == 4 and pictures.height_axis_of(frame.shape) == 0
        else frame
    )


def resize(frame: Frame, height: int, width: int) -> Frame:
    """Each new pixel is the mean of those that it covers, so thin lines survive."""
    if frame.shape[:2] == (height, width):
        return frame.copy()
    planes = [frame] if frame.shape[-1] == 3 else list(np.moveaxis(frame, -1, 0))
    images = (Image.fromarray(plane).resize((width, height), Image.Resampling.BOX) for plane in planes)
    return np.dstack([np.asarray(image) for image in images])
