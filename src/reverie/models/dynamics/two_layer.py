"""The cell of MELD (Zhao et al., 2020) and SLAC: two layers of Gaussians, and no GRU."""

from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.models.dynamics.base import (
    Action,
    Actions,
    Belief,
    Cell,
    Embedding,
    Embeddings,
    Filtered,
    Noise,
    Noises,
    floored_kl,
)
from reverie.nn.layers import MLP, Activation, Linear
from reverie.nn.naming import static, stored
from reverie.ops.gaussian import Gaussian
from reverie.settings import ModelSettings


@final
class TwoLayerCell(Cell):
    """u follows the last v and the action, and in the posterior the observation. v follows those two and u.

    The latent is [u, v]. The memory holds the last v and the action, which a correction needs again.
    """

    prior: MLP = stored("prior")
    posterior: MLP = stored("posterior")
    second: MLP = stored("second")
    first_size: int = static()

    def __init__(
        self, rng: np.random.Generator, sizes: ModelSettings, action: int, embedding: int, activation: Activation
    ) -> None:
        first, second, hidden = sizes.latent_size, sizes.memory_size, sizes.hidden_size
        self.prior = MLP(rng, [second + action, hidden, 2 * first], activation)
        self.posterior = MLP(rng, [second + action + embedding, hidden, 2 * first], activation)
        self.second = MLP(rng, [second + action + first, hidden, 2 * second], activation)
        self.first_size, self.latent_size, self.memory_size = first, first + second, second + action

    @property
    def feature_size(self) -> int:
        return self.latent_size

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return belief.sample

    def moments(self, belief: Belief) -> Gaussian:
        """Of u alone, as prior and posterior share the layer of v."""
        return Gaussian(belief.mean[..., : self.first_size], belief.std[..., : self.first_size])

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        networks = (self.prior, self.posterior, self.second)
        return self.latent_size - self.first_size, tuple(each.hidden.layers[0] for each in networks)

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        memory = jnp.concatenate([belief.sample[..., self.first_size :], action], -1)
        return self._drawn(self.prior(memory), memory, noise)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        return self._drawn(self.posterior(jnp.concatenate([prior.memory, embedding], -1)), prior.memory, noise)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        # Priors that nothing reads are dropped from the loop, and are one large product here.
        _, posteriors = super().filter(embeddings, actions, noise, start)
        return self._drawn(self.prior(posteriors.memory), posteriors.memory, noise), posteriors

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        return floored_kl(self.moments(prior), self.moments(posterior), free_nats, pull)

    def _drawn(
        self, outputs: Float[Array, "*batch both"], memory: Float[Array, "*batch memory"], noise: Noise
    ) -> Belief:
        first_noise, second_noise = jnp.split(noise, [self.first_size], axis=-1)
        first = Belief.drawn(outputs, first_noise, memory)
        second = Belief.drawn(self.second(jnp.concatenate([memory, first.sample], -1)), second_noise, memory)
        mean, std, sample = (jnp.concatenate(pair, -1) for pair in zip(first[:3], second[:3], strict=True))
        return Belief(mean, std, sample, memory)
