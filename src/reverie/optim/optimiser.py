"""Adam, a one-sided Shampoo for matrices, or a rule of Optax's. The gradient's global norm is clipped first."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from reverie.nn.naming import stored
from reverie.nn.parts import with_parts_of
from reverie.optim.optax_rules import rule_named
from reverie.optim.schedules import Plateau
from reverie.optim.shampoo import scale_by_shampoo
from reverie.settings import LearningSettings

_LARGE = 2**17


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
        # With no axis to precondition, Shampoo is Adam.
        shampoo = scale_by_shampoo() if self.settings.optimiser == "shampoo" else scale_by_shampoo(longest_axis=0)
        moments = shampoo.init(weights)
        return OptimiserState(count, moments.mu, moments.nu, [], plateau)

    def step(self, weights: Any, gradients: Any, state: OptimiserState) -> tuple[Any, OptimiserState, Float[Array, ""]]:
        """The new weights and state, and the gradient's norm before clipping. Frozen parts count in neither."""
        if self.settings.freeze:
            gradients = self._with_frozen(optax.tree.zeros_like(gradients), gradients)
        # XLA compiles a kernel for each shape, and one long vector has one. Large arrays are not worth moving.
        pieces = [each if each.size < _LARGE else jnp.sqrt(jnp.sum(each**2)) for each in jax.tree.leaves(gradients)]
        norm = jnp.linalg.norm(jnp.concatenate([each.ravel() for each in pieces]))
        gradients = optax.tree.scale(self.clip_norm / jnp.maximum(norm, self.clip_norm), gradients)
        if self.settings.uses_optax:
            leaves = jax.tree.leaves(weights)
            rule = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(self._rule.init, leaves)), state.rule)
            steps, rule = self._rule.update(jax.tree.leaves(gradients), rule, leaves)
            moved = jax.tree.unflatten(jax.tree.structure(weights), optax.apply_updates(leaves, steps))
            state = OptimiserState(state.count + 1, None, None, jax.tree.leaves(rule), state.plateau)
        else:
            moments = optax.ScaleByAdamState(state.count, state.first_moment, state.second_moment)
            directions, moments = scale_by_shampoo(self.epsilon).update(gradients, moments)
            moved = optax.tree.add_scale(weights, -self.rate, directions)
            state = OptimiserState(moments.count, moments.mu, moments.nu, [], state.plateau)
        return self._with_frozen(weights, moved), state, norm

    @property
    def _rule(self) -> Any:
        return rule_named(self.settings.optimiser, self.settings.optimiser_kwargs.text, self.rate)

    def _with_frozen(self, source: Any, tree: Any) -> Any:
        return with_parts_of(source, tree, self.settings.freeze, "any/weights")
