"""A2C and PPO: every environment unrolls, and one update learns from those steps alone."""

import math
from dataclasses import replace
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.policy_gradient import ActorCritic, Decisions, Rollout, ValueScale
from reverie.agents.base import Actions, Metrics, ModelFreeAgent
from reverie.core import Batch, DataNeeds, Position, Step
from reverie.nn.layers import filled
from reverie.nn.naming import stored, stored_names
from reverie.nn.normaliser import Normaliser
from reverie.ops.controls import last_action, within_reach
from reverie.ops.returns import generalised_advantages
from reverie.ops.transforms import masked_mean
from reverie.optim.optimiser import OptimiserState

Memory = Float[Array, "envs memory"]

_ROWS_PER_LOG, _ROWS_IN_SCALE = 4096, 20_000
# Returns are smaller than this until some reward has come.
_TINY = 1e-10
_ROWS_TO_HALVE_PEAK, _LEAST_SHARE = 100_000, 0.1


class State(eqx.Module):
    networks: ActorCritic = stored("behaviour/weights")
    normaliser: Normaliser = stored("behaviour/statistics")
    scale: ValueScale = stored("behaviour/statistics/critic")
    peak_error: Float[Array, ""] = stored("behaviour/statistics/critic/peak_error")
    """A slowly decaying maximum of the advantages' standard deviation."""
    optimiser: OptimiserState = stored("behaviour_optimiser")


@final
class OnPolicyAgent(ModelFreeAgent):
    """An update recomputes likelihoods and values with the weights that collected the unroll, so acting stores none.

    Consecutive unrolls share one row. The carry between updates is the recurrent memory from before that row.
    """

    @property
    def needs(self) -> DataNeeds:
        ours, envs = self.settings.on_policy, self.settings.env.envs * self.settings.mesh.processes
        return DataNeeds(
            batch_size=envs,
            window=ours.unroll + (2 if ours.final_step == "skip" else 1),
            unroll=ours.unroll,
            updates_per_log=math.ceil(_ROWS_PER_LOG / (ours.unroll * envs)),
            learns=ours.epochs > 0,
            quick_episodes=True,
            calibration=False,
        )

    def init(self, rng: np.random.Generator) -> State:
        normaliser = Normaliser.empty(self.spec, self.settings.model)
        networks = ActorCritic(rng, normaliser.size, self.spec, self.settings)
        scale = ValueScale(filled(()), filled(()))
        return State(networks, normaliser, scale, peak_error=filled(()), optimiser=self.first_optimiser(networks))

    def first_update_carry(self, state: State) -> Memory:
        return filled((self.needs.batch_size, state.networks.memory_size))

    def initial(self, state: State, envs: int) -> Memory:
        return jnp.zeros((envs, state.networks.memory_size))

    def act(
        self, state: State, carry: Memory, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Memory, Actions]:
        networks, observation = state.networks, state.networks.readers(state.normaliser(step.observation))
        last = last_action(self.spec.controls, step.action, step.is_first)
        memory = networks.remembered(carry, observation, last, step.is_first)
        noise = None if explore is None else explore * jax.random.normal(key, last.shape)
        wanted = networks.action(networks.features(observation, memory, last), step.legal_moves, noise)
        return memory, within_reach(self.spec.controls, wanted, last)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: Memory, position: Position
    ) -> tuple[State, Metrics, Memory]:
        steps, mask = self.layout.split(jax.tree.map(jnp.asarray, batch), "batch", 1)
        rollout, carry = self.estimate_advantages(state, steps, mask, carry)
        counts, is_fresh = rollout.counts, state.scale.variance < _TINY**2
        rate = jnp.where(is_fresh, 1.0, jnp.minimum(counts.sum() / _ROWS_IN_SCALE, 1))
        scale = state.scale.updated(rollout.value, counts, rate)
        normaliser = state.normaliser.updated(steps.observation, mask)
        centred = rollout.advantage - masked_mean(rollout.advantage, counts)
        error = jnp.sqrt(masked_mean(centred**2, counts))
        rollout = rollout._replace(
            decisions=rollout.decisions._replace(observations=normaliser(steps.observation)[:-1]),
            advantage=centred / (error + 1e-4 * scale.unit + _TINY),
            value=(rollout.value - scale.mean) / scale.unit,
        )
        networks = scale.converted(state.networks, state.scale)
        peak = jnp.maximum(error, state.peak_error * 0.5 ** (counts.sum() / _ROWS_TO_HALVE_PEAK))
        # Once a task is solved, the advantages are noise. With no clip, full steps along it would undo the policy.
        share = 1.0 if self.settings.on_policy.clip_ratio else jnp.clip(2 * error / (peak + _TINY), _LEAST_SHARE, 1)
        # Where environments have gone idle, the few rows left should not move the weights as far as a full batch.
        share = share * jnp.minimum(2 * counts.mean(), 1)
        networks, optimiser, metrics = self._optimise(networks, state.optimiser, rollout, key, position, share)
        return State(networks, normaliser, scale, peak, optimiser), metrics | {"value/mean": scale.mean}, carry

    def estimate_advantages(self, state: State, steps: Step, mask: Array, memory: Memory) -> tuple[Rollout, Memory]:
        """Every row but the last, with advantages and returns in the reward's units; and the next unroll's memory."""
        actor_critic, last = self.settings.actor_critic, last_action(self.spec.controls, steps.action, steps.is_first)
        observations = state.networks.readers(state.normaliser(steps.observation))
        decisions = Decisions(observations, last, steps.is_first, steps.legal_moves, jnp.roll(steps.action, -1, 0))
        memories = state.networks.memories(memory, decisions)
        likelihood, _, values = state.networks.evaluate(memories, decisions)
        values, lengths = values * state.scale.unit + state.scale.mean, mask.sum(axis=0)
        counts = mask[1:] & ~steps.is_first[1:]
        if self.settings.on_policy.final_step == "skip":
            counts &= jnp.arange(len(counts))[:, None] < lengths - 2
        discounts = actor_critic.discount * ~steps.is_terminal[1:]
        advantages = generalised_advantages(steps.reward[1:], discounts, values, counts, actor_critic.return_lambda)
        before = jnp.concatenate([memory[None], memories[:-1]])
        decisions = jax.tree.map(lambda each: each[:-1], decisions)
        rollout = Rollout(decisions, before[:-1], likelihood[:-1], advantages, advantages + values[:-1], counts)
        return rollout, before[jnp.maximum(lengths - 1, 0), jnp.arange(len(lengths))]

    def _optimise(
        self,
        networks: ActorCritic,
        moments: OptimiserState,
        rollout: Rollout,
        key: PRNGKeyArray,
        position: Position,
        share: Float[Array, ""],
    ) -> tuple[ActorCritic, OptimiserState, Metrics]:
        """Several epochs of minibatch steps, at `share` of the learning rate."""
        ours, counts = self.settings.on_policy, rollout.counts
        length = min(self.settings.learning.window, len(counts)) if ours.recurrent else 1
        sequences = _cut_into_sequences(rollout, length)
        sequences, total = self.layout.whole(sequences), len(sequences.counts)
        parts = min(ours.minibatches, total)

        def learn(carry: tuple[Any, ...], chosen: Array) -> tuple[tuple[Any, ...], Metrics]:
            networks, moments, _ = carry
            minibatch = self.layout.split(jax.tree.map(lambda each: each[chosen].swapaxes(0, 1), sequences), "batch", 1)
            gradients, metrics = jax.grad(ActorCritic.loss, has_aux=True)(networks, minibatch, self.settings)
            optimiser = self.optimiser(moments.count, position)
            networks, moments, norm = replace(optimiser, rate=share * optimiser.rate).step(networks, gradients, moments)
            return (networks, moments, gradients), metrics | {"policy/gradient_norm": norm}

        orders = jnp.tile(jnp.arange(total), (ours.epochs, 1))
        if parts > 1:
            orders = jax.random.permutation(key, orders, axis=1, independent=True)
        minibatches = orders[:, : total - total % parts].reshape(ours.epochs * parts, -1)
        (networks, moments, gradients), metrics = jax.lax.scan(learn, (networks, moments, networks), minibatches)
        names = jax.tree.leaves(stored_names(networks))
        histograms = {
            f"{kind}/{name}": values
            for kind, tree in {"weights": networks, "gradients": gradients}.items()
            for name, values in zip(names, jax.tree.leaves(tree), strict=True)
        }
        return networks, moments, jax.tree.map(jnp.mean, metrics) | histograms


def _cut_into_sequences(rollout: Rollout, length: int) -> Rollout:
    """The leading axes become [sequence, time]. The last sequences are padded with rows that do not count."""

    def cut(column: Array) -> Array:
        (time, batch, *rest), pieces = column.shape, math.ceil(len(column) / length)
        column = jnp.pad(column, [(0, pieces * length - time), *[(0, 0)] * (column.ndim - 1)])
        return column.reshape(pieces, length, batch, *rest).swapaxes(1, 2).reshape(pieces * batch, length, *rest)

    return Rollout(*jax.tree.map(cut, rollout))
