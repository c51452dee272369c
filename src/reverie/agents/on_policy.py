"""A2C and PPO: every environment unrolls, and one update learns from those steps alone."""

from dataclasses import replace
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.policy_gradient import ActorCritic, Judged, Moves, ValueScale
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
_NOTHING = 1e-10
_ROWS_TO_HALVE_PEAK, _CALMEST = 100_000, 0.1


class State(eqx.Module):
    networks: ActorCritic = stored("behaviour/weights")
    normaliser: Normaliser = stored("behaviour/statistics")
    scale: ValueScale = stored("behaviour/statistics/critic")
    peak_error: Float[Array, ""] = stored("behaviour/statistics/critic/peak_error")
    """The size of the advantages at their largest lately."""
    optimiser: OptimiserState = stored("behaviour_optimiser")


@final
class OnPolicyAgent(ModelFreeAgent):
    """An update judges its unroll with the weights that made it, so acting has nothing to store but its memory.

    Updates hand each other the same memory: that from before the row which two unrolls share.
    """

    @property
    def needs(self) -> DataNeeds:
        ours, envs = self.settings.on_policy, self.settings.env.envs * self.settings.mesh.processes
        window = ours.unroll + 1 + (ours.final_step == "skip")
        needs = DataNeeds(envs, window, 0, 1.0, 0, 0.0, unroll=ours.unroll)
        return replace(needs, updates_per_log=-(-_ROWS_PER_LOG // (ours.unroll * envs)), learns=ours.epochs > 0)

    def init(self, rng: np.random.Generator) -> State:
        normaliser = Normaliser.empty(self.spec, self.settings.model)
        networks = ActorCritic(rng, normaliser.size, self.spec.controls, self.settings)
        return State(
            networks, normaliser, ValueScale(filled(()), filled(())), filled(()), self.first_optimiser(networks)
        )

    def first_update_carry(self, state: State) -> Memory:
        return filled((self.needs.batch_size, state.networks.memory_size))

    def initial(self, state: State, envs: int) -> Memory:
        return jnp.zeros((envs, state.networks.memory_size))

    def act(
        self, state: State, carry: Memory, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Memory, Actions]:
        networks, readings = state.networks, state.normaliser(step.observation)
        last = last_action(self.spec.controls, step.action, step.is_first)
        memory = networks.remembered(carry, readings, last, step.is_first)
        noise = None if explore is None else explore * jax.random.normal(key, last.shape)
        wanted = networks.action(networks.features(readings, memory, last), step.legal_moves, noise)
        return memory, within_reach(self.spec.controls, wanted, last)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: Memory, position: Position
    ) -> tuple[State, Metrics, Memory]:
        steps, mask = self.layout.split(jax.tree.map(jnp.asarray, batch), "batch", 1)
        judged, carry = self.judged(state, steps, mask, carry)
        counts, is_fresh = judged.counts, state.scale.variance < _NOTHING**2
        rate = jnp.where(is_fresh, 1.0, jnp.minimum(counts.sum() / _ROWS_IN_SCALE, 1))
        scale, normaliser = (
            state.scale.update_preconditioners(judged.value, counts, rate),
            state.normaliser.updated(steps.observation, mask),
        )
        centred = judged.advantage - masked_mean(judged.advantage, counts)
        error = jnp.sqrt(masked_mean(centred**2, counts))
        judged = judged._replace(
            moves=judged.moves._replace(readings=normaliser(steps.observation)[:-1]),
            advantage=centred / (error + 1e-4 * scale.unit + _NOTHING),
            value=(judged.value - scale.mean) / scale.unit,
        )
        networks = scale.converted(state.networks, state.scale)
        peak = jnp.maximum(error, state.peak_error * 0.5 ** (counts.sum() / _ROWS_TO_HALVE_PEAK))
        # Once a task is solved, the advantages are noise. With no clip, full steps along it would undo the policy.
        calm = 1.0 if self.settings.on_policy.clip_ratio else jnp.clip(2 * error / (peak + _NOTHING), _CALMEST, 1)
        # Where environments have gone idle, the few rows left should not move the weights as far as a full batch.
        share = calm * jnp.minimum(2 * counts.mean(), 1)
        networks, optimiser, metrics = self._studied(networks, state.optimiser, judged, key, position, share)
        return State(networks, normaliser, scale, peak, optimiser), metrics | {"value/mean": scale.mean}, carry

    def judged(self, state: State, steps: Step, mask: Array, memory: Memory) -> tuple[Judged, Memory]:
        """Every row but the last, with advantages and returns in the reward's units; and the next unroll's memory."""
        behaviour, last = self.settings.behaviour, last_action(self.spec.controls, steps.action, steps.is_first)
        moves = Moves(
            state.normaliser(steps.observation), last, steps.is_first, steps.legal_moves, jnp.roll(steps.action, -1, 0)
        )
        memories = state.networks.memories(memory, moves)
        likelihood, _, values = state.networks.judge(memories, moves)
        values, lengths = values * state.scale.unit + state.scale.mean, mask.sum(axis=0)
        counts = mask[1:] & ~steps.is_first[1:]
        if self.settings.on_policy.final_step == "skip":
            counts &= jnp.arange(len(counts))[:, None] < lengths - 2
        discounts = behaviour.discount * ~steps.is_terminal[1:]
        advantages = generalised_advantages(steps.reward[1:], discounts, values, counts, behaviour.return_lambda)
        before = jnp.concatenate([memory[None], memories[:-1]])
        moves = jax.tree.map(lambda each: each[:-1], moves)
        judged = Judged(moves, before[:-1], likelihood[:-1], advantages, advantages + values[:-1], counts)
        return judged, before[jnp.maximum(lengths - 1, 0), jnp.arange(len(lengths))]

    def _studied(
        self,
        networks: ActorCritic,
        moments: OptimiserState,
        judged: Judged,
        key: PRNGKeyArray,
        position: Position,
        share: Float[Array, ""],
    ) -> tuple[ActorCritic, OptimiserState, Metrics]:
        ours, counts = self.settings.on_policy, judged.counts
        runs = _in_runs(judged, min(self.settings.learning.window, len(counts)) if ours.recurrent else 1)
        runs, total = self.layout.whole(runs), len(runs.counts)
        parts = min(ours.minibatches, total)

        def learn(learned: tuple[Any, ...], chosen: Array) -> tuple[tuple[Any, ...], Metrics]:
            networks, moments, _ = learned
            posterior_batch = self.layout.split(
                jax.tree.map(lambda each: jnp.swapaxes(each[chosen], 0, 1), runs), "batch", 1
            )
            gradients, metrics = jax.grad(ActorCritic.loss, has_aux=True)(networks, posterior_batch, self.settings)
            optimiser = self.optimiser(moments.count, position)
            networks, moments, norm = replace(optimiser, rate=share * optimiser.rate).step(networks, gradients, moments)
            return (networks, moments, gradients), metrics | {"policy/gradient_norm": norm}

        orders = jnp.tile(jnp.arange(total), (ours.epochs, 1))
        if parts > 1:
            orders = jax.random.permutation(key, orders, axis=1, independent=True)
        lessons = orders[:, : total - total % parts].reshape(ours.epochs * parts, -1)
        (networks, moments, gradients), metrics = jax.lax.scan(learn, (networks, moments, networks), lessons)
        names = jax.tree.leaves(stored_names(networks))
        histograms = {
            f"{kind}/{name}": values
            for kind, tree in {"weights": networks, "gradients": gradients}.items()
            for name, values in zip(names, jax.tree.leaves(tree), strict=True)
        }
        return networks, moments, jax.tree.map(jnp.mean, metrics) | histograms


def _in_runs(judged: Judged, length: int) -> Judged:
    """Cut along time, with the leading axes [run, time]. The last runs are padded with rows that do not count."""

    def cut(column: Array) -> Array:
        (time, batch, *rest), pieces = column.shape, -(-len(column) // length)
        column = jnp.pad(column, [(0, pieces * length - time), *[(0, 0)] * (column.ndim - 1)])
        return column.reshape(pieces, length, batch, *rest).swapaxes(1, 2).reshape(pieces * batch, length, *rest)

    runs: Judged = jax.tree.map(cut, judged)
    return runs
