"""The CrossTransformer (Doersch et al., 2020): prototypes that are aligned with each position of the query."""

from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.fewshot.backbone import Backbone, Images, Moments
from reverie.fewshot.learners.base import NEVER, Learner, Logits, Members
from reverie.fewshot.settings import FewShotSettings
from reverie.nn.layers import Linear
from reverie.nn.naming import stored

Maps = Float[Array, "images positions size"]
"""At each position a key, then a value. Queries and examples share both layers."""
Head = tuple[Maps, Members]


@final
class CrossTransformer(Learner):
    keys_and_values: Linear = stored("keys_and_values")

    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int) -> None:
        self.backbone, self.settings = Backbone(rng, settings, channels, last_side=4), settings
        self.keys_and_values = Linear(rng, self.backbone.channels, 2 * settings.width)

    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Head]:
        features, moments = self.backbone(examples, members.any(axis=0))
        return self.backbone, moments, (self._maps(features), members)

    def compare(self, head: Head, features: Float[Array, "images features"]) -> Logits:
        of_one = partial(_aligned_logits, *head)
        step = jax.checkpoint(of_one) if self.settings.recompute else of_one
        return jax.lax.map(step, self._maps(features))

    def _maps(self, features: Float[Array, "images features"]) -> Maps:
        return self.keys_and_values(features.reshape(len(features), -1, self.backbone.channels))


def _aligned_logits(examples: Maps, members: Members, query: Float[Array, "positions size"]) -> Float[Array, " ways"]:
    """A softmax over all positions of a class is one within each image, times one over the class's images."""
    (keys, values), (query_keys, query_values) = jnp.split(examples, 2, axis=-1), jnp.split(query, 2, axis=-1)
    scores = jnp.einsum("pk,iqk->ipq", query_keys, keys) / keys.shape[-1] ** 0.5
    totals = jax.nn.logsumexp(scores, axis=-1)
    by_image = jnp.exp(scores - totals[..., None]) @ values
    shares = jax.nn.softmax(jnp.where(members, totals.T[:, None], NEVER))
    aligned = shares @ by_image.swapaxes(0, 1)
    return -jnp.mean(jnp.sum((aligned - query_values[:, None]) ** 2, axis=-1), axis=0)
