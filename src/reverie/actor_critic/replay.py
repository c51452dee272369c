"""The default learner: critics that learn from real and imagined transitions, and the policy that they teach.

Continuous actions climb the critics, as in SAC (Haarnoja et al., 2018). Discrete ones have no such gradient, and learn
by REINFORCE in imagination, as in DreamerV2 (Hafner et al., 2021). A step here costs far less than an update of the
model, so the latest transitions are used again.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import ActorCritic, saturation
from reverie.actor_critic.choices import Choices
from reverie.actor_critic.rollouts import drawn_starts, outcomes, roll_out
from reverie.actor_critic.rules import ReplayRules, suits_imagination
from reverie.actor_critic.transitions import LatentBuffer, Transitions, transitions_along, transitions_in
from reverie.core import Controls
from reverie.models.dynamics import Cell
from reverie.models.loss import Metrics
from reverie.models.world_model import Features, PosteriorBatch, WorldModel, merge_time
from reverie.nn.heads import Numbers
from reverie.nn.layers import MLP, Linear, filled, perceptron
from reverie.nn.naming import static, stored
from reverie.ops.controls import Actions, Legal, by_kind, only_legal, within_reach
from reverie.ops.gaussian import squashed_entropy
from reverie.ops.returns import lambda_returns, reach_weights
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
# Where episodes can terminate, from the critics' mean at 0 to their lowest at 1.
_PESSIMISM = 0.5
# As a share of the critics' rate. A quicker actor climbs their errors before they can be corrected.
_ACTOR_RATE = 0.4
# How far the target critics follow in each step. Without them, bodies with many contacts learn far more slowly.
_TARGET_RATE = 0.05
# Of the loss of discrete actions, beside that of continuous ones.
_CHOICE_WEIGHT = 0.1
# Beside a hundred features, an input of their size would be found late.
_REWARD_GAIN = 2.5

Critics = tuple[MLP, ...]
_Learning = tuple["ReplayedActorCritic", Critics, OptimiserState]


class ReplayCarry(NamedTuple):
    buffer: LatentBuffer
    targets: Critics


@final
class ReplayedActorCritic(ActorCritic):
    actor: MLP = stored("actor")
    critics: Critics = stored("critics")
    """From the features, any last reward and the continuous actions to a value, and then each option's advantage."""
    log_temperature: Float[Array, ""] | None = stored("log_temperature")
    """The weight of the actor's entropy, where its noise is learned."""
    controls: Controls = static()
    gains: tuple[float, ...] = static()
    """On each feature."""
    rules: ReplayRules = static()

    def __init__(
        self, rng: np.random.Generator, cell: Cell, width: int, controls: Controls, rules: ReplayRules
    ) -> None:
        self.controls, self.rules, count, features = controls, rules, controls.continuous, cell.feature_size
        self.gains = tuple(np.where(np.isin(range(features), cell.history), rules.history_weight, 1.0).tolist())
        self.log_temperature = filled((), _FIRST_LOG_TEMPERATURE) if count and rules.learns_noise else None
        sizes = [features, width, width, controls.size + (count if rules.learns_noise else 0)]
        self.actor = perceptron(rng, sizes, output_scale=0.1)
        sizes = [features + rules.sees_reward + count, width, width, 1 + sum(controls.choices)]
        self.critics = tuple(perceptron(rng, sizes, output_scale=0.01) for _ in range(2))

    @property
    def learns_from_rollouts(self) -> bool:
        """Whether imagined transitions join the real ones."""
        return self.rules.trusts_rollouts and suits_imagination(self.controls)

    def distribution(self, features: Features) -> tuple[Actions, Actions]:
        outputs, raw = jnp.split(self.actor(features * jnp.array(self.gains)), [self.controls.size], axis=-1)
        if self.log_temperature is None:
            stds = jnp.full_like(outputs[..., : self.controls.continuous], _FIXED_NOISE)
        else:
            stds = _LEAST_NOISE * (_MOST_NOISE / _LEAST_NOISE) ** jax.nn.sigmoid(raw + 1)
        return outputs, jnp.concatenate([stds, jnp.ones_like(outputs[..., self.controls.continuous :])], axis=-1)

    def value(self, model: WorldModel, features: Features, last: Actions, legal: Legal = None) -> Numbers:
        return self.action_value(model, features, self._on_policy(features, last, legal, 0.0))

    def action_value(self, model: WorldModel, features: Features, actions: Actions) -> Numbers:
        """What these actions return, if the policy follows them."""
        return self._values(features, model.networks.reward.mean(features), actions).mean(axis=0)

    def plan_value(self, model: WorldModel, planned: Numbers, features: Features, actions: Actions) -> Numbers:
        """Critics that have seen only real steps can misjudge imagined ones, so the real first step has half the say.

        Their advantages of discrete actions are too noisy for that.
        """
        if self.rules.trusts_rollouts or self.controls.choices:
            return planned
        return (planned + self.action_value(model, features, actions)) / 2

    def first_carry(self, features: int, rows: int, masks_moves: bool) -> ReplayCarry:
        buffer = LatentBuffer.empty(max(_KEPT, 2 * rows), features, self.controls.size, masks_moves)
        return ReplayCarry(buffer, jax.tree.map(lambda each: jax.device_put(np.array(each)), self.critics))

    def update(
        self,
        optimiser: Optimiser,
        moments: OptimiserState,
        posterior_batch: PosteriorBatch,
        carry: ReplayCarry,
        key: PRNGKeyArray,
        settings: ActorCriticSettings,
    ) -> tuple[ActorCritic, OptimiserState, Metrics, ReplayCarry]:
        row_key, noise_key, imagining_key = jax.random.split(key, 3)
        fresh, choices = transitions_in(posterior_batch, self.controls, settings), None
        if self.learns_from_rollouts or self.controls.choices:
            imagined, choices = self._imagine(posterior_batch, imagining_key, settings)
            if imagined is not None:
                fresh = jax.tree.map(lambda *both: jnp.concatenate(both), fresh, imagined)
        buffer, pessimism = carry.buffer.with_more(fresh), self._pessimism(posterior_batch.model)
        rows = buffer.drawn(row_key, (settings.lessons, settings.lesson_size))
        noise = jax.random.normal(noise_key, (settings.lessons, 2, settings.lesson_size, self.controls.size))

        def learn(learner: _Learning, drawn: tuple[Array, Array, Choices | None]) -> tuple[_Learning, Metrics]:
            (old, targets, moments), (rows, noise, choices) = learner, drawn
            transitions = jax.tree.map(lambda each: each[rows], buffer.transitions)
            gradient_of = jax.grad(ReplayedActorCritic._loss, has_aux=True)
            gradients, metrics = gradient_of(old, targets, pessimism, transitions, choices, noise)
            moved, moments, norm = optimiser.step(old, gradients, moments)
            moved = old._with_shorter_step(moved, metrics.pop("size"))
            targets = optax.incremental_update(moved.critics, targets, _TARGET_RATE)
            return (moved, targets, moments), metrics | {"behaviour/gradient_norm": norm}

        learner = self, carry.targets, moments
        (actor_critic, targets, moments), metrics = jax.lax.scan(learn, learner, (rows, noise, choices))
        return actor_critic, moments, jax.tree.map(jnp.mean, metrics), ReplayCarry(buffer, targets)

    def _imagine(
        self, posterior_batch: PosteriorBatch, key: PRNGKeyArray, settings: ActorCriticSettings
    ) -> tuple[Transitions | None, Choices | None]:
        """Rollouts from the batch's beliefs. They teach choices, and the critics as in Dyna (Sutton, 1991)."""
        model, count = posterior_batch.model, settings.imagined_rollouts
        start_key, noise_key = jax.random.split(key)
        shape = (settings.imagined_steps, count, self.controls.size + model.dynamics.latent_size)
        action_noise, latent_noise = jnp.split(jax.random.normal(noise_key, shape), [self.controls.size], axis=-1)
        starts = drawn_starts(posterior_batch, self.controls, count, start_key)
        # Critics that learn from real steps alone know only the latent means.
        rollout = roll_out(model, self, *starts, action_noise, latent_noise * self.rules.trusts_rollouts)
        before = model.dynamics.features(rollout.beliefs)
        rewards, discounts = outcomes(model, before, rollout.actions, rollout.features, settings.discount)
        transitions = None
        if self.learns_from_rollouts:
            transitions = transitions_along(model, rollout, rewards, discounts, settings)
        if not self.controls.choices:
            return transitions, None
        later = self.value(model, rollout.features, rollout.actions, rollout.next_legal)
        expected = jnp.concatenate([self.value(model, before[0], *starts[1:])[None], later[:-1]])
        returns = lambda_returns(rewards, discounts, later, settings.return_lambda)
        weights = reach_weights(discounts / settings.discount)
        choices = Choices(before, rollout.actions, rollout.legal, returns - expected, weights)
        return transitions, Choices(*merge_time(choices)).standardised().dealt(settings.lessons)

    def _with_shorter_step(self, moved: "ReplayedActorCritic", size: Float[Array, ""]) -> "ReplayedActorCritic":
        """Steps have one length, which would drown small values. So the critics' last layers step by their size.

        The actor takes a fixed share of its step.
        """

        def slower(each: ReplayedActorCritic) -> list[Linear | MLP]:
            return [*(critic.output for critic in each.critics), each.actor]

        shares = [size] * len(self.critics) + [_ACTOR_RATE]
        steps = optax.tree.sub(slower(moved), slower(self))
        return eqx.tree_at(slower, moved, list(map(optax.tree.add_scale, slower(self), shares, steps)))

    def _loss(
        self,
        targets: Critics,
        pessimism: Float[Array, ""],
        transitions: Transitions,
        choices: Choices | None,
        noise: Float[Array, "2 rows action"],
    ) -> tuple[Float[Array, ""], Metrics]:
        errors, size = self._errors(targets, pessimism, transitions, noise[0])
        loss = jnp.mean(transitions.importance * errors)
        metrics = {"loss/value": loss, "size": size}
        if choices is not None:
            outputs, _ = self.distribution(choices.features)
            of_choices, metrics["behaviour/entropy"] = choices.loss(outputs, self.controls)
            loss += _CHOICE_WEIGHT * of_choices
        if self.controls.continuous:
            # The actor's gradient is far less noisy than the critics', so half of the rows are enough.
            half, noise = jax.tree.map(lambda each: each[: (len(each) + 1) // 2], (transitions, noise[1]))
            of_actor, actor_metrics = self._actor_loss(half, noise, size)
            loss, metrics = loss + of_actor, metrics | actor_metrics
        return loss, metrics

    def _actor_loss(
        self, transitions: Transitions, noise: Actions, size: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """-Q(s, a) + temperature log p(a | s), for a sampled action. It depends on no outcome, so it has no weights."""
        features, count = transitions.features, self.controls.continuous
        actions = self._on_policy(features, transitions.last_action, transitions.legal, noise)
        value = jax.lax.stop_gradient(self)._values(features, transitions.last_reward, actions).mean()
        means, stds = (each[:, :count] for each in self.distribution(features))
        loss = saturation(means) - value / (_VALUE_UNIT * size)
        if self.log_temperature is not None:
            entropy = squashed_entropy(means + stds * noise[:, :count], stds).mean()
            excess = jax.lax.stop_gradient(entropy) / count - _TARGET_ENTROPY
            loss += self.log_temperature * excess - jax.lax.stop_gradient(jnp.exp(self.log_temperature)) * entropy
        return loss, {"behaviour/value": value, "behaviour/noise": stds.mean()}

    def _pessimism(self, model: WorldModel) -> Float[Array, ""]:
        """A policy that climbs the critics seeks out where they are too high. With no way to fail, that explores."""
        return model.statistics.can_terminate * (_PESSIMISM if self.controls.continuous else 0.0)

    def _errors(
        self,
        targets: Critics,
        pessimism: Float[Array, ""],
        transitions: Transitions,
        noise: Float[Array, "rows action"],
    ) -> tuple[Float[Array, " rows"], Float[Array, ""]]:
        """The squared errors, and the size of the returns up to 1, in the critics' own unit."""
        lagging, next_features = eqx.tree_at(lambda each: each.critics, self, targets), transitions.next_features
        actions = lagging._on_policy(next_features, transitions.next_last_action, transitions.next_legal, noise)
        later = lagging._values(next_features, transitions.next_last_reward, actions)
        later = (1 - pessimism) * later.mean(axis=0) + pessimism * later.min(axis=0)
        returns = jax.lax.stop_gradient(transitions.reward + transitions.discount * later) / _VALUE_UNIT
        errors = self._values(transitions.features, transitions.last_reward, transitions.action) / _VALUE_UNIT - returns
        return jnp.mean(errors**2, axis=0), jnp.clip(jnp.sqrt(jnp.mean(returns**2)), _SMALLEST_VALUES, 1)

    def _on_policy(self, features: Features, last: Actions, legal: Legal, noise: Actions | float) -> Actions:
        """A sample of the continuous actions, and the options' probabilities, in which the critics are linear."""
        outputs, stds = self.distribution(features)
        wanted = by_kind(
            self.controls,
            lambda means, noise: jnp.tanh(means + noise),
            lambda logits, _: jax.nn.softmax(jax.lax.stop_gradient(logits)),
            only_legal(self.controls, outputs, legal),
            stds * noise,
        )
        return within_reach(self.controls, wanted, last)

    def _values(self, features: Features, last_reward: Numbers, actions: Actions) -> Float[Array, "critics *batch"]:
        """The advantages of each choice are taken to have a mean of 0 (Tavakoli et al., 2018)."""
        count = self.controls.continuous
        # A rare reward must not drown the features.
        reward = [_REWARD_GAIN * jnp.arcsinh(last_reward)[..., None]] if self.rules.sees_reward else []
        inputs = jnp.concatenate([features * jnp.array(self.gains), *reward, actions[..., :count]], axis=-1)
        outputs = _VALUE_UNIT * jnp.stack([critic(inputs) for critic in self.critics])
        if not self.controls.choices:
            return outputs[..., 0]
        evenly = np.repeat(1 / np.array(self.controls.choices, np.float32), self.controls.choices)
        return outputs[..., 0] + jnp.sum(outputs[..., 1:] * (actions[..., count:] - evenly), axis=-1)
