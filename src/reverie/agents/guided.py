"""The default agent: a planner guided by a policy and a value that are learned in imagination."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.base import Actions, Agent, Metrics, final_row, repeated
from reverie.behaviours.imagination import ActorCritic, Rollout, learn_behaviour, outcomes, roll_out
from reverie.core import Batch, Controls, Step
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Belief
from reverie.models.objective import learn_model
from reverie.models.world_model import WorldModel, merge_time
from reverie.nn.naming import stored
from reverie.nn.optimiser import OptimiserState
from reverie.ops.controls import last_action
from reverie.ops.returns import discounted_return
from reverie.ops.transforms import select_rows
from reverie.settings.options import with_values

# In standard deviations of the policy's noise.
_NOISE_REACH = 2.0
_ROWS_TO_SETTLE = 2


class State(eqx.Module):
    model: WorldModel = stored("model")
    model_optimiser: OptimiserState = stored("model_optimiser")
    behaviour: ActorCritic = stored("behaviour/weights")
    behaviour_optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]
    boldness: Float[Array, " envs"]
    """This episode's share of the exploration noise. Calm episodes reach states that noisy ones never would."""


def _settledness(batch: Batch) -> Float[Array, "time batch"]:
    """A window's first beliefs have not seen how things move, as in play only an episode's first do."""
    is_settled = (jnp.arange(len(batch.mask)) >= _ROWS_TO_SETTLE)[:, None] | batch.steps.is_first[0]
    return jnp.where(is_settled, 1, 0.01)


@final
class GuidedAgent(Agent):
    @property
    def collecting(self) -> Agent:
        if self.settings.behaviour.collect_with_planner:
            return self
        return replace(self, settings=with_values(self.settings, {"planner": "policy"}))

    def init(self, rng: np.random.Generator) -> State:
        model = build_world_model(rng, self.spec, self.settings.model, self.settings.env.blur)
        width = self.settings.model.hidden_size
        behaviour = ActorCritic(rng, model.dynamics.feature_size, width, self.spec.controls)
        fresh = partial(OptimiserState.for_weights, whiten=self.settings.learning.optimiser == "shampoo")
        return State(model, fresh(model.networks), behaviour, fresh(behaviour))

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: Belief | None = None
    ) -> tuple[State, Metrics, Belief]:
        settings = self.settings
        model_key, start_key, behaviour_key = jax.random.split(key, 3)
        model, model_optimiser, posteriors, metrics = learn_model(
            state.model, state.model_optimiser, batch, model_key, settings.loss, settings.learning, carry
        )
        if not self.spec.has_rewards:
            return (
                State(model, model_optimiser, state.behaviour, state.behaviour_optimiser),
                metrics,
                final_row(posteriors),
            )
        alive = merge_time(batch.mask & ~batch.steps.is_terminal) * merge_time(_settledness(batch))
        rows = jax.random.choice(start_key, len(alive), (settings.behaviour.imagined_rollouts,), p=alive / alive.sum())
        last = last_action(self.spec.controls, jnp.asarray(batch.steps.action), jnp.asarray(batch.steps.is_first))
        starts, last = jax.tree.map(lambda each: each[rows], merge_time((posteriors, last)))
        behaviour, behaviour_optimiser, behaviour_metrics = learn_behaviour(
            state.behaviour,
            state.behaviour_optimiser,
            model,
            starts,
            last,
            behaviour_key,
            settings.behaviour,
        )
        return (
            State(model, model_optimiser, behaviour, behaviour_optimiser),
            metrics | behaviour_metrics,
            final_row(posteriors),
        )

    def initial(self, state: State, envs: int) -> Carry:
        plan = jnp.zeros((envs, self.settings.planner.horizon, self.spec.action_size))
        return Carry(state.model.dynamics.initial(envs), plan, jnp.zeros(envs))

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        model, envs = state.model, len(carry.plan)
        keys = jax.random.split(key, 2 + envs)
        belief = model.track(carry.belief, step, keys[0], jnp.zeros((envs, model.dynamics.latent_size)))
        warm = select_rows(step.is_first, self.initial(state, envs).plan, carry.plan)
        last = last_action(self.spec.controls, step.action, step.is_first)
        if self.settings.planner.planner == "policy":
            actions = state.behaviour.action(model.dynamics.features(belief))
        else:
            plan = self._plan_noise if self.settings.behaviour.plan_around_policy else self._plan_actions
            actions, warm = jax.vmap(partial(plan, state))(belief, warm, last, keys[2:])
        if explore is None:
            return Carry(belief, warm, carry.boldness), self.executed(actions, last, keys[1], None)
        fresh = 2 * jax.random.uniform(jax.random.fold_in(keys[1], 1), (envs,)) ** 2
        boldness = jnp.where(step.is_first, fresh, carry.boldness)
        return Carry(belief, warm, boldness), self.executed(actions, last, keys[1], explore * boldness[:, None])

    def world_model(self, state: State) -> WorldModel:
        return state.model

    def _plan_actions(
        self, state: State, belief: Belief, warm: Array, last: Array, key: PRNGKeyArray
    ) -> tuple[Array, Array]:
        """Candidates follow the latent means, and the value stands in for all that lies past the horizon."""
        model, dynamics, settings = state.model, state.model.dynamics, self.settings
        proposal_key, plan_key = jax.random.split(key)

        def score(actions: Array, _: PRNGKeyArray) -> Array:
            still = jnp.zeros((*actions.shape[:2], dynamics.latent_size))
            return self._worth(
                state, dynamics.features(dynamics.imagine(repeated(belief, actions.shape[1]), actions, still))
            )

        shape = (settings.planner.horizon, settings.behaviour.policy_candidates)
        noise = jax.random.normal(proposal_key, (*shape, self.spec.action_size)).at[:, 0].set(0)
        still = jnp.zeros((*shape, dynamics.latent_size))
        lasts = repeated(last, shape[1])
        proposals = roll_out(model, state.behaviour, repeated(belief, shape[1]), lasts, noise, still).actions
        plan, carry = self.planner.plan(score, warm, last, plan_key, proposals)
        return plan[0], carry

    def _plan_noise(
        self, state: State, belief: Belief, warm: Array, last: Array, key: PRNGKeyArray
    ) -> tuple[Array, Array]:
        """The policy acts in every candidate, which keeps an unstable system upright and the value on known ground."""

        def rollout(noise: Array) -> Rollout:
            count, still = noise.shape[1], jnp.zeros((*noise.shape[:2], state.model.dynamics.latent_size))
            starts, lasts = repeated((belief, last), count)
            return roll_out(state.model, state.behaviour, starts, lasts, _NOISE_REACH * noise, still)

        def score(noise: Array, _: PRNGKeyArray) -> Array:
            return self._worth(state, rollout(noise).features)

        planner = replace(self.planner, controls=Controls(self.spec.action_size))
        sizes = jnp.linspace(0, 0.5, self.settings.behaviour.policy_candidates)[:, None]
        proposals = jnp.clip(sizes * jax.random.normal(key, (len(warm), len(sizes), len(last))), -1, 1)
        plan, carry = planner.plan(score, warm, last, key, proposals)
        return rollout(plan[:1, None]).actions[0, 0], carry

    def _worth(
        self, state: State, features: Float[Array, "horizon candidates features"]
    ) -> Float[Array, " candidates"]:
        rewards, discounts = outcomes(state.model, features, self.settings.behaviour.discount)
        return discounted_return(rewards, discounts, state.behaviour.critic.mean(features[-1]))
