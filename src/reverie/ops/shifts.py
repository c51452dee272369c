"""Random shifts of frames (Kostrikov et al., 2021), so that a few episodes show each thing in many places."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

Frames = Shaped[Array, "time batch height width channels"]


def random_shift(frames: Frames, most: int, key: PRNGKeyArray) -> Frames:
    """All frames of a window move alike, so that motion stays true. Edges are repeated into the gap."""
    padded = jnp.pad(frames, [(0, 0), (0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    corners = jax.random.randint(key, (frames.shape[1], 2), 0, 2 * most + 1)

    def cropped(window: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(window, (0, *corner, 0), frames[:, 0].shape)

    return jax.vmap(cropped, (1, 0), 1)(padded, corners)
