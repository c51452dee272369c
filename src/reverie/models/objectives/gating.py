"""Gating auxiliary gradients by their cosine with the main one (Du et al., 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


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
