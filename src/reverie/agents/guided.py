"""The default agent: a world model, a policy and a value on its features, and a planner that the two guide.

`update` goes from a batch to new weights, and `act` from an observation to an action. docs/method.md has the equations.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic import ActorCritic
from reverie.actor_critic.base import normalised_steps, optimiser_for
from reverie.actor_critic.imagination import ImaginedActorCritic
from reverie.actor_critic.replay import ReplayedActorCritic
from reverie.actor_critic.rollouts import Rollout, roll_out
from reverie.actor_critic.rules import rules_for
from reverie.agents.base import Actions, Agent, Decision, Metrics
from reverie.agents.exploration import Exploration
from reverie.core import Batch, Controls, DataNeeds, Position, Step
from reverie.models.action_masks import predicted_mask
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Belief
from reverie.models.learning import first_optimiser, learn_model
from reverie.models.objectives.batches import ModelCarry
from reverie.models.predictions import predict_steps
from reverie.models.world_model import PosteriorBatch, WorldModel
from reverie.nn.naming import stored
from reverie.ops.controls import Legal, last_action
from reverie.ops.copies import repeated
from reverie.ops.returns import discounted_return
from reverie.ops.transforms import select_rows
from reverie.optim.optimiser import OptimiserState
from reverie.optim.schedules import scheduled
from reverie.settings import LearningSettings

# The most that a plan may leave the policy, in standard deviations of its noise.
_NOISE_REACH = 2.0


class State(eqx.Module):
    model: WorldModel = stored("model")
    model_optimiser: OptimiserState = stored("model_optimiser")
    actor_critic: ActorCritic = stored("behaviour/weights")
    actor_critic_optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]
    exploration: Exploration


class UpdateCarry(NamedTuple):
    model: ModelCarry
    actor_critic: Any
    """For learning from replay: the latest transitions, and the target critics."""


@final
class GuidedAgent(Agent):
    @property
    def needs(self) -> DataNeeds:
        needs = super().needs
        return replace(needs, batch_size=needs.batch_size + self._lesson_windows)

    @property
    def _lesson_windows(self) -> int:
        settings = self.settings
        has_lessons = self.spec.has_rewards and settings.actor_critic.policy_from == "replay"
        if not has_lessons or settings.data.carry_belief:
            return 0
        return rules_for(self.spec, settings).windows_per_lesson * settings.actor_critic.lessons

    def init(self, rng: np.random.Generator) -> State:
        model = build_world_model(rng, self.spec, self.settings)
        cell, width, controls = model.dynamics, self.settings.model.hidden_size, self.spec.controls
        actor_critic: ActorCritic
        if self.settings.actor_critic.policy_from == "replay":
            actor_critic = ReplayedActorCritic(rng, cell, width, controls, rules_for(self.spec, self.settings))
        else:
            actor_critic = ImaginedActorCritic(rng, cell.feature_size, width, controls)
        moments = optimiser_for(self.settings).init(actor_critic)
        return State(model, first_optimiser(model, self.settings.learning), actor_critic, moments)

    def first_update_carry(self, state: State) -> UpdateCarry:
        settings = self.settings.actor_critic
        rows = (self.needs.window - 1) * (self._lesson_windows or self.settings.learning.batch_size)
        if isinstance(state.actor_critic, ReplayedActorCritic) and state.actor_critic.learns_from_rollouts:
            rows += settings.imagined_steps * settings.imagined_rollouts
        carry = state.actor_critic.first_carry(state.model.dynamics.feature_size, rows, self.spec.masks_moves)
        return UpdateCarry(super().first_update_carry(state), carry)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: UpdateCarry, position: Position
    ) -> tuple[State, Metrics, UpdateCarry]:
        """One gradient step of the world model on a batch of real sequences, and then of the policy and the value."""
        settings, actor_critic = self.settings, state.actor_critic
        model_key, actor_critic_key = jax.random.split(key)
        lesson_batch = batch
        if count := self._lesson_windows:
            # On a mesh, XLA would split the windows before cutting them, and replicas would have to swap some.
            lesson_batch = self.layout.whole(jax.tree.map(lambda each: each[:, -count:], batch))
            batch = self.layout.whole(jax.tree.map(lambda each: each[:, :-count], batch))

        # 1. Each sequence is encoded and filtered into priors and posteriors. The loss asks the prior to match the
        # posterior, and the posterior to predict the observation, the reward and termination (models/loss.py).
        # The encoder, the cell and the heads take one step down the sum of those terms (models/learning.py).
        stepped = learn_model(state.model, state.model_optimiser, carry.model, batch, model_key, position, settings)
        state_after = replace(state, model=stepped.model, model_optimiser=stepped.optimiser)
        if not self.spec.has_rewards:
            return state_after, stepped.metrics, carry._replace(model=stepped.carry)

        # 2. The posteriors, or those of further windows, join a buffer of transitions, as do rollouts from them in the
        # model as it now is. Two critics regress on n-step returns, and teach the policy (actor_critic/replay.py).
        # Logs cannot show what other actions do, so a fit learns from rollouts alone (actor_critic/imagination.py).
        optimiser = optimiser_for(settings, scheduled(settings.learning, state.model_optimiser.count, position))
        posterior_batch = stepped.posterior_batch
        if isinstance(actor_critic, ReplayedActorCritic) and not settings.data.carry_belief:
            posterior_batch = _filtered(stepped.model.lead, lesson_batch, model_key)
        actor_critic, moments, metrics, kept = actor_critic.update(
            optimiser,
            state.actor_critic_optimiser,
            posterior_batch,
            carry.actor_critic,
            actor_critic_key,
            settings.actor_critic,
        )
        state_after = replace(state_after, actor_critic=actor_critic, actor_critic_optimiser=moments)
        return state_after, stepped.metrics | metrics, UpdateCarry(stepped.carry, kept)

    def initial(self, state: State, envs: int) -> Carry:
        plan = jnp.zeros((envs, self.settings.planner.horizon, self.spec.action_size))
        belief = self._acting_model(state).dynamics.initial(envs)
        return Carry(belief, plan, Exploration.initial(envs, self.spec.action_size))

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        """One decision in each environment."""
        model, envs = self._acting_model(state), len(carry.plan)
        keys = jax.random.split(key, 2 + envs)
        last, legal = last_action(self.spec.controls, step.action, step.is_first), step.legal_moves

        # 1. The cell predicts the belief from the last action, and corrects it with the new observation.
        belief = model.track(carry.belief, step, keys[0], jnp.zeros((envs, model.dynamics.latent_size)))

        # 2. The policy acts on that belief, or the planner improves on it, starting from its last plan.
        plan = select_rows(step.is_first, self.initial(state, envs).plan, carry.plan)
        features, is_planning = model.dynamics.features(belief), self.settings.planner.planner != "policy"
        if not is_planning:
            actions = state.actor_critic.action(features, legal)
        else:
            actions, plan, _, _ = jax.vmap(partial(self.decide, state))(belief, plan, last, legal, keys[2:])
        if explore is None:
            actions = self.execute(actions, last, legal, jnp.zeros((2, *last.shape)), None)
            return Carry(belief, plan, carry.exploration), actions

        # 3. While collecting, noise is added.
        smoothing = self.settings.actor_critic.exploration_smoothing
        exploration, noises = carry.exploration.after(jnp.asarray(step.is_first), keys[1], smoothing)
        learns_noise = isinstance(state.actor_critic, ReplayedActorCritic) and state.actor_critic.rules.learns_noise
        if learns_noise and not is_planning:
            # Its own noise replaces the added kind. The default size leaves it as it was learned.
            share = explore * self.settings.learning.exploration_noise / LearningSettings.exploration_noise
            actions = state.actor_critic.action(features, legal, share * noises[0])
            noises = noises.at[0, :, : self.spec.controls.continuous].set(0)
        actions = self.execute(actions, last, legal, noises, explore * exploration.noise_scale[:, None])
        return Carry(belief, plan, exploration), actions

    def decide(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        plan = self._plan_noise if self.settings.actor_critic.plan_around_policy else self._plan_actions
        return plan(state, belief, warm, last, legal, key)

    def _acting_model(self, state: State) -> WorldModel:
        """The policy reads only an ensemble's first member, its lead."""
        return state.model.lead if self.settings.planner.planner == "policy" else state.model

    def _plan_actions(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        """A candidate is a sequence of actions, as in TD-MPC. The policy proposes some of them."""
        settings, (proposal_key, plan_key) = self.settings, jax.random.split(key)
        shape = (settings.planner.horizon, settings.actor_critic.policy_candidates, self.spec.action_size)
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
        """The default. A candidate is a sequence of noise on the policy, which acts at each imagined step.

        So plans have feedback, which keeps an unstable system upright and the value where it was trained.
        """
        settings = self.settings.actor_critic

        def score(noise: Array, _: PRNGKeyArray) -> Array:
            imagined = _rollout(state, belief, last, legal, _NOISE_REACH * noise)
            # Leaving the policy has a cost, or the model's errors would decide between nearly equal plans.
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
        """The discounted rewards that the model predicts along its latent means, plus the value at the horizon.

        The critics may have a say of their own on the first action.
        """
        model, actor_critic, settings = state.model, state.actor_critic, self.settings.actor_critic
        next_features = model.dynamics.next_features(belief, actions) if next_features is None else next_features
        before = model.dynamics.features_before(belief, next_features)
        steps = predict_steps(model, before, actions, next_features, self.settings.planner)
        rewards, discounts = normalised_steps(
            model, before, actions, steps.rewards + steps.bonus, steps.continuation, settings.discount
        )
        final = next_features[0, -1]
        legal = predicted_mask(model, self.spec.controls, final) if self.spec.masks_moves else None
        planned = discounted_return(rewards, discounts, actor_critic.value(model, final, actions[-1], legal))
        return actor_critic.plan_value(model, planned, before[0], actions[0])


def _filtered(model: WorldModel, batch: Batch, key: PRNGKeyArray) -> PosteriorBatch:
    steps = batch.steps._replace(reward=model.while_exploring(0.0, batch.steps.reward))
    return PosteriorBatch.read(model, batch._replace(steps=steps), key)


def _rollout(
    state: State, belief: Belief, last: Array, legal: Legal, noise: Float[Array, "horizon candidates action"]
) -> Rollout:
    """The policy's, along the lead member's latent means."""
    model = state.model.lead
    starts, lasts, legal = repeated((state.model.dynamics.of_lead(belief), last, legal), noise.shape[1])
    still = jnp.zeros((*noise.shape[:2], model.dynamics.latent_size))
    return roll_out(model, state.actor_critic, starts, lasts, legal, noise, still)
