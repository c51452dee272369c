"""Small random changes of view, which keep the class of a drawing and of a photograph alike."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from reverie.fewshot.backbone import Images

# The most by which a point moves: as a share of its distance from the centre, and as a share of the side.
_STRETCH, _SHIFT = 0.2, 0.08


def as_images(pictures: UInt8[Array, "images side side channels"]) -> Images:
    return pictures.astype(jnp.float32) / 127.5 - 1


def random_warps(rng: np.random.Generator, images: int, side: int, strength: float) -> Float[np.ndarray, "images 2 3"]:
    """Affine maps from a pixel's place, counted from the centre, to where it is read."""
    most = strength * np.array([_STRETCH, _STRETCH, _SHIFT * side])
    return (np.eye(2, 3) + most * rng.uniform(-1, 1, (images, 2, 3))).astype(np.float32)


def apply_warps(images: Images, warps: Float[Array, "images 2 3"]) -> Images:
    """Edges are repeated into the gaps."""
    side = images.shape[1]
    centre = (side - 1) / 2
    places = np.vstack([np.indices((side, side)).reshape(2, -1) - centre, np.ones(side**2)]).astype(np.float32)

    def read(plane: Float[Array, "side side"], warp: Float[Array, "2 3"]) -> Float[Array, " pixels"]:
        return jax.scipy.ndimage.map_coordinates(plane, list(warp @ places + centre), order=1, mode="nearest")

    return jax.vmap(jax.vmap(read, (2, None), 1))(images, warps).reshape(images.shape)
