"""Prototypes (Snell et al., 2017) on plain features."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def prototypes_of(
    features: Float[Array, "examples size"], members: Bool[Array, "ways examples"]
) -> Float[Array, "ways size"]:
    """The mean of each class's members, or 0 where it has none."""
    shares = members.astype(features.dtype)
    return shares @ features / jnp.maximum(shares.sum(axis=1, keepdims=True), 1)


def prototype_logits(
    prototypes: Float[Array, "ways size"], features: Float[Array, "*batch size"]
) -> Float[Array, "*batch ways"]:
    """-|x - c|²."""
    return -jnp.sum((features[..., None, :] - prototypes) ** 2, axis=-1)


def as_linear_head(prototypes: Float[Array, "ways size"]) -> tuple[Float[Array, "size ways"], Float[Array, " ways"]]:
    """W = 2c and b = -|c|². Its logits lack only -|x|², which is the same for every class."""
    return 2 * prototypes.T, -jnp.sum(prototypes**2, axis=1)
