"""The recurrent state-space model of PlaNet (Hafner et al., 2019)."""

from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.nn.layers import GRU, MLP, Activation, Linear, Stack, activate
from reverie.nn.naming import stored
from reverie.ops.loops import scan_keeping_products
from reverie.settings import ModelSettings


@final
class RSSM(Cell):
    entry: Stack = stored("entry")
    gru: GRU = stored("gru")
    prior: MLP = stored("prior")
    posterior: MLP = stored("posterior")

    def __init__(
        self, rng: np.random.Generator, sizes: ModelSettings, action: int, embedding: int, activation: Activation
    ) -> None:
        latent, memory, hidden = sizes.latent_size, sizes.memory_size, sizes.hidden_size
        self.entry = Stack(rng, [latent + action, hidden], activation)
        self.gru = GRU(rng, hidden, memory)
        self.prior = MLP(rng, [memory, hidden, 2 * latent], activation)
        self.posterior = MLP(rng, [memory + embedding, hidden, 2 * latent], activation)
        self.latent_size, self.memory_size = latent, memory

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.latent_size, self.entry.layers[:1]

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        memory = self._remember(belief, action)
        return Belief.drawn(self.prior(memory), noise, memory)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        outputs = self.posterior(jnp.concatenate([prior.memory, embedding], -1))
        return Belief.drawn(outputs, noise, prior.memory)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        # The prior and the embedding's share of the posterior are not recurrent, so each is one large product.
        (layer,) = self.posterior.hidden.layers
        from_memory, from_embedding = jnp.split(layer.weight, [self.memory_size])

        def advance(belief: Belief, inputs: tuple[Array, Array, Array]) -> tuple[Belief, Belief]:
            evidence, action, step_noise = inputs
            memory = self._remember(belief, action)
            hidden = activate(memory @ from_memory + evidence, self.posterior.hidden.activation)
            belief = Belief.drawn(self.posterior.output(hidden), step_noise, memory)
            return belief, belief

        evidence = embeddings @ from_embedding + layer.bias
        start = self.initial(actions.shape[1]) if start is None else start
        posteriors = scan_keeping_products(advance, start, (evidence, actions, noise))
        return Belief.drawn(self.prior(posteriors.memory), noise, posteriors.memory), posteriors

    def _remember(self, belief: Belief, action: Action) -> Float[Array, "*batch memory"]:
        return self.gru(belief.memory, self.entry(jnp.concatenate([belief.sample, action], -1)))
