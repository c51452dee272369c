"""Any latent cell, which also sees and decodes how each frame differs from the one before.

A small thing that moves is nearly none of a frame, and nearly all of its change.
"""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.models.dynamics.extended import Extended, outer
from reverie.nn.layers import MLP, Stack, filled
from reverie.nn.naming import stored
from reverie.nn.scalers import TOTAL_VARIANCE, usual_weights

Frames = Float[Array, "*batch coefficients"]

# As a share of a frame's.
_VARIANCE = 0.5
_MEMORY_BATCHES = 1000


@final
class WithMotion(Extended):
    """The latest frames' coefficients end each embedding and the belief's memory. They are no part of the features."""

    encoder: Stack = stored("motion_encoder")
    decoder: MLP = stored("motion_decoder")
    mean_square_change: Float[Array, ""] = stored("mean_square_change")
    batches: Float[Array, ""] = stored("batches")

    def __init__(self, rng: np.random.Generator, cell: Cell, size: int, width: int) -> None:
        """The cell's embedding starts with `width` numbers for the motion."""
        self.cell, self.size = cell, size
        self.encoder = Stack(rng, [size, width], "normed_silu")
        self.decoder = MLP(rng, [cell.feature_size, width, size], "normed_silu", output_scale=0.3)
        self.mean_square_change, self.batches = filled((), 1.0), filled(())
        self.latent_size, self.memory_size = cell.latent_size, cell.memory_size + size

    @property
    def feature_size(self) -> int:
        return self.cell.feature_size

    def with_statistics(self, embeddings: Embeddings, mask: Bool[Array, "time batch"]) -> Cell:
        squares = jnp.sum(jnp.diff(embeddings[..., -self.size :], axis=0) ** 2, axis=-1).ravel()
        usual = jnp.average(squares, weights=usual_weights(squares, mask[1:].ravel()))
        batches = jnp.minimum(self.batches + 1, _MEMORY_BATCHES)
        square = self.mean_square_change + (usual - self.mean_square_change) / batches
        cell = self.cell.with_statistics(self._seen(embeddings, self._changes(embeddings, None)), mask)
        return eqx.tree_at(
            lambda each: (each.cell, each.mean_square_change, each.batches), self, (cell, square, batches)
        )

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return self.cell.features(self._inner(belief))

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        return outer(self.cell.predict(self._inner(belief), action, noise), belief.memory[..., -self.size :])

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        frames = embedding[..., -self.size :]
        seen = self._seen(embedding, self._change(prior.memory[..., -self.size :], frames))
        return outer(self.cell.correct(self._inner(prior), seen, noise), frames)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        seen = self._seen(embeddings, self._changes(embeddings, start))
        priors, posteriors = self.cell.filter(seen, actions, noise, self._inner(start) if start else None)
        return outer(priors, self._before(embeddings, start)), outer(posteriors, embeddings[..., -self.size :])

    def reconstruction_loss(
        self, features: Float[Array, "time batch features"], embeddings: Embeddings, start: Belief | None
    ) -> Float[Array, "time batch"]:
        return 0.5 * jnp.sum((self.decoder(features) - self._changes(embeddings, start)) ** 2, axis=-1)

    def _before(self, embeddings: Embeddings, start: Belief | None) -> Frames:
        first = (start or self.initial(embeddings.shape[1])).memory[None, :, -self.size :]
        return jnp.concatenate([first, embeddings[:-1, :, -self.size :]])

    def _changes(self, embeddings: Embeddings, start: Belief | None) -> Frames:
        return self._change(self._before(embeddings, start), embeddings[..., -self.size :])

    def _change(self, before: Frames, frames: Frames) -> Frames:
        """Zeros stand for no frame before. A cut between scenes counts at most twice as much as a usual change."""
        change = jnp.where(jnp.sum(before**2, axis=-1, keepdims=True) > 0, frames - before, 0)
        square = (jnp.sum(change**2, axis=-1, keepdims=True) + jax.lax.stop_gradient(self.mean_square_change)) / 2
        return change * jax.lax.rsqrt(square / (_VARIANCE * TOTAL_VARIANCE) + 1e-12)

    def _seen(self, embedding: Embedding, change: Frames) -> Float[Array, "*batch seen"]:
        return jnp.concatenate([self.encoder(change), embedding[..., : -self.size]], axis=-1)
