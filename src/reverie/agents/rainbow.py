"""Rainbow as Bard et al. (2020) had it for Hanabi: C51, n-step returns, prioritised replay and legal moves."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.actor_critic.distributional import Critic, ReturnDistribution, Span, project_onto_atoms
from reverie.agents.base import Actions, Metrics, ModelFreeAgent
from reverie.core import PRIORITIES, Batch, DataNeeds, Position, Step
from reverie.nn.naming import stored
from reverie.nn.normaliser import Normaliser
from reverie.ops.controls import best_legal
from reverie.ops.returns import reach_weights
from reverie.optim.optimiser import OptimiserState

# About half of the random decisions repeat a held action. Mazes need the other half to be single ones.
_LONGEST_HOLD, _HOLD_CHANCE = 100, 0.25
_MEAN_HOLD = 1 + sum(_HOLD_CHANCE / length for length in range(2, _LONGEST_HOLD + 1))


class State(eqx.Module):
    critic: Critic = stored("behaviour/weights")
    normaliser: Normaliser = stored("behaviour/statistics")
    support: Span = stored("behaviour/statistics/critic/support")
    rewards: Span = stored("behaviour/statistics/critic/rewards")
    """The range of the n-step rewards seen so far."""
    used: Span = stored("behaviour/statistics/critic/used")
    """That range, widened by the target values since the last copy to the target network."""
    target: Critic = stored("targets/weights")
    target_support: Span = stored("targets/statistics/critic/support")
    optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    scores: Float[Array, "envs action"]
    """Random scores. The legal option with the highest is the random action."""
    left: Int[Array, " envs"]
    """The decisions for which the scores are still held."""


@final
class RainbowAgent(ModelFreeAgent):
    @property
    def needs(self) -> DataNeeds:
        learning, ours = self.settings.learning, self.settings.rainbow
        return DataNeeds(
            learning.batch_size,
            window=self.settings.actor_critic.return_steps + 1,
            updates_per_decision=learning.updates_per_decision,
            ring_rows=ours.replay_rows,
            warmup_rows=ours.warmup_rows,
            quick_episodes=True,
            calibration=False,
        )

    def init(self, rng: np.random.Generator) -> State:
        normaliser = Normaliser.empty(self.spec, self.settings.model, self.settings.rainbow.standardise)
        critic = Critic(rng, normaliser.size, self.spec, self.settings)
        support = Span.around_zero(self.settings.rainbow.largest_value)
        target, target_support = jax.device_put((critic, support), may_alias=False)
        rewards, used = Span.around_zero(), Span.around_zero()
        return State(critic, normaliser, support, rewards, used, target, target_support, self.first_optimiser(critic))

    def first_update_carry(self, state: State) -> None:
        return None

    def initial(self, state: State, envs: int) -> Carry:
        return Carry(jnp.zeros((envs, self.spec.action_size)), jnp.zeros(envs, jnp.int32))

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        """Epsilon-greedy, with random actions held as in Dabney et al. (2021). Epsilon is their share of decisions."""
        best, _ = state.critic.best(state.normaliser(step.observation), step.legal_moves)
        if explore is None:
            return carry, best
        draws = jax.random.uniform(key, (len(best), self.spec.action_size + 2))
        holds = self.settings.rainbow.hold_random
        share, left = explore * self._epsilon(state), jnp.where(step.is_first, 0, carry.left)
        begins = (left == 0) & (draws[:, 0] * (share + (1 - share) * (_MEAN_HOLD if holds else 1)) < share)
        length = jnp.clip(_HOLD_CHANCE / draws[:, 1], 1, _LONGEST_HOLD).astype(jnp.int32) if holds else 1
        scores, left = jnp.where(begins[:, None], draws[:, 2:], carry.scores), jnp.where(begins, length, left)
        actions = jnp.where(left[:, None] > 0, best_legal(self.spec.controls, scores, step.legal_moves), best)
        return Carry(scores, jnp.maximum(left - 1, 0)), actions

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: None, position: Position
    ) -> tuple[State, Metrics, None]:
        ours, (steps, mask) = self.settings.rainbow, self.layout.split(jax.tree.map(jnp.asarray, batch), "batch", 1)
        first = jax.tree.map(lambda each: each[0], steps)
        normaliser = state.normaliser.updated(first.observation, mask[0])
        returns, targets = self.n_step_targets(state, normaliser, steps, mask)
        rewards, used = state.rewards.including(returns), state.used.including(returns).including(targets.means)
        copies = (state.optimiser.count + 1) % ours.target_period == 0
        may_shrink = state.optimiser.count % ours.target_period == 0
        support = state.support if ours.largest_value else state.support.fitted_to(used, may_shrink)
        wanted = project_onto_atoms(*targets, jnp.linspace(support.low, support.high, ours.atoms))
        weights = (first.priority.min() / first.priority) ** ours.importance_power

        def loss(critic: Critic) -> tuple[Array, Array]:
            losses = critic.losses(normaliser(first.observation), steps.action[1], wanted)
            return jnp.mean(weights * losses), losses

        gradients, losses = jax.grad(loss, has_aux=True)(state.critic)
        optimiser = self.optimiser(state.optimiser.count, position)
        critic, moments, norm = optimiser.step(state.critic, gradients, state.optimiser)
        old_target = state.target, state.target_support
        target, target_support = jax.lax.cond(copies, lambda: (critic, support), lambda: old_target)
        used = jax.tree.map(lambda fresh, kept: jnp.where(may_shrink, fresh, kept), rewards, used)
        metrics = {"loss/value": losses.mean(), "value/mean": targets.means.mean(), "value/gradient_norm": norm}
        metrics |= {"value/lowest_atom": support.low, "value/highest_atom": support.high}
        metrics |= {"policy/epsilon": self._epsilon(state), PRIORITIES: jnp.sqrt(jnp.maximum(losses, 0))}
        return State(critic, normaliser, support, rewards, used, target, target_support, moments), metrics, None

    def n_step_targets(
        self, state: State, normaliser: Normaliser, steps: Step, mask: Array
    ) -> tuple[Float[Array, " rows"], ReturnDistribution]:
        """Each window's discounted rewards, and their distribution once the target network's best value is added."""
        discounts = jnp.where(mask[1:], self.settings.actor_critic.discount * ~steps.is_terminal[1:], 1)
        returns = jnp.sum(reach_weights(discounts) * steps.reward[1:] * mask[1:], axis=0)
        # Padding repeats a window's last row, so that is always where the transition arrives.
        last = jax.tree.map(lambda each: each[-1], steps)
        _, masses = state.target.best(normaliser(last.observation), last.legal_moves)
        atoms = jnp.linspace(state.target_support.low, state.target_support.high, state.target.atoms)
        return returns, ReturnDistribution(returns[:, None] + discounts.prod(axis=0)[:, None] * atoms, masses)

    def _epsilon(self, state: State) -> Float[Array, ""]:
        ours = self.settings.rainbow
        return ours.epsilon + (1 - ours.epsilon) * jnp.maximum(1 - state.optimiser.count / ours.epsilon_updates, 0)
