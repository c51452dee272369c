"""What every few-shot learner does: adapt to examples, then give logits for queries."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.fewshot.backbone import Backbone, Images, Moments, Present
from reverie.fewshot.settings import FewShotSettings
from reverie.nn.naming import static, stored

Members = Bool[Array, "ways images"]
"""Which images belong to each class. Padding is an image of no class, or a class of no image."""
Logits = Float[Array, "images ways"]

# Finite, so that no gradient of any order meets infinity.
NEVER = -1e30


class Adapted(NamedTuple):
    backbone: Backbone
    moments: Moments
    """Of the examples."""
    head: Any
    """Only the learner looks inside."""
    has_examples: Bool[Array, " ways"]


class Learner(eqx.Module):
    backbone: Backbone = stored("backbone")
    settings: FewShotSettings = static()

    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int) -> None:
        self.backbone, self.settings = Backbone(rng, settings, channels), settings

    @abc.abstractmethod
    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Any]:
        """The backbone for these classes, the examples' moments in it, and a head."""

    @abc.abstractmethod
    def compare(self, head: Any, features: Float[Array, "images ..."]) -> Logits:
        """Each row depends on its own features alone."""

    @property
    def most_ways(self) -> int | None:
        return None

    def adapt(self, examples: Images, members: Members, testing: bool = False) -> Adapted:
        return Adapted(*self.fit(examples, members, testing), members.any(axis=1))

    def logits(self, adapted: Adapted, queries: Images, present: Present) -> Logits:
        features, _ = adapted.backbone(queries, present, None if self.settings.transductive else adapted.moments)
        return jnp.where(adapted.has_examples, self.compare(adapted.head, features), NEVER)


def cross_entropy(logits: Logits, members: Members) -> Float[Array, ""]:
    """The mean over the images that have a class."""
    return -jnp.sum(jnp.where(members.T, jax.nn.log_softmax(logits), 0)) / members.sum()
