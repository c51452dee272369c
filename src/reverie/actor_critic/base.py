"""A policy and a value on the world model's features, with a way to learn them."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Controls
from reverie.models.disagreement import reward_or_novelty
from reverie.models.loss import Metrics
from reverie.models.world_model import Features, PosteriorBatch, WorldModel
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions, Legal, by_kind, likeliest, only_legal
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.settings import ActorCriticSettings, Settings

# Far out on the tanh the actor would get no gradient, so it is pushed back from there.
_SATURATION, _SATURATION_WEIGHT = 1.5, 0.01


class ActorCritic(eqx.Module):
    controls: eqx.AbstractVar[Controls]

    @abstractmethod
    def distribution(self, features: Features) -> tuple[Actions, Actions]:
        """The means of continuous actions before their tanh and the logits of discrete ones; and the noise's std."""

    @abstractmethod
    def value(self, model: WorldModel, features: Features, last: Actions, legal: Legal = None) -> Numbers:
        """What following the policy from these imagined features returns, in the units of `normalised_steps`."""

    @abstractmethod
    def update(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        posterior_batch: PosteriorBatch,
        carry: Any,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple["ActorCritic", OptimiserState, Metrics, Any]:
        """After one more update of the world model."""

    def plan_value(self, model: WorldModel, planned: Numbers, features: Features, actions: Actions) -> Numbers:
        """Of plans that start with these actions, and whose imagined returns are `planned`."""
        return planned

    def first_carry(self, features: int, rows: int, masks_moves: bool) -> Any:
        """What `update` starts from, for batches of up to so many rows."""
        return None

    def action(self, features: Features, legal: Legal = None, noise: Actions | float = 0.0) -> Actions:
        """The likeliest. Standard normal noise makes its continuous values a sample."""
        outputs, std = self.distribution(features)
        return by_kind(
            self.controls,
            lambda means, noise: jnp.tanh(means + noise),
            lambda logits, _: likeliest(logits),
            only_legal(self.controls, outputs, legal),
            std * noise,
        )


def optimiser_for(settings: Settings, share: Float[Array, ""] | float = 1.0) -> Optimiser:
    return Optimiser(
        settings.learning, settings.actor_critic.behaviour_learning_rate * share, epsilon=1e-8, clip_norm=10.0
    )


def normalised_steps(
    model: WorldModel,
    before: Features,
    actions: Actions,
    scaled_rewards: Numbers,
    continuation: Numbers,
    discount: float,
) -> tuple[Numbers, Numbers]:
    """The reward and discount of each step, in units that keep values near 1 for any task.

    Subtracting the mean reward is exact as long as termination is charged that mean for ever after.
    """
    mean, one_up = model.statistics.reward.unscale(jnp.array([0.0, 1.0]))
    unit = jnp.hypot(one_up - mean, model.statistics.can_terminate * mean)
    rewards = ((1 - discount) * (one_up - mean) * scaled_rewards - discount * (1 - continuation) * mean) / unit
    return reward_or_novelty(model, rewards, before, actions, 1 - discount), discount * continuation


def saturation(outputs: Actions) -> Float[Array, ""]:
    return _SATURATION_WEIGHT * jnp.mean(jax.nn.relu(jnp.abs(outputs) - _SATURATION) ** 2)
