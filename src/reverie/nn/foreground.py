"""Frames together with their foreground: a map of where they differ from the usual background.

A small, faint thing such as a ball is nearly none of a frame's variance. In the map it counts as much as a bright one.
"""

from dataclasses import replace
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.nn.frame_scaler import FrameScaler, few_of
from reverie.nn.layers import filled
from reverie.nn.naming import stored
from reverie.nn.scalers import Mask, PictureScaler, Raw, Scaled
from reverie.settings import ModelSettings

# The map's coefficients fall off more steeply than the frame's, as it only has to tell where things are.
_COARSE_EMPHASIS = 2.2
# In pixels: the standard deviation of the neighbourhood that a difference is measured against.
_REACH = 1.5
# Differences stay faint below so many levels, and below so many times the usual one, which may be a camera's noise.
_FAINT_LEVELS, _FAINT_TIMES = 4.0, 3.0
# The map's value within a large thing, in a frame's levels.
_LEVELS = 100.0
_FIRST_BATCHES, _MEMORY_BATCHES = 8, 50


@final
class WithForeground(PictureScaler):
    """Each line of the frame's coefficients is followed by the map's."""

    frames: FrameScaler = stored("frames")
    maps: FrameScaler = stored("foreground")
    background: Float[Array, "height width channels"] = stored("background")
    usual_square: Float[Array, ""] = stored("usual_square")
    """Of the pixels' differences from the background. It is a geometric mean, on which a few things have no effect."""

    @staticmethod
    def empty(shape: tuple[int, ...], settings: ModelSettings) -> "WithForeground":
        maps = FrameScaler.empty((*shape[:2], 1), replace(settings, coarse_emphasis=_COARSE_EMPHASIS))
        return WithForeground(FrameScaler.empty(shape, settings), maps, filled(shape), filled(()))

    @property
    def scaled_shape(self) -> tuple[int, ...]:
        lines, values = self.frames.scaled_shape
        return lines, values + self.maps.scaled_shape[1]

    @property
    def total_variance(self) -> float:
        return self.frames.total_variance + self.maps.total_variance

    def updated(self, raw: Raw, mask: Mask) -> "WithForeground":
        """The background takes a step of Weiszfeld's algorithm towards each pixel's median."""
        (raw, mask), batches = few_of(raw, mask), self.frames.moments.batches
        rate = jnp.maximum(_FIRST_BATCHES / (_FIRST_BATCHES + batches), 1 / _MEMORY_BATCHES)
        differences = raw - self.background
        weights = mask[:, None, None, None] / jnp.where(batches > 0, jnp.abs(differences) + 1, 1)
        moved = replace(self, background=self.background + rate * jnp.average(differences, axis=0, weights=weights))
        usual = jnp.expm1(jnp.average(jnp.log1p(moved._squares(raw)).mean(axis=(1, 2)), weights=mask))
        moved = replace(moved, usual_square=self.usual_square + rate * (usual - self.usual_square))
        maps = self.maps.updated(moved.foreground(raw), mask)
        return replace(moved, frames=self.frames.updated(raw, mask), maps=maps)

    def foreground(self, raw: Raw) -> Float[Array, "rows height width 1"]:
        """Local contrast normalisation (Jarrett et al., 2009) of the difference from the background."""
        squares = self._squares(raw)
        around = jnp.einsum("ah,rhw->raw", _blur(squares.shape[1]), squares @ _blur(squares.shape[2]).T)
        faint = _FAINT_LEVELS**2 + _FAINT_TIMES**2 * self.usual_square
        return (_LEVELS * jnp.sqrt(squares) * jax.lax.rsqrt(around + faint))[..., None]

    def scale(self, raw: Raw, key: PRNGKeyArray) -> Scaled:
        return jnp.concatenate([self.frames.scale(raw, key), self.maps.scale(self.foreground(raw), key)], -1)

    def unscale(self, scaled: Scaled) -> Scaled:
        return self.frames.unscale(self._parts(scaled)[0])

    def kept(self, raw: Raw) -> Raw:
        return self.frames.kept(raw)

    def as_frames(self, scaled: Scaled) -> Float[Array, "rows height width channels"]:
        """The map is a last channel."""
        frames, maps = self._parts(scaled)
        return jnp.concatenate([self.frames.as_frames(frames), self.maps.as_frames(maps)], -1)

    def _parts(self, scaled: Scaled) -> list[Scaled]:
        return jnp.split(scaled, [self.frames.scaled_shape[1]], axis=-1)

    def _squares(self, raw: Raw) -> Float[Array, "rows height width"]:
        # XLA is slow at a mean over a short last axis.
        channels = jnp.unstack((raw.astype(jnp.float32) - self.background) ** 2, axis=-1)
        return sum(channels[1:], channels[0]) / len(channels)


def _blur(size: int) -> Float[np.ndarray, "size size"]:
    kernel = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / _REACH) ** 2)
    # Denormal numbers would slow the products down.
    kernel[kernel < 1e-6] = 0
    return (kernel / kernel.sum(axis=1, keepdims=True)).astype(np.float32)
