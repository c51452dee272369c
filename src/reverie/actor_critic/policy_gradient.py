"""An actor and a critic for their own latest steps: A2C (Mnih et al., 2016) and PPO (Schulman et al., 2017)."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.core import Controls, Spec
from reverie.nn.heads import Numbers
from reverie.nn.layers import GRU, MLP, filled, perceptron
from reverie.nn.naming import static, stored
from reverie.nn.text import Readers
from reverie.ops.controls import Actions, Legal, by_kind, only_legal, sample_one_hot
from reverie.ops.gaussian import clipped_log_likelihood
from reverie.ops.transforms import masked_mean, select_rows
from reverie.settings import Settings

Features = Float[Array, "*batch features"]

_FIRST_STD, _LEAST_STD = 0.6, 0.01
_VALUE_WEIGHT = 0.5
_BARRIER_SHARE = 0.3
_LARGEST_LOG_RATIO = 10.0


def _barrier(mean_log: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Adds only a gradient. The entropy's own vanishes as an option dies out, so that none would come back."""
    return _BARRIER_SHARE * (mean_log - jax.lax.stop_gradient(mean_log))


class Decisions(NamedTuple):
    """Runs of consecutive decisions, each with what it was made from."""

    observations: Float[Array, "time batch observations"]
    last_action: Float[Array, "time batch action"]
    is_first: Bool[Array, "time batch"]
    legal: Bool[Array, "time batch options"] | None
    action: Float[Array, "time batch action"]


class Rollout(NamedTuple):
    decisions: Decisions
    memory: Float[Array, "time batch memory"]
    """As the acting policy had it before each decision."""
    log_likelihood: Float[Array, "time batch"]
    advantage: Float[Array, "time batch"]
    value: Float[Array, "time batch"]
    """The critic's target, in its own units."""
    counts: Bool[Array, "time batch"]


class ActorCritic(eqx.Module):
    """Both read the observations, and the memory that they share if there is one."""

    readers: Readers = stored("texts")
    memory: GRU | None = stored("memory")
    actor: MLP = stored("actor")
    log_std: Float[Array, " continuous"] | None = stored("log_std")
    critic: MLP = stored("critic")
    controls: Controls = static()
    memory_size: int = static()

    def __init__(self, rng: np.random.Generator, observations: int, spec: Spec, settings: Settings) -> None:
        self.readers = Readers(rng, spec.texts, settings.text)
        observations, controls = self.readers.size_after(observations), spec.controls
        self.controls, self.memory_size = controls, settings.model.memory_size * settings.on_policy.recurrent
        self.memory = GRU(rng, observations + controls.size, self.memory_size) if self.memory_size else None
        inputs = observations + self.memory_size + (controls.size if controls.max_change else 0)
        sizes = [inputs, settings.model.hidden_size, settings.model.hidden_size]
        self.actor, self.critic = perceptron(rng, [*sizes, controls.size], 0.01), perceptron(rng, [*sizes, 1], 0.01)
        self.log_std = filled((controls.continuous,), math.log(_FIRST_STD)) if controls.continuous else None

    def remembered(
        self, memory: Float[Array, "batch memory"], observations: Array, last: Actions, is_first: Bool[Array, " batch"]
    ) -> Float[Array, "batch memory"]:
        if self.memory is None:
            return memory
        memory = select_rows(is_first, jnp.zeros_like(memory), memory)
        return self.memory(memory, jnp.concatenate([observations, last], -1))

    def memories(self, start: Float[Array, "batch memory"], decisions: Decisions) -> Float[Array, "time batch memory"]:
        """After each row."""
        if self.memory is None:
            return jnp.zeros((*decisions.is_first.shape, 0))
        return jax.lax.scan(lambda memory, row: (self.remembered(memory, *row),) * 2, start, decisions[:3])[1]

    def features(self, observations: Array, memory: Array, last: Actions) -> Features:
        """Where an actuator's rate is limited, its position is part of the state."""
        position = [last] if self.controls.max_change else []
        return jnp.concatenate([observations, memory, *position] if self.memory else [observations, *position], -1)

    def action(self, features: Features, legal: Legal, noise: Actions | None) -> Actions:
        """A sample. With no noise, it is the likeliest."""
        outputs = only_legal(self.controls, self.actor(features), legal)
        noise = jnp.zeros_like(outputs) if noise is None else noise

        def continuous(mean: Array, noise: Array) -> Array:
            return jnp.clip(mean + jnp.exp(self._log_std) * noise, -1, 1)

        return by_kind(self.controls, continuous, sample_one_hot, outputs, noise)

    def evaluate(self, memories: Array, decisions: Decisions) -> tuple[Numbers, Numbers, Numbers]:
        """Each action's log-likelihood, the entropy of the choices, and the value in the critic's units."""
        controls, features = self.controls, self.features(decisions.observations, memories, decisions.last_action)
        outputs = only_legal(controls, self.actor(features), decisions.legal)
        entropy = likelihood = jnp.zeros(decisions.is_first.shape)
        for group in controls.groups:
            logs = jax.nn.log_softmax(outputs[..., group])
            likelihood += jnp.sum(logs * decisions.action[..., group], axis=-1)
            entropy -= jnp.sum(jnp.exp(logs) * logs, axis=-1)
            is_legal = jnp.ones_like(logs, bool) if decisions.legal is None else decisions.legal[..., group]
            entropy += _barrier(jnp.sum(logs * is_legal, axis=-1) / jnp.maximum(is_legal.sum(axis=-1), 1))
        if count := controls.continuous:
            last, reach = decisions.last_action[..., :count], jnp.array(controls.max_change or 2.0)
            bounds = jnp.maximum(last - reach, -1), jnp.minimum(last + reach, 1)
            logs = clipped_log_likelihood(decisions.action[..., :count], outputs[..., :count], self._log_std, *bounds)
            likelihood += logs.sum(axis=-1)
        return likelihood, entropy, self.critic(features)[..., 0]

    def loss(self, rollout: Rollout, settings: Settings) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
        decisions = rollout.decisions._replace(observations=self.readers(rollout.decisions.observations))
        likelihood, entropy, value = self.evaluate(self.memories(rollout.memory[0], decisions), decisions)
        # Rows that do not count may hold any action, an illegal one too.
        change = jnp.where(rollout.counts, likelihood - rollout.log_likelihood, 0)
        ratio, bound = jnp.exp(jnp.minimum(change, _LARGEST_LOG_RATIO)), settings.on_policy.clip_ratio
        gain = ratio * rollout.advantage
        if bound:
            gain = jnp.minimum(gain, jnp.clip(ratio, 1 - bound, 1 + bound) * rollout.advantage)
        terms = {
            "loss/policy": -gain,
            "loss/value": (value - rollout.value) ** 2,
            "policy/divergence": ratio - 1 - change,
        }
        terms |= {"policy/entropy": entropy} if self.controls.choices else {}
        metrics = {name: masked_mean(each, rollout.counts) for name, each in terms.items()}
        total = metrics["loss/policy"] + _VALUE_WEIGHT * metrics["loss/value"]
        total -= settings.on_policy.entropy_weight * metrics.get("policy/entropy", 0)
        return total, metrics | ({"policy/std": jnp.exp(self._log_std).mean()} if self.controls.continuous else {})

    @property
    def _log_std(self) -> Float[Array, " continuous"]:
        assert self.log_std is not None
        return jnp.logaddexp(self.log_std, math.log(_LEAST_STD))


class ValueScale(eqx.Module):
    """The critic's units. As they move, its last layer makes up for it (PopArt; van Hasselt et al., 2016)."""

    mean: Float[Array, ""] = stored("mean")
    variance: Float[Array, ""] = stored("variance")

    @property
    def unit(self) -> Float[Array, ""]:
        return jnp.sqrt(self.variance + (1e-3 * self.mean) ** 2 + 1e-24)

    def updated(self, returns: Numbers, counts: Bool[Array, "*batch"], rate: Float[Array, ""]) -> "ValueScale":
        shift = masked_mean(returns, counts) - self.mean
        std = masked_mean((returns - self.mean - shift) ** 2, counts)
        return ValueScale(self.mean + rate * shift, (1 - rate) * (self.variance + rate * shift**2) + rate * std)

    def converted(self, networks: ActorCritic, before: "ValueScale") -> ActorCritic:
        """The networks whose values are in these units what they were in those."""
        layer, ratio = networks.critic.output, before.unit / self.unit
        moved = layer.weight * ratio, layer.bias * ratio + (before.mean - self.mean) / self.unit
        return eqx.tree_at(lambda each: (each.critic.output.weight, each.critic.output.bias), networks, moved)
