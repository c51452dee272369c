"""The loss of decoding each observation."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.world_model import Observations, WorldModel, merge_time, split_time
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.scalers import TOTAL_VARIANCE, PictureScaler
from reverie.nn.text import TextAutoencoder

# A pixel moves where it strays from its window's mean by more than this share of the window's largest such change.
_MOVING = 0.2
_LARGEST_WEIGHT = 50.0
# A text holds only a few nats, which would be lost beside the errors of other observations.
_TEXT_WEIGHT = 3.0
_FREAK_SQUARE = 5 * TOTAL_VARIANCE


def reconstruction_loss(
    model: WorldModel, features: Float[Array, "time batch features"], all_targets: Observations, is_balanced: bool
) -> Float[Array, "time batch"]:
    """Unit-variance Gaussian likelihoods, summed over every pixel and dimension, and those of texts' words."""
    total = jnp.zeros(features.shape[:2])
    for name, autoencoder in model.networks.autoencoders.items():
        scaler, targets = model.statistics.observations[name], all_targets[name]
        if isinstance(autoencoder, TextAutoencoder):
            total += _TEXT_WEIGHT * autoencoder.loss(merge_time(features), targets).reshape(total.shape)
            continue
        errors = autoencoder.decode(merge_time(features)) - targets
        if is_balanced and isinstance(scaler, PictureScaler):
            weights = balancing_weights(split_time(scaler.as_frames(targets), len(total)))
            errors = jnp.sqrt(merge_time(weights))[..., None] * scaler.as_frames(errors)
        squares = jnp.sum(errors.reshape(*total.shape, -1) ** 2, axis=-1)
        total += scaler.loss_weight * 0.5 * (_huber(squares) if isinstance(scaler, FrameScaler) else squares)
    return total


def _huber(squares: Float[Array, "time batch"]) -> Float[Array, "time batch"]:
    """Beyond the limit it grows as the error and not as its square, so that a freak frame does not steer a step."""
    beyond = 2 * jnp.sqrt(_FREAK_SQUARE * jnp.maximum(squares, _FREAK_SQUARE)) - _FREAK_SQUARE
    return jnp.where(squares > _FREAK_SQUARE, beyond, squares)


def balancing_weights(
    frames: Float[Array, "time batch height width channels"],
) -> Float[Array, "time batch height width"]:
    """In each frame, moving and still pixels get half of the weight each, so that a small object is not lost."""
    change = jnp.max(jnp.abs(frames - frames.mean(axis=0)), axis=-1)
    moves = change > _MOVING * change.max(axis=(0, 2, 3), keepdims=True) + 1e-4
    share = moves.mean(axis=(2, 3), keepdims=True)
    weights = jnp.minimum(0.5 / jnp.where(moves, share, 1 - share), _LARGEST_WEIGHT)
    return weights / weights.mean(axis=(2, 3), keepdims=True)
