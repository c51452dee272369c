"""Following a policy inside the world model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.behaviours.base import Behaviour, worth_of
from reverie.models.dynamics import Belief
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions, by_kind, drawn, within_reach
from reverie.ops.loops import scan_keeping_products


class Rollout(NamedTuple):
    origins: Belief
    last_actions: Float[Array, "time batch action"]
    actions: Float[Array, "time batch action"]
    features: Float[Array, "time batch features"]
    """What each action leads to."""


def outcomes(
    model: WorldModel, before: Features, actions: Actions, arrivals: Features, discount: float
) -> tuple[Numbers, Numbers]:
    """The reward and discount that the model expects of these steps."""
    return worth_of(
        model, before, actions, model.networks.reward.mean(arrivals), model.continuation(arrivals), discount
    )


def roll_out(
    model: WorldModel,
    behaviour: Behaviour,
    starts: Belief,
    last: Float[Array, "batch action"],
    action_noise: Float[Array, "time batch action"],
    latent_noise: Float[Array, "time batch latent"],
) -> Rollout:
    def advance(carry: tuple[Belief, Array], noise: tuple[Array, Array]) -> tuple[tuple[Belief, Array], Rollout]:
        belief, action = step_on(model, behaviour, *carry, *noise)
        return (belief, action), Rollout(*carry, action, model.dynamics.features(belief))

    rollout: Rollout = scan_keeping_products(advance, (starts, last), (action_noise, latent_noise))
    return rollout


def step_on(
    model: WorldModel, behaviour: Behaviour, belief: Belief, last: Actions, action_noise: Actions, latent_noise: Array
) -> tuple[Belief, Actions]:
    drive, spread = behaviour.drive(jax.lax.stop_gradient(model.dynamics.features(belief)))
    wanted = by_kind(
        behaviour.controls, lambda mean, noise: jnp.tanh(mean + noise), drawn, drive, spread * action_noise
    )
    action = within_reach(behaviour.controls, wanted, last)
    return model.dynamics.predict(belief, action, latent_noise), action
