"""An actor and action values that learn from real transitions (TD3: Fujimoto et al., 2018), on the model's features.

A small model gets contacts wrong, and a policy that practises in it learns its errors. A lesson here costs a sixth
of an update of the model, so the latest features are kept and used several times. Normalised layers keep the values
stable without target networks (Gallici et al., 2025).
"""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.behaviours.base import Behaviour, saturation, worth_of
from reverie.core import Controls
from reverie.models.objectives.total import Metrics
from reverie.models.world_model import Features, Lesson, merge_time
from reverie.nn.heads import Numbers
from reverie.nn.layers import MLP, filled
from reverie.nn.naming import static, stored
from reverie.nn.optimiser import Optimiser, OptimiserState
from reverie.ops.controls import Actions, last_action, within_reach
from reverie.ops.returns import returns_ahead
from reverie.settings import BehaviourSettings

# Older features come from a model that has moved on.
_BATCHES_KEPT = 32
_NOISE, _LARGEST_TARGET_NOISE = 0.2, 0.3
# Shampoo's steps have one size, so outputs that are small beside the values keep them steady.
_VALUE_UNIT = 0.3
# From the critics' mean at 0 to their lowest at 1.
_PESSIMISM = 0.5
_SMALL_ERROR = 0.005


class Transitions(NamedTuple):
    features: Float[Array, "rows features"]
    last_action: Float[Array, "rows action"]
    action: Float[Array, "rows action"]
    reward: Float[Array, " rows"]
    """Discounted and summed until the arrival, which is several decisions on."""
    discount: Float[Array, " rows"]
    arrival: Float[Array, "rows features"]
    arrival_action: Float[Array, "rows action"]
    weight: Float[Array, " rows"]


class Pool(NamedTuple):
    """A ring of the latest transitions. Places that are still empty have no weight."""

    transitions: Transitions
    position: Int[Array, ""]

    def with_more(self, fresh: Transitions) -> "Pool":
        capacity, count = len(self.transitions.weight), len(fresh.weight)
        places = (self.position + jnp.arange(count)) % capacity
        kept = jax.tree.map(lambda old, new: old.at[places].set(new, unique_indices=True), self.transitions, fresh)
        return Pool(kept, (self.position + count) % capacity)

    def drawn(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "..."]:
        edges = jnp.cumsum(self.transitions.weight)
        return jnp.searchsorted(edges, edges[-1] * (1 - jax.random.uniform(key, shape)))


_Learning = tuple[Any, OptimiserState]


@final
class ReplayedActorCritic(Behaviour):
    actor: MLP = stored("actor")
    critics: tuple[MLP, ...] = stored("critics")
    controls: Controls = static()

    def __init__(self, rng: np.random.Generator, features: int, width: int, controls: Controls) -> None:
        self.controls = controls
        self.actor = MLP(rng, [features, width, width, controls.size], "normed_silu", output_scale=0.1)
        self.critics = tuple(
            MLP(rng, [features + controls.size, width, width, 1], "normed_silu", output_scale=0.1) for _ in range(2)
        )

    def drive(self, features: Features) -> tuple[Actions, Actions]:
        drive = self.actor(features)
        return drive, jnp.full_like(drive, _NOISE)

    def value(self, features: Features, last: Actions) -> Numbers:
        return self._values(features, within_reach(self.controls, self.action(features), last)).mean(axis=0)

    def first_carry(self, features: int, rows: int) -> Pool:
        sizes = [(features,), *[(self.controls.size,)] * 2, (), (), (features,), (self.controls.size,), ()]
        empty = Transitions(*(filled((_BATCHES_KEPT * rows, *size)) for size in sizes))
        return Pool(empty, jax.device_put(np.int32(0)))

    def terms_for_model(self, lesson: Lesson, settings: BehaviourSettings) -> Metrics:
        """The critics' error, so that the features keep what matters to the task even where it covers few pixels.

        With the log, it pulls no harder where the value is hard to predict.
        """
        if not settings.value_weight:
            return {}
        fresh = transitions_in(lesson, self.controls, settings)
        errors = self._errors(fresh, jnp.zeros_like(fresh.action))
        return {"value": settings.value_weight * jnp.log(jnp.average(errors, weights=fresh.weight) + _SMALL_ERROR)}

    def learned(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        lesson: Lesson,
        carry: Pool,
        key: PRNGKeyArray,
        settings: BehaviourSettings,
    ) -> tuple[Behaviour, OptimiserState, Metrics, Pool]:
        pool = carry.with_more(transitions_in(lesson, self.controls, settings))
        row_key, noise_key = jax.random.split(key)
        rows = pool.drawn(row_key, (settings.lessons, settings.lesson_size))
        noise = _NOISE * jax.random.normal(noise_key, (settings.lessons, 2, settings.lesson_size, self.controls.size))

        def learn(learner: _Learning, drawn: tuple[Array, Array]) -> tuple[_Learning, Metrics]:
            transitions = jax.tree.map(lambda each: each[drawn[0]], pool.transitions)
            gradients, metrics = jax.grad(ReplayedActorCritic._loss, has_aux=True)(learner[0], transitions, drawn[1])
            behaviour, moments, norm = optimiser.step(learner[0], gradients, learner[1])
            return (behaviour, moments), metrics | {"behaviour/gradient_norm": norm}

        (behaviour, moments), metrics = jax.lax.scan(learn, (self, moments), (rows, noise))
        return behaviour, moments, jax.tree.map(jnp.mean, metrics), pool

    def _loss(self, transitions: Transitions, noise: Float[Array, "2 rows action"]) -> tuple[Float[Array, ""], Metrics]:
        error = self._errors(transitions, noise[0]).mean()
        drive = self.actor(transitions.features)
        action = within_reach(self.controls, jnp.tanh(drive + noise[1]), transitions.last_action)
        value = jax.lax.stop_gradient(self)._values(transitions.features, action).mean()
        return error - value / _VALUE_UNIT + saturation(drive), {"loss/value": error, "behaviour/value": value}

    def _errors(self, transitions: Transitions, noise: Float[Array, "rows action"]) -> Float[Array, " rows"]:
        """Squared, and in the critics' own unit."""
        frozen, arrival = jax.lax.stop_gradient((self, transitions.arrival))
        wanted = jnp.clip(
            frozen.action(arrival) + jnp.clip(noise, -_LARGEST_TARGET_NOISE, _LARGEST_TARGET_NOISE), -1, 1
        )
        later = frozen._values(arrival, within_reach(self.controls, wanted, transitions.arrival_action))
        later = (1 - _PESSIMISM) * later.mean(axis=0) + _PESSIMISM * later.min(axis=0)
        errors = (
            self._values(transitions.features, transitions.action) - transitions.reward - transitions.discount * later
        )
        return jnp.mean((errors / _VALUE_UNIT) ** 2, axis=0)

    def _values(self, features: Features, actions: Actions) -> Float[Array, "critics *batch"]:
        inputs = jnp.concatenate([features, actions], axis=-1)
        return _VALUE_UNIT * jnp.stack([critic(inputs)[..., 0] for critic in self.critics])


def transitions_in(lesson: Lesson, controls: Controls, settings: BehaviourSettings) -> Transitions:
    """One from each row but a window's last. Those near its end are shorter."""
    model, (steps, mask) = lesson.model, jax.tree.map(jnp.asarray, lesson.batch)
    features = model.dynamics.features(lesson.posteriors.likeliest)
    rewards = model.statistics.reward.scale(steps.reward[1:], jax.random.key(0))
    before, goes_on = jax.lax.stop_gradient(features[:-1]), 1.0 - steps.is_terminal[1:]
    rewards, discounts = worth_of(model, before, steps.action[1:], rewards, goes_on, settings.discount)
    longest = max(settings.return_steps, settings.steady_return_steps)
    reward, discount, lengths = returns_ahead(rewards, discounts, mask[1:], settings.return_steps, longest)
    arrival = (jnp.arange(len(lengths))[:, None] + lengths, jnp.arange(mask.shape[1]))
    last = last_action(controls, steps.action, steps.is_first)
    weight = lesson.start_weights[:-1] * mask[1:]
    columns = features[:-1], last[:-1], steps.action[1:], reward, discount, features[arrival], last[arrival], weight
    return Transitions(*merge_time(columns))
