"""Unpadded stride-2 convolutions.

XLA's own of stride 2 are several times slower on a CPU than gathers and matrix products, so only accelerators use them.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from reverie.nn.layers import filled, glorot_uniform
from reverie.nn.naming import static, stored

Images = Float[Array, "frames height width inputs"]
Kernel = Float[Array, "size size inputs outputs"]
Maps = Float[Array, "frames new_height new_width outputs"]
Windows = Float[Array, "frames rows columns size size channels"]

_LAYOUT = ("NHWC", "HWIO", "NHWC")
# The windows of so few frames stay in the processor's cache.
_CHUNK_FRAMES = 5
_MAPS = "maps"
_is_portable = ContextVar("is_portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced within this stays in float32, and does not depend on the machine that traces it."""
    token = _is_portable.set(True)
    try:
        yield
    finally:
        _is_portable.reset(token)


def is_portable() -> bool:
    return _is_portable.get()


def _is_for_accelerator() -> bool:
    return jax.default_backend() != "cpu" and not is_portable()


def shrink_natively(images: Images, kernel: Kernel) -> Maps:
    return jax.lax.conv_general_dilated(images, kernel, (2, 2), "VALID", dimension_numbers=_LAYOUT)


def shrink_by_products(images: Images, kernel: Kernel) -> Maps:
    windows = _windows(images, len(kernel), images.shape[1:3])
    weights = kernel.reshape(-1, kernel.shape[-1])
    return (windows.reshape(-1, len(weights)) @ weights).reshape(*windows.shape[:3], -1)


def grow_natively(images: Images, kernel: Kernel) -> Maps:
    return jax.lax.conv_transpose(images, kernel[::-1, ::-1], (2, 2), "VALID", dimension_numbers=_LAYOUT)


def grow_by_products(images: Images, kernel: Kernel) -> Maps:
    """Each pixel paints a window of the output, and overlapping windows add up."""
    size, _, inputs, _ = kernel.shape
    painted = images.reshape(-1, inputs) @ jnp.moveaxis(kernel, 2, 0).reshape(inputs, -1)
    sides = tuple(2 * side + size - 2 for side in images.shape[1:3])
    return _overlaid(painted.reshape(*images.shape[:3], size, size, -1), size, sides)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _windows(images: Images, size: int, sides: tuple[int, ...]) -> Windows:
    """A gather copies each line of a window once, where joining slices would take two passes."""
    (height, width), frames, channels = sides, len(images), images.shape[-1]
    rows, columns, lines = np.indices(((height - size) // 2 + 1, (width - size) // 2 + 1, size))
    starts = ((2 * rows + lines) * width + 2 * columns) * channels
    layout = jax.lax.GatherDimensionNumbers(offset_dims=(0, 2), collapsed_slice_dims=(), start_index_map=(1,))
    flat = images.reshape(frames, -1)
    taken = jax.lax.gather(flat, starts.reshape(-1, 1), layout, (frames, size * channels), mode="promise_in_bounds")
    return taken.reshape(frames, *starts.shape, size, channels)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _overlaid(windows: Windows, size: int, sides: tuple[int, ...]) -> Images:
    """Windows lie two pixels apart, so each of their 2x2 patches falls on one patch of the image."""
    frames, rows, columns, _, _, channels = windows.shape
    if rows == columns == 1 and sides == (size, size):
        return windows[:, 0, 0]
    taps, down, across = (-(-side // 2) for side in (size, *sides))
    even = jnp.pad(windows, [(0, 0)] * 3 + [(0, size % 2)] * 2 + [(0, 0)])
    patches = even.reshape(frames, rows, columns, taps, 2, taps, 2 * channels).swapaxes(2, 4)

    def placed(y: int, x: int) -> Array:
        margins = [(0, 0), (y, down - rows - y), (0, 0), (x, across - columns - x), (0, 0)]
        return jnp.pad(patches[:, :, :, y, :, x], margins)

    first, *others = itertools.starmap(placed, np.ndindex(taps, taps))
    return sum(others, first).reshape(frames, 2 * down, 2 * across, channels)[:, : sides[0], : sides[1]]


# Each is the other's transpose, and far quicker than the one that JAX would derive.
_windows.defvjp(lambda *given: (_windows(*given), None), lambda size, sides, _, dy: (_overlaid(dy, size, sides),))
_overlaid.defvjp(lambda *given: (_overlaid(*given), None), lambda size, sides, _, dy: (_windows(dy, size, sides),))


def _in_half_precision(convolve: Callable[[Images, Kernel], Maps], images: Images, kernel: Kernel) -> Maps:
    """bfloat16 has the range of float32, so the loss needs no scaling. Weights and their gradients stay float32."""
    return convolve(images.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)).astype(jnp.float32)


def in_chunks(layers: Callable[[Array], Array], rows: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
    """On a CPU, a few frames at a time. The gradient keeps only the maps, as with the patches they take 10 GB."""
    if _is_for_accelerator() or len(rows) <= _CHUNK_FRAMES:
        return layers(rows)
    padded = jnp.pad(rows, [(0, -len(rows) % _CHUNK_FRAMES)] + [(0, 0)] * (rows.ndim - 1))
    keeping_maps = jax.checkpoint(layers, policy=jax.checkpoint_policies.save_only_these_names(_MAPS))
    chunks = jax.lax.map(keeping_maps, padded.reshape(-1, _CHUNK_FRAMES, *rows.shape[1:]))
    return chunks.reshape(-1, *chunks.shape[2:])[: len(rows)]


class Convolution(eqx.Module):
    kernel: Kernel = stored("weight")
    bias: Float[Array, " outputs"] = stored("bias")
    transposed: bool = static()

    def __init__(
        self, rng: np.random.Generator, size: int, inputs: int, outputs: int, transposed: bool = False
    ) -> None:
        self.kernel = glorot_uniform(rng, (size, size, inputs, outputs))
        self.bias = filled((outputs,))
        self.transposed = transposed

    def __call__(self, images: Images) -> Maps:
        if _is_for_accelerator():
            maps = _in_half_precision(grow_natively if self.transposed else shrink_natively, images, self.kernel)
        else:
            convolve = grow_by_products if self.transposed else shrink_by_products
            maps = convolve(images, self.kernel)
        named: Maps = checkpoint_name(maps + self.bias, _MAPS)
        return named
