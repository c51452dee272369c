"""Frames as their low DCT coefficients, weighted so that a small model learns where things are.

With a loss on pixels, a part that is predicted out of place gets no hint of where it belongs, and the features become
a list of places. Low frequencies change smoothly as a part moves, so the features become coordinates.
"""

import math
from dataclasses import replace
from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.nn.naming import static, stored
from reverie.nn.scalers import TOTAL_VARIANCE, Mask, Moments, PictureScaler, Raw, Scaled, usual_weights
from reverie.settings import ModelSettings

# Frequencies of up to this many half periods across the frame count about alike.
_COARSE_FREQUENCY = 2
# As a share of the colours' mean variance. It keeps noise in a nearly constant colour small.
_FAINTEST_COLOUR = 0.01
_FRAMES_MEASURED = 32


def _cosines(count: int, size: int) -> Float[np.ndarray, "count size"]:
    """The first rows of the orthonormal DCT-II."""
    basis = np.cos(np.pi * np.arange(count)[:, None] * (np.arange(size) + 0.5) / size)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


@final
class FrameScaler(PictureScaler):
    """Each coefficient loses its mean, so that a still background costs the model nothing.

    The DCT runs across the channels too. There it gives brightness and hues, or the changes within a stack of frames.
    """

    moments: Moments = stored("moments")
    shape: tuple[int, ...] = static()
    coarse_emphasis: float = static()
    balances_colours: bool = static()

    @staticmethod
    def empty(shape: tuple[int, ...], settings: ModelSettings) -> "FrameScaler":
        down, across = (math.ceil(settings.frame_detail * side) for side in shape[:2])
        moments = Moments.empty((down, across * shape[2]))
        return FrameScaler(moments, shape, settings.coarse_emphasis, settings.balance_colours)

    @property
    def unit(self) -> Float[Array, " values"]:
        """Things stand out by their hue, which varies far less than brightness."""
        variances = self.moments.variance.reshape(-1, self.shape[2]).sum(axis=0)
        squares = jnp.ones_like(variances)
        if self.balances_colours:
            squares = variances + _FAINTEST_COLOUR * variances.mean() + 1
        squares *= jnp.sum(variances / squares) / TOTAL_VARIANCE
        return jnp.tile(jnp.sqrt(jnp.maximum(squares, 1.0)), self.moments.mean.shape[1] // self.shape[2])

    def updated(self, raw: Raw, mask: Mask) -> "FrameScaler":
        # Frames are large and alike, so a few from each batch are enough. A stride could meet one window alone.
        few = np.random.default_rng(0).permutation(len(raw))[:_FRAMES_MEASURED]
        values, mask = self._coefficients(raw[few]), mask[few]
        squares = jnp.sum((values - jnp.average(values, axis=0, weights=mask)) ** 2, axis=(1, 2))
        return replace(self, moments=self.moments.updated(values, usual_weights(squares, mask)))

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return (self._coefficients(raw) - self.moments.mean) * (1 / self.unit)

    def unscale(self, scaled: Scaled) -> Scaled:
        return self._frames(scaled * self.unit + self.moments.mean)

    def kept(self, raw: Raw) -> Raw:
        return jnp.round(self._frames(self._coefficients(raw)))

    def as_frames(self, scaled: Scaled) -> Float[Array, "rows height width channels"]:
        return self._frames(scaled * self._weights)

    @property
    def _weights(self) -> Float[np.ndarray, "lines values"]:
        down, across = np.indices(self.moments.mean.shape)
        frequency = np.hypot(down, across // self.shape[2]) / _COARSE_FREQUENCY
        return ((1 + frequency**2) ** (-self.coarse_emphasis / 2)).astype(np.float32)

    @property
    def _bases(self) -> tuple[Float[np.ndarray, "lines height"], Float[np.ndarray, "values line"]]:
        """Down the frame, and along a line with its channels. XLA is slow at products over the channels alone."""
        (height, width, channels), (lines, values) = self.shape, self.moments.mean.shape
        return _cosines(lines, height), np.kron(_cosines(values // channels, width), _cosines(channels, channels))

    def _coefficients(self, raw: Raw) -> Float[Array, "rows lines values"]:
        down, along = self._bases
        # A GPU's usual precision would lose the small changes beside the background.
        # The lines go first, as whole frames would otherwise be transposed, which takes longer than both products.
        lines = jnp.matmul(raw.reshape(-1, along.shape[1]).astype(jnp.float32), along.T, precision="highest")
        lines = lines.reshape(len(raw), self.shape[0], -1)
        return jnp.einsum("lh,rhv->rlv", down, lines, precision="highest") * self._weights

    def _frames(self, coefficients: Float[Array, "rows lines values"]) -> Float[Array, "rows height width channels"]:
        down, along = self._bases
        lines = jnp.einsum("lh,rlv,vx->rhx", down, coefficients / self._weights, along, precision="highest")
        return lines.reshape(-1, *self.shape)
