"""A head that sums a belief up in a few numbers, from which it predicts the reward of any step on that task."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.nn.heads import Features, Numbers
from reverie.nn.layers import MLP
from reverie.nn.naming import stored

Code = Float[Array, "*batch code"]

# In standard deviations of the reward.
_SMALLEST_STD = 0.05


class TaskHead(eqx.Module):
    summary: MLP = stored("summary")
    reward: MLP = stored("reward")

    def __init__(self, rng: np.random.Generator, features: int, size: int, step: int, width: int) -> None:
        self.summary = MLP(rng, [features, width, size], "normed_silu", output_scale=0.3)
        self.reward = MLP(rng, [size + step, width, width, 2], "silu", output_scale=0.3)

    def code(self, features: Features) -> Code:
        return jnp.tanh(self.summary(features))

    def foresee(self, code: Code, step: Float[Array, "*batch step"]) -> tuple[Numbers, Numbers]:
        """The mean and the standard deviation of the step's scaled reward."""
        outputs = self.reward(jnp.concatenate([code, step], axis=-1))
        return outputs[..., 0], jax.nn.softplus(outputs[..., 1]) + _SMALLEST_STD
