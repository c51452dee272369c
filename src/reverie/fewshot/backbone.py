"""The convolutional network under every learner."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from reverie.fewshot.settings import FewShotSettings
from reverie.nn.convolutions import Kernel, Maps, shrink_by_products
from reverie.nn.layers import filled, glorot_uniform
from reverie.nn.naming import static, stored

Images = Float[Array, "images side side channels"]
Present = Bool[Array, " images"]
"""False for padding."""
Moments = tuple[Float[Array, "2 _channels"], ...]
"""The mean and the variance in each layer."""

_FIRST_WINDOW, _WINDOW, _EPSILON = 5, 3, 1e-3
_LAYOUT = ("NHWC", "HWIO", "NHWC")
# Without a barrier, XLA would fold the transposes back into the layout.
_barrier = jax.lax.optimization_barrier


class Norm(eqx.Module):
    scale: Float[Array, " channels"] = stored("scale")
    offset: Float[Array, " channels"] = stored("offset")


class Block(eqx.Module):
    """A convolution that halves the sides, then batch normalisation and a rectifier.

    The first block strides, as the picture's full size would cost more than all the rest. The others take maxima.
    """

    kernel: Kernel = stored("weight")
    norm: Norm = stored("norm")
    is_first: bool = static()

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, is_first: bool) -> None:
        window = _FIRST_WINDOW if is_first else _WINDOW
        self.kernel = glorot_uniform(rng, (window, window, inputs, outputs))
        self.norm = Norm(filled((outputs,), 1.0), filled((outputs,)))
        self.is_first = is_first

    def halve(self, maps: Images) -> Float[Array, "images half half outputs"]:
        margin = len(self.kernel) // 2
        if self.is_first:
            # A frame of zeros around a bright picture would be its strongest edge.
            padded = jnp.pad(maps, [(0, 0), (margin, margin), (margin, margin), (0, 0)], "edge")
            return shrink_by_products(padded, self.kernel)
        maps, half = slide(maps, self.kernel, margin), maps.shape[1] // 2
        squares = maps[:, : 2 * half, : 2 * half].reshape(len(maps), half, 2, half, 2, -1)
        lines = jnp.maximum(squares[:, :, 0], squares[:, :, 1])
        return jnp.maximum(lines[:, :, :, 0], lines[:, :, :, 1])

    def activate(self, maps: Images, moments: Float[Array, "2 channels"]) -> Images:
        gain = self.norm.scale * jax.lax.rsqrt(moments[1] + _EPSILON)
        return jax.nn.relu((maps - moments[0]) * gain + self.norm.offset)


class Backbone(eqx.Module):
    """As many blocks as leave a grid of at least `last_side`. A picture's features are that grid, row by row."""

    blocks: tuple[Block, ...] = stored("blocks")
    outputs: int = static()
    stops_moment_gradients: bool = static()

    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int, last_side: int = 2) -> None:
        side, width = -(-settings.size // 2), settings.width // 4
        blocks = [Block(rng, channels, width, is_first=True)]
        while side // 2 >= last_side:
            side, inputs, width = side // 2, width, settings.width if blocks[1:] else settings.width // 2
            blocks.append(Block(rng, inputs, width, is_first=False))
        self.blocks, self.outputs = tuple(blocks), side**2 * width
        self.stops_moment_gradients = settings.stop_moment_gradients

    @property
    def channels(self) -> int:
        return self.blocks[-1].kernel.shape[-1]

    def __call__(
        self, images: Images, present: Present, given: Moments | None = None
    ) -> tuple[Float[Array, "images outputs"], Moments]:
        """Without `given` moments, those of the images that are present are used and returned."""
        maps, used = images, []
        for index, block in enumerate(self.blocks):
            maps = block.halve(maps)
            used.append(given[index] if given else self._moments(maps, present))
            maps = block.activate(maps, used[-1])
        return maps.reshape(len(maps), -1), tuple(used)

    def _moments(self, maps: Images, present: Present) -> Float[Array, "2 channels"]:
        rows = maps.reshape(-1, maps.shape[-1])
        counted = jnp.repeat(present, len(rows) // len(maps)).astype(rows.dtype)
        shares = counted / counted.sum()
        mean = shares @ rows
        moments = jnp.stack([mean, shares @ (rows - mean) ** 2])
        return jax.lax.stop_gradient(moments) if self.stops_moment_gradients else moments


def as_images(pictures: UInt8[Array, "images side side channels"]) -> Images:
    return pictures.astype(jnp.float32) / 127.5 - 1


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def slide(images: Images, kernel: Kernel, padding: int) -> Maps:
    """A convolution of stride 1 whose gradients, of every order, use this layout too.

    Inside a loop, XLA's CPU convolution is many times slower in any other.
    """
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=_LAYOUT)


def _to_images(cotangents: Maps, kernel: Kernel, padding: int) -> Images:
    return slide(cotangents, _barrier(kernel[::-1, ::-1].swapaxes(2, 3)), len(kernel) - 1 - padding)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _to_kernel(images: Images, cotangents: Maps, padding: int) -> Kernel:
    """It has gradients of its own: those of `slide` would have a kernel larger than the image, which XLA swaps."""
    swapped = _barrier(slide(*_barrier((images.transpose(3, 1, 2, 0), cotangents.transpose(1, 2, 0, 3))), padding))
    return swapped.transpose(1, 2, 0, 3)


def _slide_backwards(padding: int, given: tuple[Images, Kernel], cotangents: Maps) -> tuple[Images, Kernel]:
    images, kernel = given
    return _to_images(cotangents, kernel, padding), _to_kernel(images, cotangents, padding)


def _to_kernel_backwards(padding: int, given: tuple[Images, Maps], kernel: Kernel) -> tuple[Images, Maps]:
    images, cotangents = given
    return _to_images(cotangents, kernel, padding), slide(images, _barrier(kernel), padding)


slide.defvjp(lambda *given: (slide(*given), given[:2]), _slide_backwards)
_to_kernel.defvjp(lambda *given: (_to_kernel(*given), given[:2]), _to_kernel_backwards)
