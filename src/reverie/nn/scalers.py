"""Scalers between the data's units and the networks'. They learn from running moments, not gradients."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from reverie.nn.layers import filled
from reverie.nn.naming import static, stored

Raw = Shaped[Array, "rows ..."]
Scaled = Float[Array, "rows ..."]
Mask = Shaped[Array, " rows"]
"""Which rows count, or how much each does."""

# Every observation gets this much variance in all, so one loss weight suits frames and vectors of any size.
TOTAL_VARIANCE = 100.0
# Moments average every batch at first, and then about this many.
_MEMORY_BATCHES = 1000
_LARGEST_DEVIATION = 10.0
# A square counts as at most so many times this quantile of its batch.
_USUAL_QUANTILE, _LARGEST_USUAL = 0.9, 4.0


def usual_weights(squares: Float[Array, " rows"], mask: Mask) -> Float[Array, " rows"]:
    """The mask, but lighter on freak rows. One flash or title screen can outweigh thousands of frames of play."""
    limit = _LARGEST_USUAL * jnp.nanquantile(jnp.where(mask > 0, squares, jnp.nan), _USUAL_QUANTILE)
    return mask * jnp.where(squares > limit, limit / squares, 1)


class Moments(eqx.Module):
    mean: Float[Array, "*shape"] = stored("mean")
    variance: Float[Array, "*shape"] = stored("variance")
    batches: Float[Array, ""] = stored("batches")

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "Moments":
        return Moments(filled(shape), filled(shape), filled(()))

    def updated(self, values: Float[Array, "rows *shape"], mask: Mask) -> "Moments":
        weights = mask / jnp.sum(mask)
        # Measuring from a real row keeps the variance of a constant exactly zero.
        offsets = values - values[0]
        offset = jnp.tensordot(weights, offsets, 1)
        variance = jnp.tensordot(weights, (offsets - offset) ** 2, 1)
        batches = jnp.minimum(self.batches + 1, _MEMORY_BATCHES)
        rate, shift = 1 / batches, values[0] + offset - self.mean
        pooled = (1 - rate) * self.variance + rate * variance + (rate * (1 - rate) * shift) * shift
        return Moments(self.mean + rate * shift, pooled, batches)


class Scaler(eqx.Module):
    def updated(self, raw: Raw, mask: Mask) -> "Scaler":
        """The scaler after one more batch, whose first row is never padding."""
        return self

    @abstractmethod
    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled: ...

    @abstractmethod
    def unscale(self, scaled: Scaled) -> Scaled: ...

    def kept(self, raw: Raw) -> Raw:
        """What is left for the model to see and predict, in the data's units."""
        return raw

    @property
    def loss_weight(self) -> float:
        return 1.0


class PictureScaler(Scaler):
    @abstractmethod
    def as_frames(self, scaled: Scaled) -> Float[Array, "rows height width channels"]:
        """Laid out by pixel, with the same sum of squares."""


@final
class Unscaled(Scaler):
    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return raw.astype(jnp.float32)

    def unscale(self, scaled: Scaled) -> Scaled:
        return scaled


@final
class FixedScaler(Scaler):
    mean: tuple[float, ...] = static()
    std: tuple[float, ...] = static()

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return (raw - jnp.array(self.mean)) / jnp.array(self.std)

    def unscale(self, scaled: Scaled) -> Scaled:
        return scaled * jnp.array(self.std) + jnp.array(self.mean)


@final
class Standardiser(Scaler):
    """Zero mean and unit variance in each dimension, but never so fine that a rare value becomes huge."""

    moments: Moments = stored("moments")
    lowest: Float[Array, "*shape"] = stored("lowest")
    highest: Float[Array, "*shape"] = stored("highest")

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "Standardiser":
        return Standardiser(Moments.empty(shape), filled(shape), filled(shape))

    @property
    def unit(self) -> Float[Array, "*shape"]:
        size = jnp.abs(self.moments.mean)
        spread = jnp.maximum(jnp.sqrt(self.moments.variance), (self.highest - self.lowest) / _LARGEST_DEVIATION)
        return jnp.where(spread > 1e-6 * size + 1e-20, spread, jnp.where(size > 1e-20, size, 1.0))

    def updated(self, raw: Raw, mask: Mask) -> "Standardiser":
        real = jnp.where(mask.reshape(-1, *[1] * (raw.ndim - 1)), raw, raw[0])
        lowest = jnp.minimum(real.min(0), jnp.where(self.moments.batches > 0, self.lowest, jnp.inf))
        highest = jnp.maximum(real.max(0), jnp.where(self.moments.batches > 0, self.highest, -jnp.inf))
        return Standardiser(self.moments.updated(real, mask), lowest, highest)

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return jnp.clip((raw - self.moments.mean) / self.unit, -_LARGEST_DEVIATION, _LARGEST_DEVIATION)

    def unscale(self, scaled: Scaled) -> Scaled:
        return scaled * self.unit + self.moments.mean

    @property
    def loss_weight(self) -> float:
        return max(1.0, TOTAL_VARIANCE / self.lowest.size)


@final
class AngleScaler(Scaler):
    """Angles become radians, with no limit, and a vector's other values are standardised."""

    others: Standardiser = stored("others")
    periods: tuple[float, ...] = static()

    def updated(self, raw: Raw, mask: Mask) -> "AngleScaler":
        return replace(self, others=self.others.updated(raw, mask))

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        periods = np.array(self.periods, np.float32)
        return jnp.where(periods > 0, raw * (math.tau / np.where(periods > 0, periods, 1)), self.others.scale(raw, key))

    def unscale(self, scaled: Scaled) -> Scaled:
        periods = np.array(self.periods, np.float32)
        return jnp.where(periods > 0, scaled * (periods / math.tau), self.others.unscale(scaled))

    @property
    def loss_weight(self) -> float:
        return self.others.loss_weight


@final
class BitReducer(PictureScaler):
    """PlaNet's frames: cut to 5 bits, given uniform noise one level wide, and centred."""

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        # Random numbers are slow on a CPU, so each gives a byte of noise to four values.
        words = jax.random.bits(key, (-(-raw.size // 4),), jnp.uint32)
        noise = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(-1)[: raw.size].reshape(raw.shape)
        return (raw // 8 + (noise + 0.5) / 256) / 32 - 0.5

    def unscale(self, scaled: Scaled) -> Scaled:
        return (scaled + 0.5) * 256 - 0.5

    def as_frames(self, scaled: Scaled) -> Float[Array, "rows height width channels"]:
        return scaled
