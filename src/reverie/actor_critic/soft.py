"""Soft actor-critic (Haarnoja et al., 2018), on what it is given of a belief.

A critic has an output for each option of each choice. A value is linear in the choices, so its mean is exact.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.transitions import LatentBuffer, Transitions
from reverie.core import Controls
from reverie.models.loss import Metrics
from reverie.nn.heads import Numbers
from reverie.nn.layers import MLP, filled
from reverie.nn.naming import static, stored
from reverie.ops.controls import Actions, Legal, by_kind, only_legal, sample_one_hot, within_reach
from reverie.ops.gaussian import squashed_entropy
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.settings import Settings

Inputs = Float[Array, "*batch inputs"]
Critics = tuple[MLP, ...]

_LEAST_STD, _MOST_STD = 0.01, 2.0
_VALUE_UNIT = 0.3
# In standard deviations of the reward. Its logarithm moves so many times as fast as a weight.
_FIRST_TEMPERATURE, _TEMPERATURE_RATE = 0.1, 5.0
# For each continuous value, and as a share of the most that each choice can have.
_CONTINUOUS_ENTROPY, _DISCRETE_ENTROPY = -1.0, 0.3


class SoftActorCritic(eqx.Module):
    """The actor reads the first of the inputs and the critics the last, which may be the same."""

    actor: MLP = stored("actor")
    critics: Critics = stored("critics")
    log_temperature: Float[Array, ""] = stored("log_temperature")
    controls: Controls = static()
    actor_inputs: int = static()
    critic_inputs: int = static()

    def __init__(
        self, rng: np.random.Generator, actor_inputs: int, critic_inputs: int, width: int, controls: Controls
    ) -> None:
        self.controls, self.actor_inputs, self.critic_inputs = controls, actor_inputs, critic_inputs
        self.actor = MLP(rng, [actor_inputs, width, width, controls.size + controls.continuous], "normed_silu", 0.1)
        sizes = [critic_inputs + controls.continuous, width, width, 1 + sum(controls.choices)]
        self.critics = tuple(MLP(rng, sizes, "normed_silu", output_scale=0.1) for _ in range(2))
        self.log_temperature = filled(())

    @property
    def temperature(self) -> Float[Array, ""]:
        return _FIRST_TEMPERATURE * jnp.exp(_TEMPERATURE_RATE * self.log_temperature)

    def wanted_entropy(self, legal: Legal) -> Numbers | float:
        """Only legal options count. A target that they cannot reach would raise the temperature without end."""
        most: Numbers | float = sum(map(math.log, self.controls.choices))
        if legal is not None:
            even = only_legal(self.controls, jnp.zeros(legal.shape), legal)
            most = sum(jax.nn.logsumexp(even[..., group], axis=-1) for group in self.controls.groups)
        return _CONTINUOUS_ENTROPY * self.controls.continuous + _DISCRETE_ENTROPY * most

    def action(self, inputs: Inputs, legal: Legal, noise: Actions) -> Actions:
        """A sample. With no noise, it is the likeliest."""
        outputs, std = self._distribution(inputs, legal)
        noise *= jnp.concatenate([std, jnp.ones_like(outputs[..., self.controls.continuous :])], axis=-1)
        return by_kind(self.controls, lambda mean, noise: jnp.tanh(mean + noise), sample_one_hot, outputs, noise)

    def tried(self, inputs: Inputs, last: Actions, legal: Legal, noise: Actions) -> tuple[Actions, Numbers]:
        """Sampled continuous values with the chances of each choice; and an estimate of the policy's entropy."""
        (outputs, std), continuous = self._distribution(inputs, legal), self.controls.continuous
        before = outputs[..., :continuous] + std * noise[..., :continuous]
        entropy = squashed_entropy(before, std)
        logs = [jax.nn.log_softmax(outputs[..., group]) for group in self.controls.groups]
        entropy -= sum(jnp.sum(jnp.exp(each) * each, axis=-1) for each in logs)
        return within_reach(self.controls, jnp.concatenate([jnp.tanh(before), *map(jnp.exp, logs)], -1), last), entropy

    def values(self, critics: Critics, inputs: Inputs, actions: Actions) -> Float[Array, "critics *batch"]:
        continuous, shares = jnp.split(actions, [self.controls.continuous], axis=-1)
        read = jnp.concatenate([inputs[..., -self.critic_inputs :], continuous], axis=-1)
        outputs = jnp.stack([critic(read) for critic in critics])
        return _VALUE_UNIT * (outputs[..., 0] + jnp.sum(outputs[..., 1:] * shares, axis=-1))

    def loss(
        self, targets: Critics, transitions: Transitions, noise: Float[Array, "2 rows action"], discount: float
    ) -> tuple[Float[Array, ""], Metrics]:
        """Of the critics, the actor and the temperature. No part's gradient reaches another."""
        frozen = jax.lax.stop_gradient(self)
        price = (1 - discount) * frozen.temperature
        action, entropy = frozen.tried(
            transitions.next_features, transitions.next_last_action, transitions.next_legal, noise[0]
        )
        # Less what the entropy should be, so that values do not drift with the temperature.
        bonus = price * (entropy - self.wanted_entropy(transitions.next_legal))
        later = frozen.values(targets, transitions.next_features, action).min(axis=0) + bonus
        errors = self.values(self.critics, transitions.features, transitions.action)
        error = jnp.mean(((errors - transitions.reward - transitions.discount * later) / _VALUE_UNIT) ** 2)

        action, entropy = self.tried(transitions.features, transitions.last_action, transitions.legal, noise[1])
        value, entropy = frozen.values(frozen.critics, transitions.features, action).mean(), entropy.mean()
        tuning = self.log_temperature * jax.lax.stop_gradient(
            entropy - jnp.mean(self.wanted_entropy(transitions.legal))
        )
        metrics = {"loss/value": error, "behaviour/value": value, "behaviour/entropy": entropy}
        total = error - (value + price * entropy) / _VALUE_UNIT + tuning / self.controls.size
        return total, metrics | {"behaviour/temperature": frozen.temperature}

    def _distribution(self, inputs: Inputs, legal: Legal) -> tuple[Actions, Float[Array, "*batch continuous"]]:
        outputs, raw = jnp.split(self.actor(inputs[..., : self.actor_inputs]), [self.controls.size], axis=-1)
        std = _LEAST_STD * (_MOST_STD / _LEAST_STD) ** jax.nn.sigmoid(raw + 1.5)
        return only_legal(self.controls, outputs, legal), std


class SoftState(NamedTuple):
    actor_critic: SoftActorCritic
    targets: Critics
    moments: OptimiserState


def update_soft(
    soft: SoftState, optimiser: Optimiser, buffer: LatentBuffer, key: PRNGKeyArray, settings: Settings, is_due: Array
) -> tuple[SoftState, Metrics]:
    """Several gradient steps. When none is due, the loss is only measured."""
    steps, size = settings.actor_critic.lessons, settings.actor_critic.lesson_size
    row_key, noise_key = jax.random.split(key)
    rows = buffer.drawn(row_key, (steps, size))
    noise = jax.random.normal(noise_key, (steps, 2, size, soft.actor_critic.controls.size))

    def loss(actor_critic: SoftActorCritic, targets: Critics, rows: Array, noise: Array) -> tuple[Array, Metrics]:
        transitions = jax.tree.map(lambda each: each[rows], buffer.transitions)
        return actor_critic.loss(targets, transitions, noise, settings.actor_critic.discount)

    def learn(soft: SoftState, drawn: tuple[Array, Array]) -> tuple[SoftState, Metrics]:
        gradients, metrics = jax.grad(loss, has_aux=True)(soft.actor_critic, soft.targets, *drawn)
        actor_critic, moments, _ = optimiser.step(soft.actor_critic, gradients, soft.moments)
        targets = optax.incremental_update(actor_critic.critics, soft.targets, settings.trial.target_rate)
        return SoftState(actor_critic, targets, moments), metrics

    def learn_all() -> tuple[SoftState, Metrics]:
        learned, metrics = jax.lax.scan(learn, soft, (rows, noise))
        return learned, jax.tree.map(jnp.mean, metrics)

    return jax.lax.cond(is_due, learn_all, lambda: (soft, loss(*soft[:2], rows[0], noise[0])[1]))
