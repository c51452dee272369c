"""What imagined steps are worth to a planner, by all that the model has of members, probes and sampled heads."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.disagreement import disagreement
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions
from reverie.settings import PlannerSettings


class Prospects(NamedTuple):
    """The first two are means over the members. Rewards and bonuses are in the reward head's units."""

    rewards: Numbers
    goes_on: Numbers
    bonus: Numbers


def prospects_of(
    model: WorldModel,
    before: Features,
    actions: Actions,
    arrivals: Float[Array, "members *batch features"],
    settings: PlannerSettings,
) -> Prospects:
    """`before` holds the lead's features where each action is taken."""
    reward, bonus = model.networks.reward, jnp.zeros(before.shape[:-1])
    if settings.disagreement_weight:
        bonus += settings.disagreement_weight * jnp.sqrt(disagreement(model, before, actions, arrivals))
    if settings.reward_doubt_weight:
        bonus += settings.reward_doubt_weight * reward.doubt(arrivals).mean(axis=0)
    return Prospects(reward.mean(arrivals).mean(axis=0), model.continuation(arrivals).mean(axis=0), bonus)
