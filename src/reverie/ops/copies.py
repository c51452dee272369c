"""Copies of weights along a new first axis, one for each replica. Their gradient is a sum over the replicas."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

# Larger gradients take longer to send than to start sending, and joining them would only cost memory.
_LARGEST_JOINED = 2**17


def repeated(tree: Any, copies: int) -> Any:
    """The tree with a new leading axis."""
    return jax.tree.map(lambda each: jnp.broadcast_to(each, (copies, *each.shape)), tree)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def replicate_with_one_sum(replicas: int, weights: Any) -> Any:
    """Small gradients are summed as one array. Between processes, each array costs a round of messages."""
    return repeated(weights, replicas)


def _forward(replicas: int, weights: Any) -> tuple[Any, None]:
    return repeated(custom_vjp_primal_tree_values(weights), replicas), None


def _backward(replicas: int, _: None, gradients: Any) -> tuple[Any]:
    leaves, structure = jax.tree.flatten(gradients)
    used = {index: each for index, each in enumerate(leaves) if not isinstance(each, SymbolicZero)}
    small = {index: each.reshape(replicas, -1) for index, each in used.items() if each[0].size <= _LARGEST_JOINED}
    sums = {index: each.sum(axis=0) for index, each in used.items() if index not in small}
    if small:
        ends = np.cumsum([each.shape[1] for each in small.values()])
        pieces = jnp.split(jnp.concatenate(list(small.values()), axis=1).sum(axis=0), ends[:-1])
        sums |= {index: piece.reshape(used[index].shape[1:]) for index, piece in zip(small, pieces, strict=True)}
    return (jax.tree.unflatten(structure, map(sums.get, range(len(leaves)))),)


replicate_with_one_sum.defvjp(_forward, _backward, symbolic_zeros=True)
