"""The loss of forecasting observations many steps ahead."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.objectives.windows import Windows
from reverie.models.world_model import WorldModel, merge_time
from reverie.nn.text import TextAutoencoder
from reverie.ops.transforms import masked_mean

_NEGLIGIBLE_SQUARE = 1e-6


def rollout_loss(model: WorldModel, ahead: Float[Array, "ahead batch features"], windows: Windows) -> Float[Array, ""]:
    """The log of the mean squared error over each window's last rows.

    The log makes every distance and every observation count alike, however large their errors are.
    """
    features, counts, total = merge_time(ahead), windows.counts[-len(ahead) :], jnp.zeros(())
    for name, autoencoder in model.networks.autoencoders.items():
        if isinstance(autoencoder, TextAutoencoder):
            losses = autoencoder.loss(features, windows.targets[name][-len(features) :])
            total += masked_mean(losses.reshape(counts.shape), counts)
            continue
        squares = (autoencoder.decode(features) - windows.targets[name][-len(features) :]) ** 2
        squares = squares.reshape(*counts.shape, -1)
        if windows.targets[name].ndim > 2:
            squares = squares.mean(axis=-1, keepdims=True)
        means = jnp.sum(counts[..., None] * squares, axis=1) / jnp.maximum(counts.sum(axis=1, keepdims=True), 1)
        total += masked_mean(0.5 * jnp.log(means + _NEGLIGIBLE_SQUARE).sum(axis=-1), counts.any(axis=1))
    return total
