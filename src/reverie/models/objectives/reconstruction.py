"""The loss of decoding each observation."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.world_model import Observations, WorldModel, merge_time, split_time
from reverie.nn.scalers import PictureScaler

# A pixel moves where it strays from its window's mean by more than this share of the window's largest such change.
_MOVING = 0.2
_LARGEST_WEIGHT = 50.0


def reconstruction_loss(
    model: WorldModel, features: Float[Array, "time batch features"], all_targets: Observations, is_balanced: bool
) -> Float[Array, "time batch"]:
    """Unit-variance Gaussian likelihoods, summed over every pixel and dimension."""
    total = jnp.zeros(features.shape[:2])
    for name, autoencoder in model.networks.autoencoders.items():
        scaler, targets = model.statistics.observations[name], all_targets[name]
        errors = autoencoder.decode(merge_time(features)) - targets
        if is_balanced and isinstance(scaler, PictureScaler):
            weights = balancing_weights(split_time(scaler.as_frames(targets), len(total)))
            errors = jnp.sqrt(merge_time(weights))[..., None] * scaler.as_frames(errors)
        total += scaler.loss_weight * 0.5 * jnp.sum(errors.reshape(*total.shape, -1) ** 2, axis=-1)
    return total


def balancing_weights(
    frames: Float[Array, "time batch height width channels"],
) -> Float[Array, "time batch height width"]:
    """In each frame, moving and still pixels get half of the weight each, so that a small object is not lost."""
    change = jnp.max(jnp.abs(frames - frames.mean(axis=0)), axis=-1)
    moves = change > _MOVING * change.max(axis=(0, 2, 3), keepdims=True) + 1e-4
    share = moves.mean(axis=(2, 3), keepdims=True)
    weights = jnp.minimum(0.5 / jnp.where(moves, share, 1 - share), _LARGEST_WEIGHT)
    return weights / weights.mean(axis=(2, 3), keepdims=True)
