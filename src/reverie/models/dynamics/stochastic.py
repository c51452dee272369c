"""PlaNet's ablation with no recurrent memory: all that it knows passes through a sample."""

from typing import final

import jax.numpy as jnp
import numpy as np

from reverie.models.dynamics.base import Action, Belief, Cell, Embedding, Noise
from reverie.nn.layers import MLP, Activation, Linear
from reverie.nn.naming import stored
from reverie.settings import ModelSettings


@final
class StochasticCell(Cell):
    prior: MLP = stored("prior")
    posterior: MLP = stored("posterior")

    def __init__(
        self, rng: np.random.Generator, sizes: ModelSettings, action: int, embedding: int, activation: Activation
    ) -> None:
        latent, hidden = sizes.latent_size, sizes.hidden_size
        self.prior = MLP(rng, [latent + action, hidden, 2 * latent], activation)
        self.posterior = MLP(rng, [2 * latent + embedding, hidden, 2 * latent], activation)
        self.latent_size, self.memory_size = latent, 0

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.latent_size, self.prior.hidden.layers[:1]

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        return Belief.drawn(self.prior(jnp.concatenate([belief.sample, action], -1)), noise, belief.memory)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        outputs = self.posterior(jnp.concatenate([prior.mean, prior.std, embedding], -1))
        return Belief.drawn(outputs, noise, prior.memory)
