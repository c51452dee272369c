"""An actor and a critic that learn from rollouts of the world model (Hafner et al., 2020)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.models.dynamics import Belief
from reverie.models.objective import Metrics
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import GaussianHead, Head
from reverie.nn.layers import MLP
from reverie.nn.naming import stored
from reverie.nn.optimiser import Adam, AdamState
from reverie.ops.returns import lambda_returns, reach_weights
from reverie.settings import BehaviourSettings

# Noise before the tanh, in imagination and in the planner's proposals.
ACTOR_NOISE = 0.4
# Far out on the tanh the actor would get no gradient, so it is pushed back from there.
_SATURATION, _SATURATION_WEIGHT = 1.5, 0.01


class ActorCritic(eqx.Module):
    actor: MLP = stored("actor")
    critic: Head = stored("critic")

    def __init__(self, rng: np.random.Generator, features: int, width: int, action_size: int) -> None:
        self.actor = MLP(rng, [features, width, width, action_size], "normed_silu", output_scale=0.1)
        self.critic = GaussianHead(MLP(rng, [features, width, width, 1], "normed_silu", output_scale=0.0))

    def action(self, features: Features) -> Float[Array, "*batch action"]:
        return jnp.tanh(self.actor(features))


def outcomes(
    model: WorldModel, features: Features, discount: float
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """Reward and discount on arriving at these states, in units that keep values near 1 for any task.

    Subtracting the mean reward is exact as long as termination is charged that mean for ever after.
    """
    mean, one_up = model.statistics.reward.unscale(jnp.array([0.0, 1.0]))
    unit = jnp.hypot(one_up - mean, model.statistics.can_terminate * mean)
    goes_on = model.continuation(features)
    centred = (one_up - mean) * model.networks.reward.mean(features)
    return ((1 - discount) * centred - discount * (1 - goes_on) * mean) / unit, discount * goes_on


def roll_out(
    model: WorldModel,
    actor: MLP,
    starts: Belief,
    action_noise: Float[Array, "time batch action"],
    latent_noise: Float[Array, "time batch latent"],
) -> tuple[Float[Array, "time batch action"], Float[Array, "time batch features"]]:
    """The actor's outputs before the tanh, noise included, and the features that each action leads to."""
    dynamics = model.dynamics

    def advance(belief: Belief, noise: tuple[Array, Array]) -> tuple[Belief, tuple[Array, Array]]:
        drive = actor(jax.lax.stop_gradient(dynamics.features(belief))) + ACTOR_NOISE * noise[0]
        belief = dynamics.predict(belief, jnp.tanh(drive), noise[1])
        return belief, (drive, dynamics.features(belief))

    return jax.lax.scan(advance, starts, (action_noise, latent_noise))[1]


def learn_behaviour(
    behaviour: ActorCritic,
    optimiser: AdamState,
    model: WorldModel,
    starts: Belief,
    key: PRNGKeyArray,
    settings: BehaviourSettings,
) -> tuple[ActorCritic, AdamState, Metrics]:
    """The actor climbs lambda returns through the dynamics, and the critic regresses on them."""
    action_size = behaviour.actor.output.bias.size
    first = model.dynamics.features(starts)
    shape = (settings.imagined_steps, len(first), action_size + model.dynamics.latent_size)
    action_noise, latent_noise = jnp.split(jax.random.normal(key, shape), [action_size], axis=-1)

    def objective(trained: ActorCritic) -> tuple[Array, Metrics]:
        drives, features = roll_out(model, trained.actor, starts, action_noise, latent_noise)
        rewards, discounts = outcomes(model, features, settings.discount)
        returns = lambda_returns(rewards, discounts, behaviour.critic.mean(features), settings.return_lambda)
        weights = jax.lax.stop_gradient(reach_weights(discounts))
        visited = jnp.concatenate([first[None], features[:-1]])

        saturation = jnp.mean(jax.nn.relu(jnp.abs(drives) - _SATURATION) ** 2)
        value = jnp.mean(weights * returns)
        critic_loss = jnp.mean(weights * trained.critic.loss(*jax.lax.stop_gradient((visited, returns))))
        total = critic_loss - value + _SATURATION_WEIGHT * saturation
        return total, {"loss/value": critic_loss, "behaviour/imagined_return": value}

    gradients, metrics = jax.grad(objective, has_aux=True)(behaviour)
    adam = Adam(settings.behaviour_learning_rate, epsilon=1e-8, clip_norm=10.0)
    behaviour, optimiser, norm = adam.step(behaviour, gradients, optimiser)
    return behaviour, optimiser, metrics | {"behaviour/gradient_norm": norm}
