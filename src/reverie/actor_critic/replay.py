"""An actor and action values that learn from real transitions (TD3: Fujimoto et al., 2018), on the model's features.

A small model gets contacts wrong, and a policy that practises in it learns its errors. A step here costs a sixth
of an update of the model, so the latest features are kept and used several times. Normalised layers keep the values
stable without target networks (Gallici et al., 2025).
"""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import ActorCritic, saturation
from reverie.actor_critic.transitions import LatentBuffer, Transitions, transitions_in
from reverie.core import Controls
from reverie.models.loss import Metrics
from reverie.models.world_model import Features, PosteriorBatch
from reverie.nn.heads import Numbers
from reverie.nn.layers import MLP
from reverie.nn.naming import static, stored
from reverie.ops.controls import Actions, within_reach
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.settings import ActorCriticSettings

# Older features come from a model that has moved on.
_BATCHES_KEPT = 32
_NOISE, _LARGEST_TARGET_NOISE = 0.2, 0.3
# Shampoo's steps have one size, so outputs that are small beside the values keep them steady.
_VALUE_UNIT = 0.3
# From the critics' mean at 0 to their lowest at 1.
_PESSIMISM = 0.5
_SMALL_ERROR = 0.005


_Learning = tuple[Any, OptimiserState]


@final
class ReplayedActorCritic(ActorCritic):
    actor: MLP = stored("actor")
    critics: tuple[MLP, ...] = stored("critics")
    controls: Controls = static()

    def __init__(self, rng: np.random.Generator, features: int, width: int, controls: Controls) -> None:
        self.controls = controls
        self.actor = MLP(rng, [features, width, width, controls.size], "normed_silu", output_scale=0.1)
        self.critics = tuple(
            MLP(rng, [features + controls.size, width, width, 1], "normed_silu", output_scale=0.1) for _ in range(2)
        )

    def distribution(self, features: Features) -> tuple[Actions, Actions]:
        outputs = self.actor(features)
        return outputs, jnp.full_like(outputs, _NOISE)

    def value(self, features: Features, last: Actions) -> Numbers:
        return self._values(features, within_reach(self.controls, self.action(features), last)).mean(axis=0)

    def first_carry(self, features: int, rows: int) -> LatentBuffer:
        return LatentBuffer.empty(_BATCHES_KEPT * rows, features, self.controls.size)

    def log_value_error(self, posterior_batch: PosteriorBatch, settings: ActorCriticSettings) -> Float[Array, ""]:
        """The critics' TD error as a loss for the world model. With the log, it pulls no harder where it is large."""
        fresh = transitions_in(posterior_batch, self.controls, settings)
        errors = self._errors(fresh, jnp.zeros_like(fresh.action))
        return jnp.log(jnp.average(errors, weights=fresh.weight * fresh.importance) + _SMALL_ERROR)

    def update(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        posterior_batch: PosteriorBatch,
        carry: LatentBuffer,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple[ActorCritic, OptimiserState, Metrics, LatentBuffer]:
        buffer = carry.with_more(transitions_in(posterior_batch, self.controls, settings))
        row_key, noise_key = jax.random.split(key)
        rows = buffer.drawn(row_key, (settings.lessons, settings.lesson_size))
        noise = _NOISE * jax.random.normal(noise_key, (settings.lessons, 2, settings.lesson_size, self.controls.size))

        def learn(learner: _Learning, drawn: tuple[Array, Array]) -> tuple[_Learning, Metrics]:
            transitions = jax.tree.map(lambda each: each[drawn[0]], buffer.transitions)
            gradients, metrics = jax.grad(ReplayedActorCritic._loss, has_aux=True)(learner[0], transitions, drawn[1])
            actor_critic, moments, norm = optimiser.step(learner[0], gradients, learner[1])
            return (actor_critic, moments), metrics | {"behaviour/gradient_norm": norm}

        (actor_critic, moments), metrics = jax.lax.scan(learn, (self, moments), (rows, noise))
        return actor_critic, moments, jax.tree.map(jnp.mean, metrics), buffer

    def _loss(self, transitions: Transitions, noise: Float[Array, "2 rows action"]) -> tuple[Float[Array, ""], Metrics]:
        """The actor's part needs no importance weights, as it depends on no outcome."""
        error = jnp.mean(transitions.importance * self._errors(transitions, noise[0]))
        outputs = self.actor(transitions.features)
        action = within_reach(self.controls, jnp.tanh(outputs + noise[1]), transitions.last_action)
        value = jax.lax.stop_gradient(self)._values(transitions.features, action).mean()
        return error - value / _VALUE_UNIT + saturation(outputs), {"loss/value": error, "behaviour/value": value}

    def _errors(self, transitions: Transitions, noise: Float[Array, "rows action"]) -> Float[Array, " rows"]:
        """Squared, and in the critics' own unit."""
        frozen, next_features = jax.lax.stop_gradient((self, transitions.next_features))
        wanted = jnp.clip(
            frozen.action(next_features) + jnp.clip(noise, -_LARGEST_TARGET_NOISE, _LARGEST_TARGET_NOISE), -1, 1
        )
        later = frozen._values(next_features, within_reach(self.controls, wanted, transitions.next_last_action))
        later = (1 - _PESSIMISM) * later.mean(axis=0) + _PESSIMISM * later.min(axis=0)
        errors = (
            self._values(transitions.features, transitions.action) - transitions.reward - transitions.discount * later
        )
        return jnp.mean((errors / _VALUE_UNIT) ** 2, axis=0)

    def _values(self, features: Features, actions: Actions) -> Float[Array, "critics *batch"]:
        inputs = jnp.concatenate([features, actions], axis=-1)
        return _VALUE_UNIT * jnp.stack([critic(inputs)[..., 0] for critic in self.critics])
