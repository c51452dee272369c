"""Model-predictive path integral control (Williams et al., 2017), on the elites as in TD-MPC."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.planners.base import Planner


@final
class MPPI(Planner):
    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        """exp((score - best) / (temperature x spread)), which does not depend on the reward's units."""
        spread = jnp.maximum(scores[0] - scores[-1], 1e-30)
        return jnp.exp((scores - scores[0]) / spread / self.settings.temperature)
