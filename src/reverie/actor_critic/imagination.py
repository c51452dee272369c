"""An actor and a critic that learn from rollouts of the world model (Hafner et al., 2020)."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import ActorCritic, saturation
from reverie.actor_critic.choices import Choices
from reverie.actor_critic.rollouts import drawn_starts, outcomes, roll_out, step_on
from reverie.core import Controls
from reverie.models.dynamics import Belief
from reverie.models.loss import Metrics
from reverie.models.world_model import Features, PosteriorBatch, WorldModel
from reverie.nn.heads import GaussianHead, Head, Numbers
from reverie.nn.layers import MLP
from reverie.nn.naming import static, stored
from reverie.ops.controls import Actions, Legal
from reverie.ops.returns import lambda_returns, reach_weights
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.settings import ActorCriticSettings

# The actor learns the noise before its tanh within these, starting near 0.35.
_LEAST_NOISE, _MOST_NOISE = 0.02, 1.0
# Of the entropy of continuous actions, beside advantages of unit size.
_NOISE_WEIGHT = 0.01


@final
class ImaginedActorCritic(ActorCritic):
    actor: MLP = stored("actor")
    critic: Head = stored("critic")
    controls: Controls = static()

    def __init__(self, rng: np.random.Generator, features: int, width: int, controls: Controls) -> None:
        self.controls = controls
        self.actor = MLP(
            rng, [features, width, width, controls.size + controls.continuous], "normed_silu", output_scale=0.1
        )
        self.critic = GaussianHead(MLP(rng, [features, width, width, 1], "normed_silu", output_scale=0.0))

    def distribution(self, features: Features) -> tuple[Actions, Actions]:
        outputs, raw = jnp.split(self.actor(features), [self.controls.size], axis=-1)
        std = _LEAST_NOISE * (_MOST_NOISE / _LEAST_NOISE) ** jax.nn.sigmoid(raw + 1)
        return outputs, jnp.concatenate([std, jnp.ones_like(outputs[..., self.controls.continuous :])], axis=-1)

    def value(self, model: WorldModel, features: Features, last: Actions, legal: Legal = None) -> Numbers:
        return self.critic.mean(features)

    def update(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        posterior_batch: PosteriorBatch,
        carry: None,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple[ActorCritic, OptimiserState, Metrics, None]:
        start_key, noise_key = jax.random.split(key)
        starts = drawn_starts(posterior_batch, self.controls, settings.imagined_rollouts, start_key)
        gradients, metrics = self._gradients(posterior_batch.model, *starts, noise_key, settings)
        actor_critic, moments, norm = optimiser.step(self, gradients, moments)
        return actor_critic, moments, metrics | {"behaviour/gradient_norm": norm}, None

    def _gradients(
        self,
        model: WorldModel,
        starts: Belief,
        last: Float[Array, "batch action"],
        legal: Legal,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple["ImaginedActorCritic", Metrics]:
        """The critic regresses on lambda returns, and the actor climbs them.

        Continuous actions get their gradient through the dynamics. Discrete ones have none, and use REINFORCE
        (Williams, 1992). The bonus for entropy follows the size of the advantages, so it suits any reward.
        """
        controls, first = self.controls, model.dynamics.features(starts)
        shape = (settings.imagined_steps, len(first), controls.size + model.dynamics.latent_size)
        action_noise, latent_noise = jnp.split(jax.random.normal(key, shape), [controls.size], axis=-1)
        through_rollout = controls.continuous and settings.actor_gradient == "rollout"

        def objective(trained: ImaginedActorCritic) -> tuple[Array, Metrics]:
            actor = trained if through_rollout else self
            rollout = roll_out(model, actor, starts, last, legal, action_noise, latent_noise)
            before = jnp.concatenate([first[None], rollout.features[:-1]])
            rewards, discounts = outcomes(model, before, rollout.actions, rollout.features, settings.discount)
            returns = lambda_returns(rewards, discounts, self.critic.mean(rollout.features), settings.return_lambda)
            weights = jax.lax.stop_gradient(reach_weights(discounts))
            visited, targets = jax.lax.stop_gradient((before, returns))

            value = jnp.mean(weights * returns)
            critic_loss = jnp.mean(weights * trained.critic.loss(visited, targets))
            total = critic_loss - value
            advantages = jax.lax.stop_gradient(targets - trained.critic.mean(visited))
            advantages -= jnp.sum(weights * advantages) / jnp.sum(weights)
            size = jnp.sqrt(jnp.sum(weights * advantages**2) / jnp.sum(weights))
            outputs, stds = trained.distribution(visited)
            if continuous := controls.continuous:
                total += saturation(outputs[..., :continuous])
                total -= _NOISE_WEIGHT * size * jnp.mean(weights[..., None] * jnp.log(stds[..., :continuous]))
            if controls.continuous and not through_rollout:
                following, taken = step_on(
                    model, trained, rollout.beliefs, rollout.last_actions, rollout.legal, action_noise, latent_noise
                )
                features = model.dynamics.features(following)
                reward, discount = outcomes(model, visited, taken, features, settings.discount)
                total -= jnp.mean(weights * (reward + discount * self.critic.mean(features)))
            if controls.choices:
                choices = Choices(visited, rollout.actions, rollout.legal, advantages / (size + 1e-20), weights)
                total += size * choices.loss(outputs, controls)[0]
            return total, {
                "loss/value": critic_loss,
                "behaviour/imagined_return": value,
                "behaviour/noise": stds.mean(),
            }

        gradients: tuple[ImaginedActorCritic, Metrics] = jax.grad(objective, has_aux=True)(self)
        return gradients
