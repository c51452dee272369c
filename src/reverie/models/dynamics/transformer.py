"""A transformer in place of the RSSM's recurrence (Chen et al., 2022).

The posterior reads its own observation alone. So a whole window is filtered in parallel.
"""

from typing import final

import jax.numpy as jnp
import numpy as np

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.nn.attention import Transformer
from reverie.nn.layers import MLP, Activation, Linear
from reverie.nn.naming import stored
from reverie.settings import ModelSettings


@final
class TransformerCell(Cell):
    entry: MLP = stored("entry")
    transformer: Transformer = stored("transformer")
    prior: MLP = stored("prior")
    posterior: MLP = stored("posterior")

    def __init__(
        self, rng: np.random.Generator, sizes: ModelSettings, action: int, embedding: int, activation: Activation
    ) -> None:
        latent, width, hidden = sizes.latent_size, sizes.memory_size, sizes.hidden_size
        self.entry = MLP(rng, [latent + action, hidden, width], activation)
        self.transformer = Transformer(rng, width, sizes.layers, sizes.heads, sizes.context)
        self.prior = MLP(rng, [width, hidden, 2 * latent], activation)
        self.posterior = MLP(rng, [embedding, hidden, 2 * latent], activation)
        self.latent_size, self.memory_size = latent, width

    @property
    def cache_shape(self) -> tuple[int, int]:
        return self.transformer.cache_shape

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.latent_size, self.entry.hidden.layers[:1]

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        assert belief.cache is not None
        memory, cache = self.transformer.step(self.entry(jnp.concatenate([belief.sample, action], -1)), belief.cache)
        return Belief.drawn(self.prior(memory), noise, memory)._replace(cache=cache)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        return Belief.drawn(self.posterior(embedding), noise, prior.memory)._replace(cache=prior.cache)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        seen = Belief.drawn(self.posterior(embeddings), noise, noise[..., :0])
        before = jnp.concatenate([(start or self.initial(actions.shape[1])).sample[None], seen.sample[:-1]])
        tokens = self.entry(jnp.concatenate([before, actions], -1)).swapaxes(0, 1)
        memory, entries = (
            each.swapaxes(0, 1) for each in self.transformer.sweep(tokens, start.cache if start else None)
        )
        prior = Belief.drawn(self.prior(memory), noise, memory)._replace(cache=entries[:, :, None])
        return prior, seen._replace(memory=memory, cache=prior.cache)
