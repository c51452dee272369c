"""The user's own terms of the world model's loss."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.core import Batch
from reverie.errors import ReverieError
from reverie.models.dynamics import Belief
from reverie.models.loss import Metrics
from reverie.models.objectives.windows import Windows
from reverie.models.world_model import Observations, WorldModel, predictable
from reverie.ops.transforms import masked_mean
from reverie.settings import LossSettings


class LossInputs(NamedTuple):
    """A batch of sequences as the model has just seen it. Action t leads to observation t and reward t."""

    features: Float[Array, "time batch features"]
    """Of the posteriors. The heads, the policy and the value read these."""
    predicted_features: Float[Array, "time batch features"]
    """Of the priors, which have not seen their own step's observation."""
    priors: Belief
    posteriors: Belief
    embeddings: Float[Array, "time batch embedding"]
    observations: Observations
    """By name, in the environment's own units."""
    actions: Float[Array, "time batch action"]
    rewards: Float[Array, "time batch"]
    """Standardised, as the reward head predicts them."""
    mask: Bool[Array, "time batch"]
    """False on the padding after a short episode."""
    key: PRNGKeyArray


class Loss(eqx.Module):
    """A loss with weights of its own, made as `MyLoss(rng, features, embedding, action)` from those three sizes."""

    @abstractmethod
    def __call__(self, model: WorldModel, batch: LossInputs) -> Float[Array, "..."]:
        """One value for each time step, one for each but the first, or a single number."""


def own_terms(
    model: WorldModel,
    windows: Windows,
    priors: Belief,
    posteriors: Belief,
    batch: Batch,
    key: PRNGKeyArray,
    settings: LossSettings,
) -> Metrics:
    if not settings.losses:
        return {}
    inputs = LossInputs(
        features=model.dynamics.features(posteriors),
        predicted_features=model.dynamics.features(priors),
        priors=priors,
        posteriors=posteriors,
        embeddings=windows.embeddings,
        observations=batch.steps.observation,
        actions=jnp.asarray(batch.steps.action),
        rewards=windows.rewards,
        mask=windows.counts > 0,
        key=key,
    )

    def mean(name: str, function: Callable[..., Any]) -> Float[Array, ""]:
        values, counts = jnp.asarray(model.networks.losses.get(name, function)(model, inputs)), windows.counts
        if values.shape == counts.shape:
            return masked_mean(values, counts)
        if values.shape == counts[1:].shape:
            return masked_mean(values, predictable(batch.steps, counts)[1:])
        if values.shape:
            raise ReverieError(
                f"The loss {name!r} returned the shape {values.shape}. Return [time, batch], which is {counts.shape}, "
                "or [time - 1, batch], or one number. Take a sum or a mean over any further axis."
            )
        return values

    return {own.name: mean(own.name, own.code.target) for own in settings.losses}
