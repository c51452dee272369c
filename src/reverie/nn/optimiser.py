"""Adam with a clipped global norm."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from reverie.nn.layers import filled
from reverie.nn.naming import stored


class AdamState(eqx.Module):
    count: Int[Array, ""] = stored("count")
    first_moment: Any = stored("first_moment")
    second_moment: Any = stored("second_moment")

    @staticmethod
    def for_weights(weights: Any) -> "AdamState":
        first, second = (jax.tree.map(lambda each: filled(each.shape), weights) for _ in range(2))
        return AdamState(jax.device_put(np.int32(0)), first, second)


@dataclass(frozen=True)
class Adam:
    rate: float | Float[Array, ""]
    epsilon: float
    clip_norm: float

    def step(self, weights: Any, gradients: Any, state: AdamState) -> tuple[Any, AdamState, Float[Array, ""]]:
        """The new weights and state, and the gradient's norm before clipping."""
        norm = optax.tree.norm(gradients)
        clipped = optax.tree.scale(self.clip_norm / jnp.maximum(norm, self.clip_norm), gradients)
        moments = optax.ScaleByAdamState(state.count, state.first_moment, state.second_moment)
        directions, moments = optax.scale_by_adam(eps=self.epsilon).update(clipped, moments)
        weights = optax.tree.add_scale(weights, -self.rate, directions)
        return weights, AdamState(moments.count, moments.mu, moments.nu), norm
