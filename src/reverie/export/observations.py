"""The observation codec as array operations: from a raw observation to an agent's input.

Pictures round to the same bytes as in Pillow, as one grey level can move an action by more than 1e-4. Every sum is
exact in float32 and int32, as many runtimes have no float64.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped
from PIL import Image

from reverie.envs.spaces import frames
from reverie.envs.spaces.observations import LARGEST_OBSERVATION, ObservationCodec
from reverie.errors import ReverieError
from reverie.export.ports import Port
from reverie.pictures import PAST_UNIT_RANGE

Levels = Float[Array, "height width channels"]
"""Whole numbers from 0 to 255."""

# Pillow's weights are fixed-point numbers with this for 1.
_PILLOW_ONE = 2**22
# Their quotients and remainders by this each give sums below 2^24.
_SPLIT = 64


def port_of(codec: ObservationCodec) -> Port:
    if codec.cloud:
        raise ReverieError("A policy that reads point clouds cannot be exported. Run it with agent.policy().")
    if codec.words:
        return Port.of_part("observation", codec.path, (codec.words,), "int32", "A text, as its words' numbers")
    if codec.picture:
        dtype = "uint8" if codec.picture.white == 255 else "float32"
        meaning = f"A picture in {codec.picture.describe()}"
    elif codec.categories:
        dtype, meaning = "int32", "Categories, numbered as the environment numbers them"
    elif codec.are_codes:
        dtype, meaning = "float32", "A grid of codes, as the environment gives them"
    else:
        dtype, meaning = "float32", "Numbers in the environment's units"
    return Port.of_part("observation", codec.path, codec.shape, dtype, meaning)


def to_input(codec: ObservationCodec, values: Shaped[Array, "..."], image_size: int) -> Shaped[Array, "..."]:
    if codec.picture:
        return resize(to_levels(values, codec.picture), image_size, codec.resampling).astype(jnp.uint8)
    flat = values.reshape(-1)
    if not codec.categories:
        return flat
    one_hots = []
    # Elements of one range go together, so that a large grid does not make a large graph.
    for (first, count), alike in itertools.groupby(codec.categories):
        run, flat = jnp.split(flat, [len(list(alike))])
        one_hots.append((run[:, None] == np.arange(first, first + count, dtype=np.int32)).reshape(-1))
    return jnp.concatenate([each.astype(jnp.float32) for each in one_hots])


def is_readable(codec: ObservationCodec, values: Shaped[Array, "..."]) -> Bool[Array, ""]:
    if values.dtype != jnp.float32:
        return jnp.array(True)
    ordinary = jnp.abs(values) <= LARGEST_OBSERVATION
    is_unit_picture = codec.picture and codec.picture.white == 1
    return jnp.all(ordinary & (values < PAST_UNIT_RANGE) if is_unit_picture else ordinary)


def to_levels(values: Shaped[Array, "..."], picture: frames.FrameFormat) -> Levels:
    frame = jnp.moveaxis(values, (picture.height_axis, picture.height_axis + 1), (0, 1))
    frame = frame.reshape(*frame.shape[:2], -1).astype(jnp.float32)
    if values.dtype == jnp.uint8:
        return frame
    return jnp.clip(jnp.rint((frame - picture.black) * (255 / picture.span)), 0, 255)


def resize(frame: Levels, side: int, resampling: Image.Resampling) -> Levels:
    """Pillow rounds after each axis, and their order depends on the shape and on its version. So it is measured."""
    probe = np.random.default_rng(0).integers(256, size=(*frame.shape[:2], 3), dtype=np.uint8)
    width_first = frames.resize(frames.resize(probe, len(probe), side, resampling), side, side, resampling)
    for axis in (1, 0) if np.array_equal(width_first, frames.resize(probe, side, side, resampling)) else (0, 1):
        frame = _resize_along(axis, frame, side, resampling)
    return frame


def _resize_along(axis: int, frame: Levels, size: int, resampling: Image.Resampling) -> Levels:
    old = frame.shape[axis]
    if old == size:
        return frame
    weights = np.asarray(Image.fromarray(_PILLOW_ONE * np.eye(old, dtype=np.int32)).resize((old, size), resampling))
    high, low = (_along(axis, part, frame).astype(jnp.int32) for part in np.divmod(weights, _SPLIT))
    return jax.lax.div(_SPLIT * high + low + _PILLOW_ONE // 2, jnp.int32(_PILLOW_ONE)).astype(jnp.float32)


def _along(axis: int, matrix: Shaped[np.ndarray, "new old"], frame: Float[Array, "..."]) -> Float[Array, "..."]:
    """The matrix applied to the height (axis 0) or the width (axis 1)."""
    product = jnp.tensordot(frame, matrix.astype(np.float32), (axis, 1), precision="highest")
    return jnp.moveaxis(product, -1, axis)
