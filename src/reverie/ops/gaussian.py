"""Diagonal Gaussians."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Of a value on its way through the environment's units.
_ROUNDING = 1e-4


class Gaussian(NamedTuple):
    mean: Float[Array, "*batch size"]
    std: Float[Array, "*batch size"]


def kl_divergence(first: Gaussian, second: Gaussian) -> Float[Array, "*batch"]:
    """KL(first || second) = sum of log(s2 / s1) + (s1² + (m1 - m2)²) / (2 s2²) - 1/2."""
    ratio = first.std / second.std
    distance = (first.mean - second.mean) / second.std
    return jnp.sum(0.5 * (ratio**2 + distance**2 - 1) - jnp.log(ratio), axis=-1)


def kl_to_standard_normal(gaussian: Gaussian) -> Float[Array, "*batch"]:
    return kl_divergence(gaussian, Gaussian(jnp.zeros_like(gaussian.mean), jnp.ones_like(gaussian.std)))


def entropy(gaussian: Gaussian) -> Float[Array, "*batch"]:
    """Sum of log(s) + log(2 pi e) / 2."""
    return jnp.sum(jnp.log(gaussian.std) + 0.5 * math.log(2 * math.pi * math.e), axis=-1)


def squashed_entropy(drawn: Float[Array, "*batch size"], std: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
    """An unbiased estimate of the entropy of tanh(x), from one draw of x: that of x, plus log(1 - tanh(x)²)."""
    log_slope = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))
    return entropy(Gaussian(drawn, std)) + log_slope.sum(axis=-1)


def tempered_log_loss(errors: Float[Array, "*shape"], std: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(s) + e² / (2 s²), with its gradient multiplied by s (beta-NLL at 1/2; Seitzer et al., 2022).

    The optimum is the likelihood's, but what is already predicted well does not drown out the rest.
    """
    loss = jnp.log(std) + 0.5 * (errors / std) ** 2
    frozen, weight = jax.lax.stop_gradient((loss, std))
    return frozen + weight * (loss - frozen)


def clipped_log_likelihood(
    values: Float[Array, "*shape"],
    mean: Float[Array, "*shape"],
    log_std: Float[Array, "*#shape"],
    low: Float[Array, "*#shape"],
    high: Float[Array, "*#shape"],
) -> Float[Array, "*shape"]:
    """Of a clipped Gaussian sample: at a bound, the whole tail's (Fujita and Maeda, 2018). Up to a constant."""
    distance = (values - mean) * jnp.exp(-log_std)
    is_low, is_high = values <= low + _ROUNDING, values >= high - _ROUNDING
    tail = jax.scipy.special.log_ndtr(jnp.where(is_low, distance, -distance))
    return jnp.where(is_low | is_high, tail, -0.5 * distance**2 - log_std)
