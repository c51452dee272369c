"""Real transitions between a model's beliefs, and a buffer of the latest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.actor_critic.base import normalised_steps
from reverie.actor_critic.rollouts import Rollout
from reverie.core import Controls
from reverie.models.world_model import PosteriorBatch, WorldModel, merge_time, predictable, split_time
from reverie.nn.heads import Numbers
from reverie.nn.layers import filled
from reverie.ops.controls import last_action
from reverie.ops.returns import reach_weights, returns_ahead
from reverie.settings import ActorCriticSettings

_ENDING_WEIGHT = 0.03


class Transitions(NamedTuple):
    features: Float[Array, "rows features"]
    last_action: Float[Array, "rows action"]
    last_reward: Float[Array, " rows"]
    """The one that came with the features, standardised."""
    action: Float[Array, "rows action"]
    reward: Float[Array, " rows"]
    """Discounted and summed up to the next features, which are several decisions on."""
    discount: Float[Array, " rows"]
    next_features: Float[Array, "rows features"]
    next_last_action: Float[Array, "rows action"]
    next_last_reward: Float[Array, " rows"]
    weight: Float[Array, " rows"]
    importance: Float[Array, " rows"]
    """A buffer draws by `weight`, so rare rewards are seen often. This weighs their errors, so values stay unbiased."""
    legal: Bool[Array, "rows action"] | None = None
    next_legal: Bool[Array, "rows action"] | None = None


class LatentBuffer(NamedTuple):
    """A ring of the latest transitions. Places that are still empty have no weight."""

    transitions: Transitions
    position: Int[Array, ""]

    @staticmethod
    def empty(rows: int, features: int, actions: int, masks_moves: bool = False) -> "LatentBuffer":
        state = [(features,), (actions,), ()]
        sizes = [*state, (actions,), (), (), *state, (), ()]
        blank = Transitions(*(filled((rows, *size)) for size in sizes))
        if masks_moves:
            legal, next_legal = (jax.device_put(np.ones((rows, actions), bool)) for _ in range(2))
            blank = blank._replace(legal=legal, next_legal=next_legal)
        return LatentBuffer(blank, jax.device_put(np.int32(0)))

    def with_more(self, fresh: Transitions) -> "LatentBuffer":
        capacity, count = len(self.transitions.weight), len(fresh.weight)
        places = (self.position + jnp.arange(count)) % capacity
        kept = jax.tree.map(lambda old, new: old.at[places].set(new, unique_indices=True), self.transitions, fresh)
        return LatentBuffer(kept, (self.position + count) % capacity)

    def drawn(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "..."]:
        edges = jnp.cumsum(self.transitions.weight)
        return jnp.searchsorted(edges, edges[-1] * (1 - jax.random.uniform(key, shape)))


def transitions_in(
    posterior_batch: PosteriorBatch,
    controls: Controls,
    settings: ActorCriticSettings,
    kept: Float[Array, "time batch kept"] | None = None,
) -> Transitions:
    """One from each row but a window's last, and none across a reset. Those near an end are shorter.

    They hold the beliefs' features, or else what is `kept` of each row.
    """
    model, (steps, mask) = posterior_batch.model, jax.tree.map(jnp.asarray, posterior_batch.batch)
    features, follows = model.dynamics.features(posterior_batch.posteriors.likeliest), predictable(steps, mask)[1:]
    scaled = model.statistics.reward.scale(steps.reward, jax.random.key(0))
    before, continuation = features[:-1], 1.0 - steps.is_terminal[1:]
    rewards, discounts = normalised_steps(model, before, steps.action[1:], scaled[1:], continuation, settings.discount)
    reward, discount, lengths = returns_ahead(rewards, discounts, follows, settings.return_steps)
    if posterior_batch.restarted is not None:
        is_last = jnp.arange(len(mask))[:, None] == mask.sum(axis=0) - 1
        features = jnp.where(is_last[..., None], posterior_batch.restarted, features)
    later = (jnp.arange(len(lengths))[:, None] + lengths, jnp.arange(mask.shape[1]))
    last, kept = last_action(controls, steps.action, steps.is_first), features if kept is None else kept
    weight = posterior_batch.start_weights[:-1] * follows
    importance = jnp.ones_like(reward) if steps.importance is None else steps.importance[:-1]
    now, then = (kept[:-1], last[:-1], scaled[:-1]), (kept[later], last[later], scaled[later])
    transitions = Transitions(*now, steps.action[1:], reward, discount, *then, weight, importance)
    if steps.legal_moves is not None:
        transitions = transitions._replace(legal=steps.legal_moves[:-1], next_legal=steps.legal_moves[later])
    return Transitions(*merge_time(transitions))


def transitions_along(
    model: WorldModel, rollout: Rollout, rewards: Numbers, discounts: Numbers, settings: ActorCriticSettings
) -> Transitions:
    """One from each imagined step, which weighs as much as the chance that the episode lasts until it."""
    reward, discount, lengths = returns_ahead(rewards, discounts, jnp.ones_like(rewards, bool), settings.return_steps)
    later = (jnp.arange(len(lengths))[:, None] + lengths - 1, jnp.arange(lengths.shape[1]))
    features = model.dynamics.features(rollout.beliefs)
    expected = model.networks.reward.mean(rollout.features)
    transitions = Transitions(
        features=features,
        last_action=rollout.last_actions,
        last_reward=jnp.concatenate([model.networks.reward.mean(features[:1]), expected[:-1]]),
        action=rollout.actions,
        reward=reward,
        discount=discount,
        next_features=rollout.features[later],
        next_last_action=rollout.actions[later],
        next_last_reward=expected[later],
        weight=reach_weights(discounts / settings.discount),
        importance=jnp.ones_like(reward),
        legal=rollout.legal,
        next_legal=None if rollout.next_legal is None else rollout.next_legal[later],
    )
    return Transitions(*merge_time(transitions))


def with_endings(transitions: Transitions, batch: int) -> Transitions:
    """Where a run of transitions is cut off, adds a very light one whose value is the average, for any action.

    No real one starts there, so a belief that can tell such rows from others could otherwise get any value at all.
    """
    transitions = split_time(transitions, len(transitions.weight) // batch)
    padded = jax.tree.map(lambda each: jnp.concatenate([each, jnp.zeros_like(each[:1])]), transitions)
    endings = transitions._replace(
        features=transitions.next_features,
        last_action=transitions.next_last_action,
        last_reward=transitions.next_last_reward,
        legal=transitions.next_legal,
        action=jnp.roll(transitions.action, (1, 1), (0, 1)),
        reward=jnp.zeros_like(transitions.reward),
        discount=jnp.zeros_like(transitions.discount),
        weight=_ENDING_WEIGHT * transitions.weight * (transitions.discount > 0),
    )
    is_vacant = padded.weight[1:] == 0

    def filled_in(real: Array, made_up: Array) -> Array:
        return real.at[1:].set(jnp.where(is_vacant.reshape(-1, batch, *[1] * (real.ndim - 2)), made_up, real[1:]))

    return Transitions(*merge_time(jax.tree.map(filled_in, padded, endings)))
