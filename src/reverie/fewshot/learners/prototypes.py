"""Prototypical networks (Snell et al., 2017): the nearest mean of a class's examples."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.fewshot.backbone import Backbone, Images, Moments
from reverie.fewshot.learners.base import Learner, Logits, Members

Head = Float[Array, "ways size"]


@final
class Prototypes(Learner):
    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Head]:
        features, moments = self.backbone(examples, members.any(axis=0))
        return self.backbone, moments, prototypes_of(features, members)

    def compare(self, head: Head, features: Float[Array, "images size"]) -> Logits:
        """-|x - c|²."""
        return -jnp.sum((features[..., None, :] - head) ** 2, axis=-1)


def prototypes_of(
    features: Float[Array, "examples size"], members: Bool[Array, "ways examples"]
) -> Float[Array, "ways size"]:
    """The mean of each class's members, or 0 where it has none."""
    shares = members.astype(features.dtype)
    return shares @ features / jnp.maximum(shares.sum(axis=1, keepdims=True), 1)
