"""Adam, and a one-sided Shampoo for matrices. Both clip the gradient's global norm first."""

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
from reverie.nn.whitening import Whitener, can_whiten, followed

_MOMENTUM = 0.9
# The root mean square of Adam's steps is about this share of its rate, so one rate suits both.
_STEP_SIZE = 0.25


class OptimiserState(eqx.Module):
    count: Int[Array, ""] = stored("count")
    first_moment: Any = stored("first_moment")
    second_moment: Any = stored("second_moment")
    """For each weight, its mean squared gradient or a `Whitener`."""

    @staticmethod
    def for_weights(weights: Any, whiten: bool = False) -> "OptimiserState":
        def second(shape: tuple[int, ...]) -> Any:
            return Whitener.empty(shape) if whiten and can_whiten(shape) else filled(shape)

        return OptimiserState(
            jax.device_put(np.int32(0)),
            jax.tree.map(lambda each: filled(each.shape), weights),
            jax.tree.map(lambda each: second(each.shape), weights),
        )


@dataclass(frozen=True)
class Optimiser:
    rate: float | Float[Array, ""]
    epsilon: float
    clip_norm: float

    def step(self, weights: Any, gradients: Any, state: OptimiserState) -> tuple[Any, OptimiserState, Float[Array, ""]]:
        """The new weights and state, and the gradient's norm before clipping."""
        # XLA compiles a kernel for each shape, and one long vector has one.
        norm = jnp.linalg.norm(jnp.concatenate([each.ravel() for each in jax.tree.leaves(gradients)]))
        layout: Any
        clipped, layout = jax.tree.flatten(
            optax.tree.scale(self.clip_norm / jnp.maximum(norm, self.clip_norm), gradients)
        )
        firsts = layout.flatten_up_to(state.first_moment)
        seconds = followed(layout.flatten_up_to(state.second_moment), clipped, state.count)
        moved = [self._moved(*each, state.count) for each in zip(clipped, firsts, seconds, strict=True)]
        directions, first, second = (jax.tree.unflatten(layout, each) for each in zip(*moved, strict=True))
        weights = optax.tree.add_scale(weights, -self.rate, directions)
        return weights, OptimiserState(state.count + 1, first, second), norm

    def _moved(self, gradient: Array, first: Array, second: Any, count: Array) -> tuple[Array, Array, Any]:
        """One weight's direction and new moments. A whitened one has Nesterov's momentum, and steps of fixed size."""
        if not isinstance(second, Whitener):
            moments = optax.ScaleByAdamState(count, first, second)
            direction, moments = optax.scale_by_adam(eps=self.epsilon).update(gradient, moments)
            return direction, moments.mu, moments.nu
        first = _MOMENTUM * first + (1 - _MOMENTUM) * gradient
        direction = second.whitened(_MOMENTUM * first + (1 - _MOMENTUM) * gradient)
        unit = direction * jax.lax.rsqrt(jnp.sum(direction**2) + 1e-30)
        return unit * (_STEP_SIZE * direction.size**0.5), first, second
