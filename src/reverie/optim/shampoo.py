"""Whitening a matrix's gradient along one axis: a one-sided Shampoo (Gupta et al., 2018).

The inputs of a layer are strongly correlated, so plain gradients move it in a few directions only.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reverie.nn.layers import filled
from reverie.nn.naming import static, stored

_LONGEST_AXIS = 320
# In updates. Both cost more than the whitening itself, and what they measure changes slowly.
_SAMPLE_EVERY, _INVERT_EVERY = 4, 64
_DECAY, _DAMPING = 0.93, 1e-3
# The first covariances have seen few gradients, and their other directions would magnify rounding.
_EARLY_DAMPING = 0.05

Matrices = Float[Array, "*copies inputs outputs"]


class Preconditioner(eqx.Module):
    covariance: Float[Array, "*copies side side"] = stored("covariance")
    inverse_root: Float[Array, "*copies side side"] = stored("inverse_root")
    of_inputs: bool = static()

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "Preconditioner":
        *copies, inputs, outputs = shape
        side = inputs if inputs <= _LONGEST_AXIS else outputs
        identity = np.tile(np.eye(side, dtype=np.float32), (*copies, 1, 1))
        return Preconditioner(filled(identity.shape), jax.device_put(identity), inputs <= _LONGEST_AXIS)

    def precondition(self, gradient: Matrices) -> Matrices:
        return self.inverse_root @ gradient if self.of_inputs else gradient @ self.inverse_root

    def square(self, gradient: Matrices) -> Float[Array, "*copies side side"]:
        return gradient @ gradient.mT if self.of_inputs else gradient.mT @ gradient


def can_precondition(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and 1 < min(shape) <= _LONGEST_AXIS


def update_preconditioners(moments: Sequence[Any], gradients: Sequence[Array], count: Int[Array, ""]) -> list[Any]:
    """The whiteners among the moments, after one more update."""
    chosen = {index: each for index, each in enumerate(moments) if isinstance(each, Preconditioner)}
    if not chosen:
        return list(moments)
    covariances = jax.lax.cond(
        count % _SAMPLE_EVERY == 0,
        lambda: {index: _DECAY * each.covariance + each.square(gradients[index]) for index, each in chosen.items()},
        lambda: {index: each.covariance for index, each in chosen.items()},
    )
    damping = _DAMPING + _EARLY_DAMPING * jnp.maximum(1 - count / _INVERT_EVERY, 0)
    roots = jax.lax.cond(
        (count % _INVERT_EVERY == 0) | ((count < _INVERT_EVERY) & (count % 8 == 0)),
        lambda: jax.tree.map(partial(_inverse_root, damping=damping), covariances),
        lambda: {index: each.inverse_root for index, each in chosen.items()},
    )
    return [
        Preconditioner(covariances[index], roots[index], each.of_inputs) if index in chosen else each
        for index, each in enumerate(moments)
    ]


def _inverse_root(
    covariance: Float[Array, "*copies side side"], damping: Float[Array, ""]
) -> Float[Array, "*copies side side"]:
    """Up to a factor."""
    if covariance.ndim > 2:
        # On a CPU, a batched eigh waits for the threads that XLA runs it on, so two at once can wait for ever.
        return jax.lax.map(partial(_inverse_root, damping=damping), covariance)
    values, vectors = jnp.linalg.eigh(covariance, symmetrize_input=False)
    relative = jnp.maximum(values, 0) / (jnp.mean(values) + 1e-30)
    return (vectors * jax.lax.rsqrt(relative + damping)) @ vectors.T
