"""The default agent: a planner guided by a policy and a value that are learned on the model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic import ACTOR_CRITICS, ActorCritic
from reverie.actor_critic.base import normalised_steps, optimiser_for
from reverie.actor_critic.rollouts import Rollout, roll_out
from reverie.agents.base import Actions, Agent, Decision, Metrics, repeated
from reverie.agents.exploration import Exploration
from reverie.core import Batch, Controls, Position, Step
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Belief
from reverie.models.learning import first_optimiser, learn_model
from reverie.models.objectives.total import Memory
from reverie.models.predictions import predict_steps
from reverie.models.world_model import WorldModel
from reverie.nn.naming import stored
from reverie.ops.controls import Legal, last_action
from reverie.ops.returns import discounted_return
from reverie.ops.transforms import select_rows
from reverie.optim.optimiser import OptimiserState
from reverie.optim.schedules import scheduled

# In standard deviations of the policy's noise.
_NOISE_REACH = 2.0


class State(eqx.Module):
    model: WorldModel = stored("model")
    model_optimiser: OptimiserState = stored("model_optimiser")
    behaviour: ActorCritic = stored("behaviour/weights")
    behaviour_optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]
    exploration: Exploration


class UpdateCarry(NamedTuple):
    model: Memory
    behaviour: Any


@final
class GuidedAgent(Agent):
    def init(self, rng: np.random.Generator) -> State:
        model = build_world_model(rng, self.spec, self.settings)
        sizes = model.dynamics.feature_size, self.settings.model.hidden_size
        behaviour = ACTOR_CRITICS[self.settings.behaviour.policy_from](rng, *sizes, self.spec.controls)
        moments = optimiser_for(self.settings).init(behaviour)
        return State(model, first_optimiser(model, self.settings.learning), behaviour, moments)

    def first_update_carry(self, state: State) -> UpdateCarry:
        rows = (self.needs.window - 1) * self.settings.learning.batch_size
        for_behaviour = state.behaviour.first_carry(state.model.dynamics.feature_size, rows)
        return UpdateCarry(super().first_update_carry(state), for_behaviour)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: UpdateCarry, position: Position
    ) -> tuple[State, Metrics, UpdateCarry]:
        settings, behaviour, moments = self.settings, state.behaviour, state.behaviour_optimiser
        model_key, behaviour_key = jax.random.split(key)
        model, model_optimiser, memory, metrics, posterior_batch = learn_model(
            *(state.model, state.model_optimiser, carry.model, batch, model_key, position, settings),
            partial(behaviour.terms_for_model, settings=settings.behaviour),
        )
        for_behaviour = carry.behaviour
        if self.spec.has_rewards:
            optimiser = optimiser_for(settings, scheduled(settings.learning, state.model_optimiser.count, position))
            behaviour, moments, more, for_behaviour = behaviour.update(
                optimiser, moments, posterior_batch, for_behaviour, behaviour_key, settings.behaviour
            )
            metrics |= more
        return State(model, model_optimiser, behaviour, moments), metrics, UpdateCarry(memory, for_behaviour)

    def initial(self, state: State, envs: int) -> Carry:
        plan = jnp.zeros((envs, self.settings.planner.horizon, self.spec.action_size))
        belief = self._acting_model(state).dynamics.initial(envs)
        return Carry(belief, plan, Exploration.initial(envs, self.spec.action_size))

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        model, envs = self._acting_model(state), len(carry.plan)
        keys = jax.random.split(key, 2 + envs)
        belief = model.track(carry.belief, step, keys[0], jnp.zeros((envs, model.dynamics.latent_size)))
        warm = select_rows(step.is_first, self.initial(state, envs).plan, carry.plan)
        last, legal = last_action(self.spec.controls, step.action, step.is_first), step.legal_moves
        if self.settings.planner.planner == "policy":
            actions = state.behaviour.action(model.dynamics.features(belief), legal)
        else:
            actions, warm, _, _ = jax.vmap(partial(self.decide, state))(belief, warm, last, legal, keys[2:])
        carry = carry._replace(belief=belief, plan=warm)
        if explore is None:
            return carry, self.execute(actions, last, legal, jnp.zeros((2, *last.shape)), None)
        usual_reward, settings = model.statistics.reward.unscale(jnp.zeros(1))[0], self.settings.behaviour
        # No reward is poor to an explorer, so it never searches for one.
        usual_reward = model.while_exploring(-jnp.inf, usual_reward)
        exploration, noises = carry.exploration.after(step, usual_reward, keys[1], settings)
        wanted = exploration.searched(actions, explore * self.settings.learning.exploration_noise, settings)
        actions = self.execute(wanted, last, legal, noises, explore * exploration.boldness[:, None])
        return carry._replace(exploration=exploration), actions

    def world_model(self, state: State) -> WorldModel:
        return state.model

    def decide(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        plan = self._plan_noise if self.settings.behaviour.plan_around_policy else self._plan_actions
        return plan(state, belief, warm, last, legal, key)

    def _acting_model(self, state: State) -> WorldModel:
        return state.model.lead if self.settings.planner.planner == "policy" else state.model

    def _plan_actions(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        """Candidates follow the latent means, and the value stands in for all that lies past the horizon."""
        settings, (proposal_key, plan_key) = self.settings, jax.random.split(key)
        shape = (settings.planner.horizon, settings.behaviour.policy_candidates, self.spec.action_size)
        proposals = _rollout(state, belief, last, legal, jax.random.normal(proposal_key, shape).at[:, 0].set(0)).actions
        make_legal = self.legal_along_means(state, belief, legal)
        search = self.planner.plan(
            lambda actions, _: self._estimated_return(state, belief, actions),
            warm,
            last,
            plan_key,
            proposals,
            make_legal,
        )
        return Decision(search.best[0], *search[1:])

    def _plan_noise(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        """The policy acts in every candidate, which keeps an unstable system upright and the value on known ground."""
        settings = self.settings.behaviour

        def score(noise: Array, _: PRNGKeyArray) -> Array:
            imagined = _rollout(state, belief, last, legal, _NOISE_REACH * noise)
            # Where the model sees little to choose, its errors would otherwise decide.
            cost = settings.departure_cost * (1 - settings.discount) * jnp.mean(noise**2, axis=-1).sum(axis=0)
            known = imagined.features[None] if state.model.dynamics.members == 1 else None
            return self._estimated_return(state, belief, imagined.actions, known) - cost

        planner = replace(self.planner, controls=Controls(self.spec.action_size))
        sizes = jnp.linspace(0, 0.5, settings.policy_candidates)[:, None]
        proposals = jnp.clip(sizes * jax.random.normal(key, (len(warm), len(sizes), len(last))), -1, 1)
        search = planner.plan(score, warm, last, key, proposals)
        action = _rollout(state, belief, last, legal, _NOISE_REACH * search.best[:1, None]).actions[0, 0]
        tried = _rollout(state, belief, last, legal, _NOISE_REACH * search.candidates).actions
        return Decision(action, search.carry, tried, search.scores)

    def _estimated_return(
        self,
        state: State,
        belief: Belief,
        actions: Float[Array, "horizon candidates action"],
        next_features: Float[Array, "members horizon candidates features"] | None = None,
    ) -> Float[Array, " candidates"]:
        """Every member takes the same actions, unless it is known where they arrive."""
        model, discount = state.model, self.settings.behaviour.discount
        next_features = model.dynamics.next_features(belief, actions) if next_features is None else next_features
        before = model.dynamics.features_before(belief, next_features)
        steps = predict_steps(model, before, actions, next_features, self.settings.planner)
        rewards, discounts = normalised_steps(
            model, before, actions, steps.rewards + steps.bonus, steps.continuation, discount
        )
        return discounted_return(rewards, discounts, state.behaviour.value(next_features[0, -1], actions[-1]))


def _rollout(
    state: State, belief: Belief, last: Array, legal: Legal, noise: Float[Array, "horizon candidates action"]
) -> Rollout:
    """The policy's, along the lead member's latent means."""
    model = state.model.lead
    starts, lasts, legal = repeated((state.model.dynamics.of_lead(belief), last, legal), noise.shape[1])
    still = jnp.zeros((*noise.shape[:2], model.dynamics.latent_size))
    return roll_out(model, state.behaviour, starts, lasts, legal, noise, still)
