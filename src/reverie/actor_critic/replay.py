"""Action values that learn from real transitions on the model's features, and the policy that climbs them.

Continuous actions have an actor, as in SAC (Haarnoja et al., 2018). Discrete ones need none, as a critic gives each
option its advantage (Tavakoli et al., 2018). A step here costs far less than an update of the model, so the latest
features are used again.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import ActorCritic, saturation
from reverie.actor_critic.transitions import LatentBuffer, Transitions, transitions_in
from reverie.core import Controls
from reverie.models.dynamics import Cell
from reverie.models.loss import Metrics
from reverie.models.world_model import Features, PosteriorBatch
from reverie.nn.heads import Numbers
from reverie.nn.layers import MLP, Linear, filled, perceptron
from reverie.nn.naming import static, stored
from reverie.ops.controls import Actions, Legal, best_legal, by_kind, within_reach
from reverie.ops.gaussian import squashed_entropy
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.settings import ActorCriticSettings

# In transitions. Older features come from a model that has moved on, and from fewer episodes.
_KEPT = 4096
# Before the tanh. Learned noise starts near 0.55.
_FIXED_NOISE, _LEAST_NOISE, _MOST_NOISE = 0.2, 0.007, 2.7
# In nats for each continuous action: that of a uniform draw from a fifth of its range.
_TARGET_ENTROPY, _FIRST_LOG_TEMPERATURE = -1.0, -3.5
# Shampoo's steps have one size, so outputs that are small beside the values keep them steady.
_VALUE_UNIT, _SMALLEST_VALUES = 0.3, 0.01
# From the critics' mean at 0 to their lowest at 1.
_PESSIMISM = 0.5
_SMALL_ERROR = 0.005
# As a share of the critics' rate. A quicker actor climbs their errors before they can be corrected.
_ACTOR_RATE = 0.4
# How far the target critics follow in each step. Without them, bodies with many contacts learn far more slowly.
_TARGET_RATE = 0.05

Continuous = Float[Array, "*batch continuous"]
Critics = tuple[MLP, ...]
_Learning = tuple["ReplayedActorCritic", Critics, OptimiserState]


class ReplayCarry(NamedTuple):
    buffer: LatentBuffer
    targets: Critics


@final
class ReplayedActorCritic(ActorCritic):
    actor: MLP | None = stored("actor")
    critics: Critics = stored("critics")
    """From the features and the continuous actions to a value, followed by the advantage of each option."""
    log_temperature: Float[Array, ""] | None = stored("log_temperature")
    """The weight of the actor's entropy, where its noise is learned."""
    controls: Controls = static()
    gains: tuple[float, ...] = static()
    """On each feature."""

    def __init__(
        self, rng: np.random.Generator, cell: Cell, width: int, controls: Controls, settings: ActorCriticSettings
    ) -> None:
        self.controls, count, features = controls, controls.continuous, cell.feature_size
        # With contacts, the last change is mostly noise, from which a critic would explain each of its few rewards.
        self.gains = tuple(np.where(np.isin(range(features), cell.history), settings.history_weight, 1.0).tolist())
        self.log_temperature = filled((), _FIRST_LOG_TEMPERATURE) if count and settings.learn_noise else None
        sizes = [features, width, width, 2 * count if settings.learn_noise else count]
        self.actor = perceptron(rng, sizes, output_scale=0.1) if count else None
        sizes = [features + count, width, width, 1 + sum(controls.choices)]
        self.critics = tuple(perceptron(rng, sizes, output_scale=0.01) for _ in range(2))

    def distribution(self, features: Features) -> tuple[Actions, Actions]:
        """The logits are the advantages in units of their spread, so a planner tries other options at any scale."""
        means, stds = self._gaussian(features)
        if not self.controls.choices:
            return means, stds
        preferences = self._with_advantages(features, jnp.tanh(means))
        return (
            by_kind(self.controls, lambda _: means, _in_own_units, preferences),
            by_kind(self.controls, lambda _: stds, jnp.ones_like, preferences),
        )

    def value(self, features: Features, last: Actions) -> Numbers:
        return self._values(features, within_reach(self.controls, self.action(features), last)).mean(axis=0)

    def first_carry(self, features: int, rows: int, masks_moves: bool) -> ReplayCarry:
        buffer = LatentBuffer.empty(max(_KEPT, 2 * rows), features, self.controls.size, masks_moves)
        return ReplayCarry(buffer, jax.tree.map(lambda each: jax.device_put(np.array(each)), self.critics))

    def log_value_error(
        self, posterior_batch: PosteriorBatch, carry: ReplayCarry, settings: ActorCriticSettings
    ) -> Float[Array, ""]:
        """The critics' TD error as a loss for the world model. With the log, it pulls no harder where it is large."""
        fresh = transitions_in(posterior_batch, self.controls, settings)
        errors, size = self._errors(carry.targets, fresh, jnp.zeros_like(fresh.action))
        return jnp.log(jnp.average(errors, weights=fresh.weight * fresh.importance) + _SMALL_ERROR * size**2)

    def update(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        posterior_batch: PosteriorBatch,
        carry: ReplayCarry,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple[ActorCritic, OptimiserState, Metrics, ReplayCarry]:
        buffer = carry.buffer.with_more(transitions_in(posterior_batch, self.controls, settings))
        row_key, noise_key = jax.random.split(key)
        rows = buffer.drawn(row_key, (settings.lessons, settings.lesson_size))
        noise = jax.random.normal(noise_key, (settings.lessons, 2, settings.lesson_size, self.controls.size))

        def learn(learner: _Learning, drawn: tuple[Array, Array]) -> tuple[_Learning, Metrics]:
            (old, targets, moments), (rows, noise) = learner, drawn
            transitions = jax.tree.map(lambda each: each[rows], buffer.transitions)
            gradients, metrics = jax.grad(ReplayedActorCritic._loss, has_aux=True)(old, targets, transitions, noise)
            moved, moments, norm = optimiser.step(old, gradients, moments)
            moved = old._with_shorter_step(moved, metrics.pop("size"))
            targets = optax.incremental_update(moved.critics, targets, _TARGET_RATE)
            return (moved, targets, moments), metrics | {"behaviour/gradient_norm": norm}

        (actor_critic, targets, moments), metrics = jax.lax.scan(learn, (self, carry.targets, moments), (rows, noise))
        return actor_critic, moments, jax.tree.map(jnp.mean, metrics), ReplayCarry(buffer, targets)

    def _with_shorter_step(self, moved: "ReplayedActorCritic", size: Float[Array, ""]) -> "ReplayedActorCritic":
        """Steps have one length, which would drown small values. So the critics' last layers step by their size.

        The actor takes a fixed share of its step.
        """

        def slower(each: ReplayedActorCritic) -> list[Linear | MLP]:
            return [*(critic.output for critic in each.critics), *([each.actor] if each.actor else [])]

        shares = [size] * len(self.critics) + [_ACTOR_RATE]
        steps = optax.tree.sub(slower(moved), slower(self))
        return eqx.tree_at(slower, moved, list(map(optax.tree.add_scale, slower(self), shares, steps)))

    def _loss(
        self, targets: Critics, transitions: Transitions, noise: Float[Array, "2 rows action"]
    ) -> tuple[Float[Array, ""], Metrics]:
        errors, size = self._errors(targets, transitions, noise[0])
        error = jnp.mean(transitions.importance * errors)
        metrics = {"loss/value": error, "size": size}
        if self.actor is None:
            return error, metrics
        # The actor's gradient is far less noisy than the critics', so half of the rows are enough.
        half, noise = jax.tree.map(lambda each: each[: (len(each) + 1) // 2], (transitions, noise[1]))
        loss, of_actor = self._actor_loss(half, noise, size)
        return error + loss, metrics | of_actor

    def _actor_loss(
        self, transitions: Transitions, noise: Actions, size: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """-Q(s, a) + temperature log p(a | s), for a sampled action. It depends on no outcome, so it has no weights."""
        means, stds = self._gaussian(transitions.features)
        noise, frozen = noise[:, : self.controls.continuous], jax.lax.stop_gradient(self)
        drawn = means + stds * noise
        wanted = frozen._with_best_options(transitions.features, jnp.tanh(drawn), transitions.legal)
        value = frozen._values(
            transitions.features, within_reach(self.controls, wanted, transitions.last_action)
        ).mean()
        loss = saturation(means) - value / (_VALUE_UNIT * size)
        if self.log_temperature is not None:
            entropy = squashed_entropy(drawn, stds).mean()
            excess = jax.lax.stop_gradient(entropy) / self.controls.continuous - _TARGET_ENTROPY
            loss += self.log_temperature * excess - jax.lax.stop_gradient(jnp.exp(self.log_temperature)) * entropy
        return loss, {"behaviour/value": value, "behaviour/noise": stds.mean()}

    def _errors(
        self, targets: Critics, transitions: Transitions, noise: Float[Array, "rows action"]
    ) -> tuple[Float[Array, " rows"], Float[Array, ""]]:
        """The squared errors, and the size of the returns up to 1, in the critics' own unit."""
        lagging = eqx.tree_at(lambda each: each.critics, self, targets)
        frozen, next_features = jax.lax.stop_gradient((lagging, transitions.next_features))
        means, stds = frozen._gaussian(next_features)
        drawn = jnp.tanh(means + stds * noise[:, : self.controls.continuous])
        wanted = frozen._with_best_options(next_features, drawn, transitions.next_legal)
        later = frozen._values(next_features, within_reach(self.controls, wanted, transitions.next_last_action))
        later = (1 - _PESSIMISM) * later.mean(axis=0) + _PESSIMISM * later.min(axis=0)
        returns = jax.lax.stop_gradient(transitions.reward + transitions.discount * later) / _VALUE_UNIT
        errors = self._values(transitions.features, transitions.action) / _VALUE_UNIT - returns
        return jnp.mean(errors**2, axis=0), jnp.clip(jnp.sqrt(jnp.mean(returns**2)), _SMALLEST_VALUES, 1)

    def _gaussian(self, features: Features) -> tuple[Continuous, Continuous]:
        """The means and the standard deviations of the continuous actions, before their tanh."""
        outputs = features[..., :0] if self.actor is None else self.actor(features * jnp.array(self.gains))
        if self.log_temperature is None:
            return outputs, jnp.full_like(outputs, _FIXED_NOISE)
        means, raw = jnp.split(outputs, 2, axis=-1)
        return means, _LEAST_NOISE * (_MOST_NOISE / _LEAST_NOISE) ** jax.nn.sigmoid(raw + 1)

    def _with_best_options(self, features: Features, continuous: Continuous, legal: Legal) -> Actions:
        if not self.controls.choices:
            return continuous
        return best_legal(self.controls, self._with_advantages(features, continuous), legal)

    def _with_advantages(self, features: Features, continuous: Continuous) -> Actions:
        advantages = self._outputs(features, continuous)[1].mean(axis=0)
        return jnp.concatenate([continuous, advantages[..., self.controls.continuous :]], axis=-1)

    def _values(self, features: Features, actions: Actions) -> Float[Array, "critics *batch"]:
        values, advantages = self._outputs(features, actions[..., : self.controls.continuous])
        return values + jnp.sum(advantages * actions, axis=-1) if self.controls.choices else values

    def _outputs(
        self, features: Features, continuous: Continuous
    ) -> tuple[Float[Array, "critics *batch"], Float[Array, "critics *batch action"]]:
        """The values, and the advantages in the places of their options. Those of each choice have a mean of 0."""
        inputs = jnp.concatenate([features * jnp.array(self.gains), continuous], axis=-1)
        outputs = _VALUE_UNIT * jnp.stack([critic(inputs) for critic in self.critics])
        advantages = jnp.concatenate([jnp.zeros((len(outputs), *continuous.shape)), outputs[..., 1:]], axis=-1)
        return outputs[..., 0], by_kind(self.controls, lambda zeros: zeros, _centred, advantages)


def _centred(advantages: Float[Array, "*batch options"]) -> Float[Array, "*batch options"]:
    return advantages - advantages.mean(axis=-1, keepdims=True)


def _in_own_units(advantages: Float[Array, "*batch options"]) -> Float[Array, "*batch options"]:
    return advantages * jax.lax.rsqrt(jnp.mean(advantages**2, axis=-1, keepdims=True) + 1e-20)
