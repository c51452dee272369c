"""An actor and a critic that learn from rollouts of the world model (Hafner et al., 2020)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Controls
from reverie.models.dynamics import Belief
from reverie.models.objective import Metrics
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import GaussianHead, Head
from reverie.nn.layers import MLP
from reverie.nn.naming import static, stored
from reverie.nn.optimiser import Optimiser, OptimiserState
from reverie.ops.controls import by_kind, drawn, likeliest, within_reach
from reverie.ops.returns import lambda_returns, reach_weights
from reverie.settings import BehaviourSettings

# The actor learns the noise before its tanh within these, starting near 0.35.
_LEAST_NOISE, _MOST_NOISE = 0.02, 1.0
# Far out on the tanh the actor would get no gradient, so it is pushed back from there.
_SATURATION, _SATURATION_WEIGHT = 1.5, 0.01
# The weights of the entropy of choices and of continuous values, beside advantages of unit size.
_ENTROPY_WEIGHT, _NOISE_WEIGHT = 0.05, 0.01


class ActorCritic(eqx.Module):
    actor: MLP = stored("actor")
    critic: Head = stored("critic")
    controls: Controls = static()

    def __init__(self, rng: np.random.Generator, features: int, width: int, controls: Controls) -> None:
        self.controls = controls
        self.actor = MLP(
            rng, [features, width, width, controls.size + controls.continuous], "normed_silu", output_scale=0.1
        )
        self.critic = GaussianHead(MLP(rng, [features, width, width, 1], "normed_silu", output_scale=0.0))

    def action(self, features: Features) -> Float[Array, "*batch action"]:
        return by_kind(self.controls, jnp.tanh, likeliest, self.drive(features)[0])

    def drive(self, features: Features) -> tuple[Float[Array, "*batch action"], Float[Array, "*batch action"]]:
        """Continuous values before their tanh and the logits of choices; and the size of the noise on each."""
        drive, raw = jnp.split(self.actor(features), [self.controls.size], axis=-1)
        spread = _LEAST_NOISE * (_MOST_NOISE / _LEAST_NOISE) ** jax.nn.sigmoid(raw + 1)
        return drive, jnp.concatenate([spread, jnp.ones_like(drive[..., self.controls.continuous :])], axis=-1)


class Rollout(NamedTuple):
    origins: Belief
    last_actions: Float[Array, "time batch action"]
    actions: Float[Array, "time batch action"]
    features: Float[Array, "time batch features"]
    """What each action leads to."""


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
    behaviour: ActorCritic,
    starts: Belief,
    last: Float[Array, "batch action"],
    action_noise: Float[Array, "time batch action"],
    latent_noise: Float[Array, "time batch latent"],
) -> Rollout:
    def advance(carry: tuple[Belief, Array], noise: tuple[Array, Array]) -> tuple[tuple[Belief, Array], Rollout]:
        belief, action = _step(model, behaviour, *carry, *noise)
        return (belief, action), Rollout(*carry, action, model.dynamics.features(belief))

    return jax.lax.scan(advance, (starts, last), (action_noise, latent_noise))[1]


def _step(
    model: WorldModel, behaviour: ActorCritic, belief: Belief, last: Array, action_noise: Array, latent_noise: Array
) -> tuple[Belief, Float[Array, "*batch action"]]:
    drive, spread = behaviour.drive(jax.lax.stop_gradient(model.dynamics.features(belief)))
    wanted = by_kind(
        behaviour.controls, lambda mean, noise: jnp.tanh(mean + noise), drawn, drive, spread * action_noise
    )
    action = within_reach(behaviour.controls, wanted, last)
    return model.dynamics.predict(belief, action, latent_noise), action


def learn_behaviour(
    behaviour: ActorCritic,
    optimiser: OptimiserState,
    model: WorldModel,
    starts: Belief,
    last: Float[Array, "batch action"],
    key: PRNGKeyArray,
    settings: BehaviourSettings,
) -> tuple[ActorCritic, OptimiserState, Metrics]:
    """The critic regresses on lambda returns, and the actor climbs them.

    Continuous values get their gradient through the dynamics. Choices have none there, and use REINFORCE
    (Williams, 1992). The bonus for entropy follows the size of the advantages, so it suits any reward.
    """
    controls, first = behaviour.controls, model.dynamics.features(starts)
    shape = (settings.imagined_steps, len(first), controls.size + model.dynamics.latent_size)
    action_noise, latent_noise = jnp.split(jax.random.normal(key, shape), [controls.size], axis=-1)

    through_rollout = controls.continuous and settings.actor_gradient == "rollout"

    def objective(trained: ActorCritic) -> tuple[Array, Metrics]:
        rollout = roll_out(model, trained if through_rollout else behaviour, starts, last, action_noise, latent_noise)
        rewards, discounts = outcomes(model, rollout.features, settings.discount)
        returns = lambda_returns(rewards, discounts, behaviour.critic.mean(rollout.features), settings.return_lambda)
        weights = jax.lax.stop_gradient(reach_weights(discounts))
        visited, targets = jax.lax.stop_gradient((jnp.concatenate([first[None], rollout.features[:-1]]), returns))

        value = jnp.mean(weights * returns)
        critic_loss = jnp.mean(weights * trained.critic.loss(visited, targets))
        total = critic_loss - value
        advantages = jax.lax.stop_gradient(targets - trained.critic.mean(visited))
        advantages -= jnp.sum(weights * advantages) / jnp.sum(weights)
        size = jnp.sqrt(jnp.sum(weights * advantages**2) / jnp.sum(weights))
        drives, spreads = trained.drive(visited)
        if controls.continuous:
            total += _SATURATION_WEIGHT * jnp.mean(
                jax.nn.relu(jnp.abs(drives[..., : controls.continuous]) - _SATURATION) ** 2
            )
            total -= _NOISE_WEIGHT * size * jnp.mean(weights[..., None] * jnp.log(spreads[..., : controls.continuous]))
        if controls.continuous and not through_rollout:
            arrived, _ = _step(model, trained, rollout.origins, rollout.last_actions, action_noise, latent_noise)
            features = model.dynamics.features(arrived)
            reward, discount = outcomes(model, features, settings.discount)
            total -= jnp.mean(weights * (reward + discount * behaviour.critic.mean(features)))
        for group in controls.groups:
            logs = jax.nn.log_softmax(drives[..., group])
            taken = jnp.sum(jax.lax.stop_gradient(rollout.actions[..., group]) * logs, axis=-1)
            entropy = -jnp.sum(jnp.exp(logs) * logs, axis=-1)
            total -= jnp.mean(weights * (advantages * taken + _ENTROPY_WEIGHT * size * entropy))
        return total, {
            "loss/value": critic_loss,
            "behaviour/imagined_return": value,
            "behaviour/noise": spreads.mean(),
        }

    gradients, metrics = jax.grad(objective, has_aux=True)(behaviour)
    adam = Optimiser(settings.behaviour_learning_rate, epsilon=1e-8, clip_norm=10.0)
    behaviour, optimiser, norm = adam.step(behaviour, gradients, optimiser)
    return behaviour, optimiser, metrics | {"behaviour/gradient_norm": norm}
