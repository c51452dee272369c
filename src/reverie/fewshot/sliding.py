"""Convolutions of stride 1 whose gradients, of every order, stay quick inside a loop on a CPU."""

from functools import partial

import jax

from reverie.nn.convolutions import Images, Kernel, Maps

_LAYOUT = ("NHWC", "HWIO", "NHWC")
# Without it, XLA would fold the transposes back into the layout.
_apart = jax.lax.optimization_barrier


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def slide(images: Images, kernel: Kernel, padding: int) -> Maps:
    """Inside a loop, XLA's CPU convolution is many times slower in any other layout, so the gradients use this too."""
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=_LAYOUT)


def _to_images(slopes: Maps, kernel: Kernel, padding: int) -> Images:
    return slide(slopes, _apart(kernel[::-1, ::-1].swapaxes(2, 3)), len(kernel) - 1 - padding)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _to_kernel(images: Images, slopes: Maps, padding: int) -> Kernel:
    """It has gradients of its own: those of `slide` would have a kernel larger than the image, which XLA swaps."""
    swapped = _apart(slide(*_apart((images.transpose(3, 1, 2, 0), slopes.transpose(1, 2, 0, 3))), padding))
    return swapped.transpose(1, 2, 0, 3)


def _slide_backwards(padding: int, given: tuple[Images, Kernel], slopes: Maps) -> tuple[Images, Kernel]:
    images, kernel = given
    return _to_images(slopes, kernel, padding), _to_kernel(images, slopes, padding)


def _to_kernel_backwards(padding: int, given: tuple[Images, Maps], kernel: Kernel) -> tuple[Images, Maps]:
    images, slopes = given
    return _to_images(slopes, kernel, padding), slide(images, _apart(kernel), padding)


slide.defvjp(lambda *given: (slide(*given), given[:2]), _slide_backwards)
_to_kernel.defvjp(lambda *given: (_to_kernel(*given), given[:2]), _to_kernel_backwards)
