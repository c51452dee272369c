"""Masks and gradient scaling."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, Shaped


def masked_mean(values: Float[Array, "*cells"], mask: Shaped[Array, "*cells"]) -> Float[Array, ""]:
    """The mean over the cells that count, each as much as the mask says; or 0 where none does."""
    counted = values if mask.dtype == bool else mask * values
    return jnp.sum(jnp.where(mask, counted, 0)) / jnp.maximum(jnp.sum(mask), 1)


def select_rows(chosen: Bool[Array, " batch"], these: PyTree, others: PyTree) -> PyTree:
    """Leaf by leaf, the row of `these` where chosen and of `others` elsewhere."""

    def select(this: Array, other: Array) -> Array:
        return jnp.where(chosen.reshape(-1, *[1] * (other.ndim - 1)), this, other)

    return jax.tree.map(select, these, others)


def scale_gradient(values: Float[Array, "*shape"], factor: float) -> Float[Array, "*shape"]:
    """The same values, with the gradient through them multiplied by `factor`."""
    frozen = jax.lax.stop_gradient(values)
    return frozen + factor * (values - frozen)
