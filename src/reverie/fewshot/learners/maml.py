"""MAML (Finn et al., 2017): weights from which a few steps on the examples are enough."""

from typing import final

import jax.numpy as jnp
import numpy as np

from reverie.fewshot.backbone import Images
from reverie.fewshot.learners.base import Members
from reverie.fewshot.learners.inner_loop import Head, InnerLoop
from reverie.fewshot.settings import FewShotSettings
from reverie.nn.layers import Linear
from reverie.nn.naming import stored


@final
class Maml(InnerLoop):
    head: Linear | None = stored("head")
    """None where it starts at zero, which suits any number of classes in any order."""

    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int) -> None:
        super().__init__(rng, settings, channels)
        self.head = None if settings.zero_head else Linear(rng, self.backbone.outputs, settings.ways, scale=0.1)

    @property
    def most_ways(self) -> int | None:
        return None if self.head is None else len(self.head.bias)

    def first_head(self, examples: Images, members: Members) -> Head:
        ways = len(members)
        if self.head is None:
            return jnp.zeros((self.backbone.outputs, ways), examples.dtype), jnp.zeros(ways, examples.dtype)
        return self.head.weight[:, :ways], self.head.bias[:ways]
