"""Unpadded stride-2 convolutions.

XLA's own are several times slower on a CPU than slices and matrix products, so only accelerators use them.
"""

import itertools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from reverie.nn.layers import filled, glorot_uniform
from reverie.nn.naming import static, stored
from reverie.ops.transforms import from_patches, to_patches

Images = Float[Array, "frames height width inputs"]
Kernel = Float[Array, "size size inputs outputs"]
Maps = Float[Array, "frames new_height new_width outputs"]

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_CHUNK_FRAMES = 25
_MAPS = "maps"


def shrink_natively(images: Images, kernel: Kernel) -> Maps:
    return jax.lax.conv_general_dilated(images, kernel, (2, 2), "VALID", dimension_numbers=_LAYOUT)


def shrink_by_products(images: Images, kernel: Kernel) -> Maps:
    """On 2x2 patches, a stride-2 kernel of even size is a stride-1 kernel of half that size."""
    size, _, inputs, outputs = kernel.shape
    taps = size // 2
    patches = to_patches(images[:, : images.shape[1] // 2 * 2, : images.shape[2] // 2 * 2], 2)
    rows, columns = patches.shape[1] - taps + 1, patches.shape[2] - taps + 1
    offsets = itertools.product(range(taps), repeat=2)
    windows = jnp.concatenate([patches[:, y : y + rows, x : x + columns] for y, x in offsets], axis=-1)
    weights = kernel.reshape(taps, 2, taps, 2 * inputs, outputs).swapaxes(1, 2).reshape(-1, outputs)
    return (windows.reshape(-1, len(weights)) @ weights).reshape(-1, rows, columns, outputs)


def grow_natively(images: Images, kernel: Kernel) -> Maps:
    return jax.lax.conv_transpose(images, kernel[::-1, ::-1], (2, 2), "VALID", dimension_numbers=_LAYOUT)


def grow_by_products(images: Images, kernel: Kernel) -> Maps:
    """Each pixel paints a few 2x2 patches of the output, and overlapping patches add up."""
    frames, height, width, inputs = images.shape
    size, _, _, outputs = kernel.shape
    taps = (size + 1) // 2
    even = jnp.pad(kernel, [(0, size % 2), (0, size % 2), (0, 0), (0, 0)])
    weights = even.reshape(taps, 2, taps, 2, inputs, outputs).transpose(0, 2, 4, 1, 3, 5)

    def painted(y: int, x: int) -> Array:
        patches = images.reshape(-1, inputs) @ weights[y, x].reshape(inputs, -1)
        margins = [(0, 0), (y, taps - 1 - y), (x, taps - 1 - x), (0, 0)]
        return jnp.pad(patches.reshape(frames, height, width, -1), margins)

    first, *others = itertools.starmap(painted, itertools.product(range(taps), repeat=2))
    return from_patches(sum(others, first), 2)[:, : 2 * height + size - 2, : 2 * width + size - 2]


def in_chunks(layers: Callable[[Array], Array], rows: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
    """On a CPU, a few frames at a time. The gradient keeps only the maps, as with the patches they take 10 GB."""
    if jax.default_backend() != "cpu" or len(rows) <= _CHUNK_FRAMES:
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
        if jax.default_backend() == "cpu":
            convolve = grow_by_products if self.transposed else shrink_by_products
        else:
            convolve = grow_natively if self.transposed else shrink_natively
        maps: Maps = checkpoint_name(convolve(images, self.kernel) + self.bias, _MAPS)
        return maps
