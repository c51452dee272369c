"""One-sided Shampoo (Gupta et al., 2018), as an Optax transformation.

The inputs of a layer are strongly correlated, so plain gradients move it in a few directions only. Multiplying
a matrix's gradient by the inverse root of its covariance along one axis evens those directions out.
"""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from reverie.nn.layers import filled
from reverie.nn.naming import static, stored
from reverie.nn.stacked import Stacked

# In updates. Both cost more than applying the preconditioner, and what they measure changes slowly.
_SAMPLE_EVERY, _INVERT_EVERY = 4, 64
_DECAY, _DAMPING = 0.93, 1e-3
# The first covariances have seen few gradients, and their other directions would magnify rounding.
_EARLY_DAMPING = 0.05
# Enough for an inverse root to within a hundredth, with that damping and up to 320 rows.
_REFINEMENTS = 9
_MOMENTUM = 0.9
# The root mean square of Adam's steps is about this share of its rate, so one rate suits both.
_STEP_SIZE = 0.25

Matrices = Float[Array, "*copies inputs outputs"]
Squares = Float[Array, "*copies side side"]


class Preconditioner(eqx.Module):
    covariance: Squares = stored("covariance")
    inverse_root: Squares = stored("inverse_root")
    of_inputs: bool = static()

    def precondition(self, gradient: Matrices) -> Matrices:
        return self.inverse_root @ gradient if self.of_inputs else gradient @ self.inverse_root

    def square(self, gradient: Matrices) -> Squares:
        return gradient @ gradient.mT if self.of_inputs else gradient.mT @ gradient


def scale_by_shampoo(eps: float = 1e-8, longest_axis: int = 320) -> optax.GradientTransformation:
    """Shampoo for matrices with an axis of at most `longest_axis`, and Adam with this `eps` for all other arrays.

    Chain it with a learning rate. The state is Adam's, with a `Preconditioner` in place of each matrix's second moment.
    """
    adam = optax.scale_by_adam(eps=eps)

    def init(weights: Any) -> optax.ScaleByAdamState:
        first = jax.tree.map(lambda each: filled(each.shape), weights)
        return optax.ScaleByAdamState(jax.device_put(np.int32(0)), first, _empty_moments(weights, longest_axis))

    def scale(gradient: Array, first: Array, second: Any, count: Int[Array, ""]) -> tuple[Array, Array, Any]:
        if not isinstance(second, Preconditioner):
            direction, moments = adam.update(gradient, optax.ScaleByAdamState(count, first, second))
            return direction, moments.mu, moments.nu
        # Nesterov's momentum, and a step of fixed size.
        first = _MOMENTUM * first + (1 - _MOMENTUM) * gradient
        direction = second.precondition(_MOMENTUM * first + (1 - _MOMENTUM) * gradient)
        unit = direction * jax.lax.rsqrt(jnp.sum(direction**2, axis=(-2, -1), keepdims=True) + 1e-30)
        return unit * (_STEP_SIZE * (gradient.shape[-2] * gradient.shape[-1]) ** 0.5), first, second

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, optax.ScaleByAdamState]:
        leaves, tree = jax.tree.flatten(gradients)
        seconds = jax.tree.leaves(state.nu, is_leaf=lambda node: isinstance(node, Preconditioner))
        seconds = _update_preconditioners(seconds, leaves, state.count)
        results = map(partial(scale, count=state.count), leaves, jax.tree.leaves(state.mu), seconds)
        directions, first, second = (jax.tree.unflatten(tree, each) for each in zip(*results, strict=True))
        return directions, optax.ScaleByAdamState(state.count + 1, first, second)

    return optax.GradientTransformation(init, update)


def _empty_moments(weights: Any, longest_axis: int, stacked_axes: int = 0) -> Any:
    def empty(node: Any) -> Any:
        if isinstance(node, Stacked):
            return Stacked(_empty_moments(node.copies, longest_axis, stacked_axes + 1))
        shape = node.shape[stacked_axes:]
        if len(shape) != 2 or not 1 < min(shape) <= longest_axis:
            return filled(node.shape)
        of_inputs = shape[0] <= longest_axis
        identity = np.tile(np.eye(shape[0] if of_inputs else shape[1], dtype=np.float32), (*node.shape[:-2], 1, 1))
        return Preconditioner(filled(identity.shape), jax.device_put(identity), of_inputs)

    return jax.tree.map(empty, weights, is_leaf=lambda node: isinstance(node, Stacked))


def _update_preconditioners(moments: list[Any], gradients: list[Array], count: Int[Array, ""]) -> list[Any]:
    """All of them share two conditionals, which compile sooner than two for each."""
    chosen = {index: each for index, each in enumerate(moments) if isinstance(each, Preconditioner)}
    if not chosen:
        return moments
    covariances = jax.lax.cond(
        count % _SAMPLE_EVERY == 0,
        lambda: {index: _DECAY * each.covariance + each.square(gradients[index]) for index, each in chosen.items()},
        lambda: {index: each.covariance for index, each in chosen.items()},
    )
    damping = _DAMPING + _EARLY_DAMPING * jnp.maximum(1 - count / _INVERT_EVERY, 0)
    roots = jax.lax.cond(
        (count % _INVERT_EVERY == 0) | ((count < _INVERT_EVERY) & (count % 8 == 0)),
        lambda: _inverse_roots(covariances, damping),
        lambda: {index: each.inverse_root for index, each in chosen.items()},
    )
    new = {index: Preconditioner(covariances[index], roots[index], each.of_inputs) for index, each in chosen.items()}
    return [new.get(index, each) for index, each in enumerate(moments)]


def _inverse_roots(covariances: dict[int, Squares], damping: Float[Array, ""]) -> dict[int, Squares]:
    """Each C^(-1/2) up to a factor, by the scaled Newton-Schulz iteration (Chen and Chow, 2014).

    An eigendecomposition is no quicker, and after each one LAPACK's threads keep a core busy with waiting.
    All share one loop and its gains, so that each size of matrix adds few kernels to compile.
    """
    product = partial(jnp.matmul, precision="highest")
    # No eigenvalue exceeds the trace, and the margin is for rounding.
    most = 1.01 * (1 + damping)

    def start(covariance: Squares) -> tuple[Squares, Squares]:
        side = covariance.shape[-1]
        trace = jnp.einsum("...ii->...", covariance)[..., None, None]
        damped = covariance / (trace + 1e-30) + damping / side * jnp.eye(side)
        return damped / most, jnp.broadcast_to(jnp.eye(side), covariance.shape)

    def refine(_: int, carry: tuple[list[tuple[Array, Array]], Array]) -> tuple[list[tuple[Array, Array]], Array]:
        """The eigenvalues of each `inverse @ root` lie between `least` squared and 1, and `least` rises to 1."""
        pairs, least = carry
        gain, refined = jnp.sqrt(3 / (1 + least + least**2)), []
        for root, inverse in pairs:
            step = gain / 2 * (3 * jnp.eye(root.shape[-1]) - gain**2 * product(inverse, root))
            refined.append((product(root, step), product(step, inverse)))
        return refined, gain / 2 * least * (3 - (gain * least) ** 2)

    least = jnp.sqrt(damping / most / max(each.shape[-1] for each in covariances.values()))
    pairs, _ = jax.lax.fori_loop(0, _REFINEMENTS, refine, ([start(each) for each in covariances.values()], least))
    return {index: inverse for index, (_, inverse) in zip(covariances, pairs, strict=True)}
