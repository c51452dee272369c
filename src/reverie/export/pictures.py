"""`envs/frames.py` as array operations, rounding to the same bytes.

One grey level can move an action by more than 1e-4, so every sum here is exact. All of it is float32 and
int32, as many runtimes have no float64.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from PIL import Image

from reverie.envs.spaces import frames

Levels = Float[Array, "height width channels"]
"""Whole numbers from 0 to 255."""

# Pillow's weights are fixed-point numbers with this for 1.
_PILLOW_ONE = 2**22


def to_levels(values: Shaped[Array, "..."], picture: frames.FrameFormat) -> Levels:
    frame = jnp.moveaxis(values, (picture.height_axis, picture.height_axis + 1), (0, 1))
    frame = frame.reshape(*frame.shape[:2], -1).astype(jnp.float32)
    if values.dtype == jnp.uint8:
        return frame
    return jnp.clip(jnp.rint((frame - picture.black) * (255 / picture.span)), 0, 255)


def resize(frame: Levels, side: int) -> Levels:
    """Pillow rounds after each axis, and their order depends on the shape and on its version. So it is measured."""
    probe = np.random.default_rng(0).integers(256, size=(*frame.shape[:2], 3), dtype=np.uint8)
    width_first = frames.resize(frames.resize(probe, len(probe), side), side, side)
    for axis in (1, 0) if np.array_equal(width_first, frames.resize(probe, side, side)) else (0, 1):
        frame = _average(frame, axis, side)
    return frame


def _average(frame: Levels, axis: int, size: int) -> Levels:
    old = frame.shape[axis]
    if old == size:
        return frame
    covers = np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, size), Image.Resampling.BOX)) > 0
    weights = np.floor(_PILLOW_ONE / covers.sum(axis=1) + 0.5).astype(np.int32).reshape(size, *[1] * (2 - axis))
    sums = _along(axis, covers, frame).astype(jnp.int32)
    return jax.lax.div(sums * weights + _PILLOW_ONE // 2, jnp.int32(_PILLOW_ONE)).astype(jnp.float32)


def _along(axis: int, matrix: Shaped[np.ndarray, "new old"], frame: Float[Array, "..."]) -> Float[Array, "..."]:
    """The matrix applied to the height (axis 0) or the width (axis 1)."""
    product = jnp.tensordot(frame, matrix.astype(np.float32), (axis, 1), precision="highest")
    return jnp.moveaxis(product, -1, axis)
