"""Recognising pictures, and turning them into small uint8 squares with channels last."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped, UInt8
from PIL import Image

from reverie.errors import ReverieError

Frame = UInt8[np.ndarray, "height width channels"]

_MOST_CHANNELS = 16
# Smaller arrays are grids of codes or readings. Floats are pictures less often than bytes are.
_SMALLEST_BYTE_SIDE, _SMALLEST_FLOAT_SIDE = 8, 16
# Frames in [0, 1] often overshoot a little.
_PAST_UNIT_RANGE = 2


@dataclass(frozen=True)
class FrameFormat:
    height_axis: int
    """The width follows it. All other axes, such as colour and stacked frames, become channels."""
    white: float

    def to_frame(self, values: Shaped[np.ndarray, "..."]) -> Frame:
        frame = np.moveaxis(values, (self.height_axis, self.height_axis + 1), (0, 1))
        frame = frame.reshape(*frame.shape[:2], -1)
        if frame.dtype == np.uint8 and self.white == 255:
            return frame
        if self.white == 1 and frame.max() >= _PAST_UNIT_RANGE:
            raise ReverieError(
                f"Frames were taken to lie in [0, 1], but one reaches {frame.max():g}. Return them as uint8."
            )
        return np.clip(np.rint(frame * (255 / self.white)), 0, 255).astype(np.uint8)


def format_of_space(space: spaces.Box) -> FrameFormat | None:
    """None where the space holds no picture."""
    axis = _height_axis(space.shape)
    if axis is None or not np.all(space.low == 0):
        return None
    side, white = min(space.shape[axis : axis + 2]), float(space.high.max())
    if np.issubdtype(space.dtype, np.floating):
        is_picture = white in (1, 255) and side >= _SMALLEST_FLOAT_SIDE
    else:
        is_picture = white == 255 and side >= _SMALLEST_BYTE_SIDE
    return FrameFormat(axis, white) if is_picture else None


def format_of_rendering(frame: Any) -> FrameFormat | None:
    """None where `render()` gave no picture."""
    if not isinstance(frame, np.ndarray | Image.Image):
        return None
    frame = np.asarray(frame)
    axis = _height_axis(frame.shape)
    if axis is None or frame.dtype.kind not in "buif":
        return None
    return FrameFormat(axis, 1.0 if frame.dtype.kind in "bf" and frame.max() < _PAST_UNIT_RANGE else 255.0)


def resized(frame: Frame, height: int, width: int) -> Frame:
    """Each new pixel is the mean of those that it covers, so thin lines survive."""
    if frame.shape[:2] == (height, width):
        return frame.copy()
    planes = [frame] if frame.shape[-1] == 3 else list(np.moveaxis(frame, -1, 0))
    images = (Image.fromarray(plane).resize((width, height), Image.Resampling.BOX) for plane in planes)
    return np.dstack([np.asarray(image) for image in images])


def blurred(
    frames: UInt8[np.ndarray, "rows side side channels"], sigma: float
) -> UInt8[np.ndarray, "rows side side channels"]:
    """A thin part that is predicted slightly out of place then still overlaps the truth, and gets a gradient."""
    if not sigma:
        return frames
    rows, side, _, channels = frames.shape
    weights = np.exp(-0.5 * ((np.arange(side)[:, None] - np.arange(side)) / sigma) ** 2)
    weights = np.where(weights > 1e-4, weights, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    result = np.empty_like(frames)
    for row in range(rows):
        down = (weights @ frames[row].reshape(side, -1)).reshape(side, side, channels)
        result[row] = np.rint(weights @ down)
    return result


def _height_axis(shape: tuple[int, ...]) -> int | None:
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda first: min(shape[first : first + 2]))
    channels = np.prod(shape[:axis] + shape[axis + 2 :])
    return axis if channels <= _MOST_CHANNELS else None
