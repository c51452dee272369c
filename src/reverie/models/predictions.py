"""The reward, continuation and uncertainty bonus that a planner gets for imagined steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.disagreement import disagreement
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions
from reverie.settings import PlannerSettings


class StepPredictions(NamedTuple):
    """The first two are means over the members. Rewards and bonuses are in the reward head's units."""

    rewards: Numbers
    continuation: Numbers
    bonus: Numbers


def predict_steps(
    model: WorldModel,
    before: Features,
    actions: Actions,
    next_features: Float[Array, "members *batch features"],
    settings: PlannerSettings,
) -> StepPredictions:
    """`before` holds the lead's features where each action is taken."""
    reward, bonus = model.networks.reward, jnp.zeros(before.shape[:-1])
    if settings.disagreement_weight:
        bonus += settings.disagreement_weight * jnp.sqrt(disagreement(model, before, actions, next_features))
    if settings.reward_doubt_weight:
        bonus += settings.reward_doubt_weight * reward.std(next_features).mean(axis=0)
    return StepPredictions(
        reward.mean(next_features).mean(axis=0), model.continuation(next_features).mean(axis=0), bonus
    )
