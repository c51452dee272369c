"""Distributions over evenly spaced values (Bellemare et al., 2017)."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def project_onto_atoms(
    values: Float[Array, "*batch moved"], masses: Float[Array, "*batch moved"], atoms: Float[Array, " atoms"]
) -> Float[Array, "*batch atoms"]:
    """Each mass goes to the atoms with the weights max(0, 1 - |value - atom| / spacing), or to the nearer end."""
    last = len(atoms) - 1
    places = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]) * last, 0, last)
    weights = jnp.maximum(0, 1 - jnp.abs(places[..., None] - jnp.arange(len(atoms))))
    return jnp.sum(masses[..., None] * weights, axis=-2)
