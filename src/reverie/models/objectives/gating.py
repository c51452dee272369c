"""Gating auxiliary gradients by their cosine with the main one (Du et al., 2018)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_MAIN_TERMS = ("reward", "overshoot_reward", "task")


def gated_gradients(objective: Callable[[Any], Any], weights: Any) -> tuple[Any, Any, dict[str, Array]]:
    """For an objective whose first result is its terms: the gradients, its results, and the cosines to log."""

    def stacked_terms(weights: Any) -> tuple[Array, Any]:
        results = objective(weights)
        terms = results[0]
        main = sum(terms.get(name, 0.0) for name in _MAIN_TERMS)
        return jnp.stack([main, *(terms[name] for name in sorted(terms.keys() - _MAIN_TERMS))]), results

    separate, results = jax.jacrev(stacked_terms, has_aux=True)(weights)
    gradients, cosines = gated(separate)
    named = zip(sorted(results[0].keys() - _MAIN_TERMS), cosines, strict=True)
    return gradients, results, {f"cosine/{name}": each for name, each in named if name != "probes"}


def gated(gradients: Any) -> tuple[Any, Float[Array, " auxiliaries"]]:
    """g = g_main + the sum of max(0, cos(g_main, g_k)) g_k, and the cosines. The main gradient leads each array.

    A cosine covers the arrays that both losses reach. Those that the main loss does not reach get all of each g_k.
    """
    leaves = [each.reshape(len(each), -1) for each in jax.tree.leaves(gradients)]
    squares = jnp.stack([jnp.sum(each**2, axis=1) for each in leaves])
    is_shared = (squares[:, :1] > 0) & (squares[:, 1:] > 0)
    sizes = jnp.sqrt(jnp.sum(is_shared * squares[:, :1], axis=0)) * jnp.sqrt(
        jnp.sum(is_shared * squares[:, 1:], axis=0)
    )
    cosines = sum(each[1:] @ each[0] for each in leaves) / (sizes + 1e-30)
    gates = iter(jnp.where(is_shared, jax.nn.relu(cosines), 1))
    return jax.tree.map(lambda each: each[0] + jnp.tensordot(next(gates), each[1:], 1), gradients), cosines
