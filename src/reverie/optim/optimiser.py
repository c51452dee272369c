"""Adam, a one-sided Shampoo for matrices, or a rule of Optax's. The gradient's global norm is clipped first."""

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
from reverie.nn.parts import with_parts_of
from reverie.nn.stacked import Stacked
from reverie.optim.optax_rules import rule_named
from reverie.optim.schedules import Plateau
from reverie.optim.shampoo import Preconditioner, can_precondition, update_preconditioners
from reverie.settings import LearningSettings

_MOMENTUM = 0.9
_LARGE = 2**17
# The root mean square of Adam's steps is about this share of its rate, so one rate suits both.
_STEP_SIZE = 0.25


class OptimiserState(eqx.Module):
    count: Int[Array, ""] = stored("count")
    first_moment: Any = stored("first_moment")
    second_moment: Any = stored("second_moment")
    """For each weight, its mean squared gradient or a `Preconditioner`."""
    rule: list[Array] = stored("optax")
    """In place of the moments, the arrays of an Optax rule."""
    plateau: Plateau | None = stored("plateau")


@dataclass(frozen=True)
class Optimiser:
    settings: LearningSettings
    rate: float | Float[Array, ""]
    epsilon: float
    clip_norm: float

    def init(self, weights: Any, plateau: Plateau | None = None) -> OptimiserState:
        count = jax.device_put(np.int32(0))
        if self.settings.uses_optax:
            arrays = jax.tree.leaves(self._rule.init(jax.tree.leaves(weights)))
            return OptimiserState(count, None, None, [jax.device_put(np.array(each)) for each in arrays], plateau)
        first = jax.tree.map(lambda each: filled(each.shape), weights)
        return OptimiserState(count, first, self._second_moments(weights), [], plateau)

    def step(self, weights: Any, gradients: Any, state: OptimiserState) -> tuple[Any, OptimiserState, Float[Array, ""]]:
        """The new weights and state, and the gradient's norm before clipping. Frozen parts count in neither."""
        if self.settings.freeze:
            gradients = self._with_frozen(optax.tree.zeros_like(gradients), gradients)
        layout: Any
        slopes, layout = jax.tree.flatten(gradients)
        # XLA compiles a kernel for each shape, and one long vector has one. Large arrays are not worth moving.
        pieces = [each if each.size < _LARGE else jnp.sqrt(jnp.sum(each**2)) for each in slopes]
        norm = jnp.linalg.norm(jnp.concatenate([each.ravel() for each in pieces]))
        slopes = optax.tree.scale(self.clip_norm / jnp.maximum(norm, self.clip_norm), slopes)
        if self.settings.uses_optax:
            leaves = jax.tree.leaves(weights)
            rule = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(self._rule.init, leaves)), state.rule)
            steps, rule = self._rule.update(slopes, rule, leaves)
            moved = jax.tree.unflatten(layout, optax.apply_updates(leaves, steps))
            state = OptimiserState(state.count + 1, None, None, jax.tree.leaves(rule), state.plateau)
        else:
            firsts = layout.flatten_up_to(state.first_moment)
            seconds = update_preconditioners(layout.flatten_up_to(state.second_moment), slopes, state.count)
            results = [self._moved(*each, state.count) for each in zip(slopes, firsts, seconds, strict=True)]
            directions, first, second = (jax.tree.unflatten(layout, each) for each in zip(*results, strict=True))
            moved = optax.tree.add_scale(weights, -self.rate, directions)
            state = OptimiserState(state.count + 1, first, second, [], state.plateau)
        return self._with_frozen(weights, moved), state, norm

    @property
    def _rule(self) -> Any:
        return rule_named(self.settings.optimiser, self.settings.optimiser_kwargs.text, self.rate)

    def _with_frozen(self, source: Any, tree: Any) -> Any:
        return with_parts_of(source, tree, self.settings.freeze, "any/weights")

    def _second_moments(self, weights: Any, stacked_axes: int = 0) -> Any:
        def second(node: Any) -> Any:
            if isinstance(node, Stacked):
                return Stacked(self._second_moments(node.copies, stacked_axes + 1))
            is_preconditioned = self.settings.optimiser == "shampoo" and can_precondition(node.shape[stacked_axes:])
            return Preconditioner.empty(node.shape) if is_preconditioned else filled(node.shape)

        return jax.tree.map(second, weights, is_leaf=lambda node: isinstance(node, Stacked))

    def _moved(self, gradient: Array, first: Array, second: Any, count: Array) -> tuple[Array, Array, Any]:
        """One weight's direction and new moments. A whitened one has Nesterov's momentum, and steps of fixed size."""
        if not isinstance(second, Preconditioner):
            moments = optax.ScaleByAdamState(count, first, second)
            direction, moments = optax.scale_by_adam(eps=self.epsilon).update(gradient, moments)
            return direction, moments.mu, moments.nu
        first = _MOMENTUM * first + (1 - _MOMENTUM) * gradient
        direction = second.precondition(_MOMENTUM * first + (1 - _MOMENTUM) * gradient)
        unit = direction * jax.lax.rsqrt(jnp.sum(direction**2, axis=(-2, -1), keepdims=True) + 1e-30)
        return unit * (_STEP_SIZE * (gradient.shape[-2] * gradient.shape[-1]) ** 0.5), first, second
