"""Latent overshooting (Hafner et al., 2019): training the prior on predictions several steps ahead."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.dynamics import Belief
from reverie.models.objectives.windows import Counts
from reverie.models.world_model import Networks
from reverie.ops.transforms import masked_mean
from reverie.settings import LossSettings


def overshooting_losses(
    networks: Networks,
    posteriors: Belief,
    actions: Float[Array, "time batch action"],
    rewards: Float[Array, "time batch"],
    mask: Counts,
    noise: Float[Array, "distance time batch latent"],
    settings: LossSettings,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The latent and reward losses of rolling the prior d steps from every posterior, for d from 2 to D.

    Action t leads to posterior t, and reward t arrives with it. Each distance is averaged over its own valid
    cells, and then the distances that have any weigh the same.
    """
    dynamics, length = networks.dynamics, len(mask)
    pull = 0.0 if settings.overshoot_detach else settings.posterior_pull

    def roll(beliefs: Belief, inputs: tuple[Array, Array]) -> tuple[Belief, Any]:
        distance, step_noise = inputs

        def ahead(tree: Any) -> Any:
            return jax.tree.map(lambda each: jnp.roll(each, -distance, axis=0), tree)

        beliefs = dynamics.predict(beliefs, ahead(actions), step_noise)
        valid = ahead(mask) * ((jnp.arange(length) + distance < length)[:, None] & (distance >= 2))
        latent = dynamics.loss(beliefs, ahead(posteriors), settings.free_nats, pull)
        reward = networks.reward.loss(dynamics.features(beliefs), ahead(rewards))
        return beliefs, (masked_mean(latent, valid), masked_mean(reward, valid), valid.any())

    _, (latent, reward, counts) = jax.lax.scan(roll, posteriors, (jnp.arange(1, len(noise) + 1), noise))
    return masked_mean(latent, counts), masked_mean(reward, counts)
