"""Following a policy inside the world model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import ActorCritic, normalised_steps
from reverie.core import Controls
from reverie.models.action_masks import predicted_mask
from reverie.models.dynamics import Belief
from reverie.models.world_model import Features, PosteriorBatch, WorldModel, merge_time
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions, Legal, by_kind, last_action, only_legal, sample_one_hot, within_reach
from reverie.ops.loops import scan_keeping_products

_Carry = tuple[Belief, Actions, Legal]


class Rollout(NamedTuple):
    beliefs: Belief
    last_actions: Float[Array, "time batch action"]
    legal: Legal
    """The mask at each belief."""
    actions: Float[Array, "time batch action"]
    features: Float[Array, "time batch features"]
    """What each action leads to."""
    next_legal: Legal


def outcomes(
    model: WorldModel, before: Features, actions: Actions, next_features: Features, discount: float
) -> tuple[Numbers, Numbers]:
    """The reward and discount that the model expects of these steps."""
    return normalised_steps(
        model, before, actions, model.networks.reward.mean(next_features), model.continuation(next_features), discount
    )


def roll_out(
    model: WorldModel,
    actor_critic: ActorCritic,
    starts: Belief,
    last: Float[Array, "batch action"],
    legal: Legal,
    action_noise: Float[Array, "time batch action"],
    latent_noise: Float[Array, "time batch latent"],
) -> Rollout:
    """`legal` is the real mask at the starts. Later steps keep to the one that the model predicts."""

    def advance(carry: _Carry, noise: tuple[Array, Array]) -> tuple[_Carry, Rollout]:
        belief, action = step_on(model, actor_critic, *carry, *noise)
        features = model.dynamics.features(belief)
        mask = None if legal is None else predicted_mask(model, actor_critic.controls, features)
        return (belief, action, mask), Rollout(*carry, action, features, mask)

    rollout: Rollout = scan_keeping_products(advance, (starts, last, legal), (action_noise, latent_noise))
    return rollout


def drawn_starts(
    posterior_batch: PosteriorBatch, controls: Controls, count: int, key: PRNGKeyArray
) -> tuple[Belief, Float[Array, "count action"], Legal]:
    """Beliefs to imagine from, each with the action that led to it and its mask."""
    steps, weights = posterior_batch.batch.steps, merge_time(posterior_batch.start_weights)
    rows = jax.random.choice(key, len(weights), (count,), p=weights / weights.sum())
    last = last_action(controls, jnp.asarray(steps.action), jnp.asarray(steps.is_first))
    times, columns = jnp.divmod(rows, last.shape[1])
    starts = posterior_batch.model.dynamics.at(posterior_batch.posteriors, times, posterior_batch.start, columns)
    legal = None if steps.legal_moves is None else jnp.asarray(steps.legal_moves)[times, columns]
    return starts, last[times, columns], legal


def step_on(
    model: WorldModel,
    actor_critic: ActorCritic,
    belief: Belief,
    last: Actions,
    legal: Legal,
    action_noise: Actions,
    latent_noise: Array,
) -> tuple[Belief, Actions]:
    outputs, std = actor_critic.distribution(jax.lax.stop_gradient(model.dynamics.features(belief)))
    outputs = only_legal(actor_critic.controls, outputs, legal)
    wanted = by_kind(
        actor_critic.controls, lambda mean, noise: jnp.tanh(mean + noise), sample_one_hot, outputs, std * action_noise
    )
    action = within_reach(actor_critic.controls, wanted, last)
    return model.dynamics.predict(belief, action, latent_noise), action
