"""PlaNet's ablation with no sampling: the state is a point, and there is no KL."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.models.dynamics.base import Action, Belief, Cell, Embedding, Noise
from reverie.nn.layers import GRU, MLP, Activation, Linear, Stack
from reverie.nn.naming import stored
from reverie.settings import ModelSettings


@final
class DeterministicCell(Cell):
    entry: Stack = stored("entry")
    gru: GRU = stored("gru")
    prior: MLP = stored("prior")
    posterior: MLP = stored("posterior")

    def __init__(
        self, rng: np.random.Generator, sizes: ModelSettings, action: int, embedding: int, activation: Activation
    ) -> None:
        self.latent_size, self.memory_size = sizes.latent_size, sizes.memory_size
        self.entry = Stack(rng, [self.latent_size + action, sizes.hidden_size], activation)
        self.gru = GRU(rng, sizes.hidden_size, self.memory_size)
        self.prior = MLP(rng, [self.memory_size, sizes.hidden_size, self.latent_size], activation)
        self.posterior = MLP(rng, [self.memory_size + embedding, sizes.hidden_size, self.latent_size], activation)

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.latent_size, self.entry.layers[:1]

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        memory = self.gru(belief.memory, self.entry(jnp.concatenate([belief.mean, action], -1)))
        return _point(self.prior(memory), memory)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        return _point(self.posterior(jnp.concatenate([prior.memory, embedding], -1)), prior.memory)

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        """With no KL, nothing else would teach the prior, so it is regressed on the corrected point."""
        return 0.5 * jnp.sum((prior.mean - jax.lax.stop_gradient(posterior.mean)) ** 2, axis=-1)


def _point(mean: Float[Array, "*batch latent"], memory: Float[Array, "*batch memory"]) -> Belief:
    """A unit spread keeps the logged KL and entropies finite; nothing samples from it."""
    return Belief(mean, jnp.ones_like(mean), mean, memory)
