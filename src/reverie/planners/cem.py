"""The cross-entropy method (Rubinstein, 1999)."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.planners.base import Planner


@final
class CEM(Planner):
    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        return jnp.ones_like(scores)
