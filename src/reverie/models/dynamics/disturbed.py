"""Any cell, with measured disturbances as further inputs."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.models.dynamics.extended import Extended, outer
from reverie.nn.naming import static


@final
class Disturbed(Extended):
    """The latest disturbances end the belief's memory and each embedding, and act on the next step like an action.

    They stay as they are through a prediction, unless the action is followed by the values that they move to.
    """

    action_size: int = static()

    def __init__(self, cell: Cell, action_size: int, size: int) -> None:
        self.cell, self.action_size, self.size = cell, action_size, size
        self.latent_size, self.memory_size = cell.latent_size, cell.memory_size + size

    @property
    def feature_size(self) -> int:
        return self.cell.feature_size + self.size

    @property
    def history(self) -> tuple[int, ...]:
        return self.cell.history

    def with_statistics(self, embeddings: Embeddings, mask: Bool[Array, "time batch"]) -> Cell:
        return eqx.tree_at(lambda each: each.cell, self, self.cell.with_statistics(embeddings[..., : -self.size], mask))

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return jnp.concatenate([self.cell.features(self._inner(belief)), belief.memory[..., -self.size :]], axis=-1)

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        held, (action, coming) = belief.memory[..., -self.size :], jnp.split(action, [self.action_size], axis=-1)
        prior = self.cell.predict(self._inner(belief), jnp.concatenate([action, held], axis=-1), noise)
        return outer(prior, coming if coming.shape[-1] else held)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        embedding, measured = jnp.split(embedding, [embedding.shape[-1] - self.size], axis=-1)
        return outer(self.cell.correct(self._inner(prior), embedding, noise), measured)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        start = self.initial(actions.shape[1]) if start is None else start
        embeddings, measured = jnp.split(embeddings, [embeddings.shape[-1] - self.size], axis=-1)
        acting = jnp.concatenate([start.memory[None, :, -self.size :], measured[:-1]])
        cell_inputs = jnp.concatenate([actions[..., : self.action_size], acting], axis=-1)
        priors, posteriors = self.cell.filter(embeddings, cell_inputs, noise, self._inner(start))
        known = measured if actions.shape[-1] > self.action_size else acting
        return outer(priors, known), outer(posteriors, measured)
