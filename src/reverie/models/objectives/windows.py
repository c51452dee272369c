"""A batch as the terms of the loss see it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from reverie.core import Batch, voxels_name
from reverie.models.dynamics import Belief, Cell
from reverie.models.world_model import Observations
from reverie.settings import LossSettings

Counts = Shaped[Array, "time batch"]
Frames = Shaped[Array, "time batch height width channels"]


class Windows(NamedTuple):
    targets: Observations
    """Scaled, for the decoders."""
    embeddings: Float[Array, "time batch embedding"]
    cell_inputs: Float[Array, "time batch input"]
    rewards: Float[Array, "time batch"]
    """Scaled."""
    counts: Counts
    """How much each cell counts. Padding never does."""
    start: Belief | None = None


def open_loop(dynamics: Cell, posteriors: Belief, windows: Windows) -> Float[Array, "ahead batch features"]:
    """The last three quarters of each window, forecast from the first along the latent means."""
    context = max(len(windows.counts) // 4, 1)
    start = dynamics.at(posteriors, context - 1, windows.start)
    still = jnp.zeros((*windows.counts[context:].shape, dynamics.latent_size))
    return dynamics.features(dynamics.imagine(start, windows.cell_inputs[context:], still))


def resampled(counts: Counts, members: int, key: PRNGKeyArray) -> Shaped[Array, "members time batch"]:
    """How much each cell counts in each member's draw of as many windows, with replacement."""
    drawn = jax.random.randint(key, (members, counts.shape[1], 1), 0, counts.shape[1])
    return counts * jnp.sum(drawn == jnp.arange(counts.shape[1]), axis=1)[:, None]


def in_views(batch: Batch, views: int) -> Batch:
    """All the windows, and then all of them again."""
    return jax.tree.map(lambda each: jnp.concatenate([each] * views, axis=1), batch)


def in_other_view(values: Array, views: int) -> Array:
    """For leading axes [time, batch]. A lone view is its own other."""
    return jnp.roll(values, values.shape[1] // views, axis=1)


def random_shift(frames: Frames, most: int, key: PRNGKeyArray) -> Frames:
    """As in DrQ (Kostrikov et al., 2021), but a window's frames move alike, so that motion stays true."""
    padded = jnp.pad(frames, [(0, 0), (0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    corners = jax.random.randint(key, (frames.shape[1], 2), 0, 2 * most + 1)

    def cropped(window: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(window, (0, *corner, 0), frames[:, 0].shape)

    return jax.vmap(cropped, (1, 0), 1)(padded, corners)


def with_shifted_frames(batch: Batch, settings: LossSettings, key: PRNGKeyArray) -> Batch:
    def moved(frames: Any, key: PRNGKeyArray) -> Array:
        windows = frames.reshape(1, -1, *frames.shape[2:]) if settings.shift_each == "frame" else frames
        return random_shift(jnp.asarray(windows), settings.frame_shift, key).reshape(frames.shape)

    def is_camera(name: str) -> bool:
        return batch.steps.observation[name].ndim == 5 and voxels_name(name) not in batch.steps.observation

    observation = {
        name: moved(values, jax.random.fold_in(key, index)) if is_camera(name) else values
        for index, (name, values) in enumerate(sorted(batch.steps.observation.items()))
    }
    return batch._replace(steps=batch.steps._replace(observation=observation))
