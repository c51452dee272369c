"""Scalers between the data's units and the networks'. They learn from running moments, not gradients."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from reverie.nn.layers import filled
from reverie.nn.naming import static, stored

Raw = Shaped[Array, "rows ..."]
Scaled = Float[Array, "rows ..."]
Mask = Bool[Array, " rows"]

# Every observation gets this much variance in all, so one loss weight suits frames and vectors of any size.
_TOTAL_VARIANCE = 100.0
# Moments average every batch at first, and then about this many.
_MEMORY_BATCHES = 1000
_LARGEST_DEVIATION = 10.0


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
    @abstractmethod
    def updated(self, raw: Raw, mask: Mask) -> "Scaler":
        """The scaler after one more batch, whose first row is never padding."""

    @abstractmethod
    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled: ...

    @abstractmethod
    def unscale(self, scaled: Scaled) -> Scaled: ...

    @property
    @abstractmethod
    def loss_weight(self) -> float: ...


@final
class Unscaled(Scaler):
    def updated(self, raw: Raw, mask: Mask) -> "Unscaled":
        return self

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return raw

    def unscale(self, scaled: Scaled) -> Scaled:
        return scaled

    @property
    def loss_weight(self) -> float:
        return 1.0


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
        return max(1.0, _TOTAL_VARIANCE / self.lowest.size)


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
class FrameScaler(Scaler):
    """Frames without each pixel's mean, so that a still background costs the model nothing."""

    moments: Moments = stored("moments")
    shape: tuple[int, ...] = static()
    shrinking: int = static()
    """1, or 2 to halve the frames."""

    @staticmethod
    def empty(shape: tuple[int, ...], blur: float) -> "FrameScaler":
        """Halving loses little once frames are blurred by half a pixel."""
        shrinking = 2 if blur >= 0.5 and shape[0] % 2 == shape[1] % 2 == 0 else 1
        return FrameScaler(Moments.empty((shape[0] // shrinking, shape[1] // shrinking * shape[2])), shape, shrinking)

    @property
    def unit(self) -> Float[Array, ""]:
        return jnp.sqrt(jnp.maximum(jnp.sum(self.moments.variance) / _TOTAL_VARIANCE, 1.0))

    def updated(self, raw: Raw, mask: Mask) -> "FrameScaler":
        # Frames are large and alike, so a few from each batch are enough.
        few = slice(None, None, -(-len(raw) // 32))
        return replace(self, moments=self.moments.updated(self._shrunk(raw[few]), mask[few]))

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return (self._shrunk(raw) - self.moments.mean) * (1 / self.unit)

    def unscale(self, scaled: Scaled) -> Scaled:
        small = (scaled * self.unit + self.moments.mean).reshape(*scaled.shape[:2], -1, self.shape[2])
        return jax.image.resize(small, (len(small), *self.shape), "cubic")

    @property
    def loss_weight(self) -> float:
        return 1.0

    def _shrunk(self, raw: Raw) -> Float[Array, "rows lines values"]:
        height, width, channels = self.shape
        if self.shrinking == 1:
            return raw.reshape(len(raw), height, -1).astype(jnp.float32)
        # XLA is several times slower at a mean over two axes.
        blocks = raw.reshape(-1, 2, width // 2, 2, channels).astype(jnp.float32)
        total = blocks[:, 0, :, 0] + blocks[:, 0, :, 1] + blocks[:, 1, :, 0] + blocks[:, 1, :, 1]
        return total.reshape(len(raw), height // 2, -1) / 4


@final
class BitReducer(Scaler):
    """PlaNet's frames: cut to 5 bits, given uniform noise one level wide, and centred."""

    def updated(self, raw: Raw, mask: Mask) -> "BitReducer":
        return self

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return (raw // 8 + jax.random.uniform(key, (math.prod(raw.shape),)).reshape(raw.shape)) / 32 - 0.5

    def unscale(self, scaled: Scaled) -> Scaled:
        return (scaled + 0.5) * 256 - 0.5

    @property
    def loss_weight(self) -> float:
        return 1.0
