"""The default agent: a planner guided by a policy and a value that are learned on the model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.base import Actions, Agent, Metrics, repeated
from reverie.agents.exploration import Exploration
from reverie.behaviours import BEHAVIOURS, Behaviour, Lesson
from reverie.behaviours.rollouts import Rollout, outcomes, roll_out
from reverie.core import Batch, Controls, Step
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Belief
from reverie.models.objective import learn_model
from reverie.models.world_model import WorldModel
from reverie.nn.naming import stored
from reverie.nn.optimiser import OptimiserState
from reverie.ops.controls import last_action
from reverie.ops.returns import discounted_return
from reverie.ops.transforms import select_rows
from reverie.settings.options import with_values

# In standard deviations of the policy's noise.
_NOISE_REACH = 2.0


class State(eqx.Module):
    model: WorldModel = stored("model")
    model_optimiser: OptimiserState = stored("model_optimiser")
    behaviour: Behaviour = stored("behaviour/weights")
    behaviour_optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]
    exploration: Exploration


class UpdateCarry(NamedTuple):
    belief: Belief | None
    behaviour: Any


@final
class GuidedAgent(Agent):
    @property
    def collecting(self) -> Agent:
        if self.settings.behaviour.collect_with_planner:
            return self
        return replace(self, settings=with_values(self.settings, {"planner": "policy"}))

    def init(self, rng: np.random.Generator) -> State:
        model = build_world_model(rng, self.spec, self.settings.model)
        sizes = model.dynamics.feature_size, self.settings.model.hidden_size
        behaviour = BEHAVIOURS[self.settings.behaviour.policy_from](rng, *sizes, self.spec.controls)
        fresh = partial(OptimiserState.for_weights, whiten=self.settings.learning.optimiser == "shampoo")
        return State(model, fresh(model.networks), behaviour, fresh(behaviour))

    def first_update_carry(self, state: State) -> UpdateCarry:
        rows = (self.needs.window - 1) * self.needs.batch_size
        for_behaviour = state.behaviour.first_carry(state.model.dynamics.feature_size, rows)
        return UpdateCarry(super().first_update_carry(state), for_behaviour)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: UpdateCarry
    ) -> tuple[State, Metrics, UpdateCarry]:
        settings, behaviour, behaviour_optimiser = self.settings, state.behaviour, state.behaviour_optimiser
        model_key, behaviour_key = jax.random.split(key)
        model, model_optimiser, posteriors, metrics = learn_model(
            *(state.model, state.model_optimiser, batch, model_key, settings.loss, settings.learning, carry.belief),
            lambda model, beliefs: state.behaviour.loss_for_model(Lesson(model, batch, beliefs), settings.behaviour),
        )
        for_behaviour = carry.behaviour
        if self.spec.has_rewards:
            behaviour, behaviour_optimiser, more, for_behaviour = behaviour.learned(
                behaviour_optimiser, Lesson(model, batch, posteriors), for_behaviour, behaviour_key, settings.behaviour
            )
            metrics |= more
        state = State(model, model_optimiser, behaviour, behaviour_optimiser)
        return state, metrics, UpdateCarry(self.carried(posteriors), for_behaviour)

    def initial(self, state: State, envs: int) -> Carry:
        plan = jnp.zeros((envs, self.settings.planner.horizon, self.spec.action_size))
        return Carry(state.model.dynamics.initial(envs), plan, Exploration.initial(envs, self.spec.action_size))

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
        carry = carry._replace(belief=belief, plan=warm)
        if explore is None:
            return carry, self.executed(actions, last, jnp.zeros((2, *last.shape)), None)
        usual_reward, settings = model.statistics.reward.unscale(jnp.zeros(1))[0], self.settings.behaviour
        exploration, noises = carry.exploration.after(step, usual_reward, keys[1], settings)
        wanted = exploration.searched(actions, explore * self.settings.learning.exploration_noise, settings)
        actions = self.executed(wanted, last, noises, explore * exploration.boldness[:, None])
        return carry._replace(exploration=exploration), actions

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
            beliefs = dynamics.imagine(repeated(belief, actions.shape[1]), actions, still)
            return self._worth(state, dynamics.features(beliefs), actions)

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

        settings = self.settings.behaviour

        def rollout(noise: Array) -> Rollout:
            count, still = noise.shape[1], jnp.zeros((*noise.shape[:2], state.model.dynamics.latent_size))
            starts, lasts = repeated((belief, last), count)
            return roll_out(state.model, state.behaviour, starts, lasts, _NOISE_REACH * noise, still)

        def score(noise: Array, _: PRNGKeyArray) -> Array:
            imagined = rollout(noise)
            # Where the model sees little to choose, its errors would otherwise decide.
            cost = settings.departure_cost * (1 - settings.discount) * jnp.mean(noise**2, axis=-1).sum(axis=0)
            return self._worth(state, imagined.features, imagined.actions) - cost

        planner = replace(self.planner, controls=Controls(self.spec.action_size))
        sizes = jnp.linspace(0, 0.5, settings.policy_candidates)[:, None]
        proposals = jnp.clip(sizes * jax.random.normal(key, (len(warm), len(sizes), len(last))), -1, 1)
        plan, carry = planner.plan(score, warm, last, key, proposals)
        return rollout(plan[:1, None]).actions[0, 0], carry

    def _worth(
        self,
        state: State,
        features: Float[Array, "horizon candidates features"],
        actions: Float[Array, "horizon candidates action"],
    ) -> Float[Array, " candidates"]:
        rewards, discounts = outcomes(state.model, features, self.settings.behaviour.discount)
        return discounted_return(rewards, discounts, state.behaviour.value(features[-1], actions[-1]))
