"""MELD (Zhao et al., 2020): SAC on a belief that reads rewards through a whole trial, and so infers its task."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.actor_critic.base import normalised_steps, optimiser_for
from reverie.actor_critic.soft import Critics, Inputs, SoftActorCritic, SoftState, update_soft
from reverie.actor_critic.transitions import LatentBuffer, transitions_in, with_endings
from reverie.agents.base import Actions, Agent, Decision, Metrics
from reverie.core import Batch, DataNeeds, Position, Step
from reverie.models.action_masks import predicted_mask
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Belief
from reverie.models.learning import ModelUpdate, first_optimiser, learn_model
from reverie.models.objectives.batches import ModelCarry, prepare_batch
from reverie.models.objectives.total import model_loss
from reverie.models.predictions import predict_steps
from reverie.models.world_model import WorldModel
from reverie.nn.naming import stored
from reverie.ops.controls import Legal, last_action, within_reach
from reverie.ops.copies import repeated
from reverie.ops.returns import discounted_return
from reverie.ops.transforms import select_rows
from reverie.optim.optimiser import OptimiserState
from reverie.optim.schedules import scheduled
from reverie.settings import View

# Of the longest batches. Older beliefs come from a model that has moved on.
_BATCHES_KEPT = 8


class State(eqx.Module):
    model: WorldModel = stored("model")
    model_optimiser: OptimiserState = stored("model_optimiser")
    actor_critic: SoftActorCritic = stored("behaviour/weights")
    targets: Critics = stored("targets/weights/critics")
    behaviour_optimiser: OptimiserState = stored("behaviour_optimiser")


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]


class UpdateCarry(NamedTuple):
    model: ModelCarry
    buffer: LatentBuffer


@final
class MeldAgent(Agent):
    @property
    def needs(self) -> DataNeeds:
        trial = self.settings.trial
        return replace(
            super().needs,
            episodes_per_trial=trial.episodes_per_trial,
            offline_share=trial.offline_share,
            giveaway_shift=trial.giveaway_shift,
            pretrain_updates=trial.pretrain_updates,
        )

    def init(self, rng: np.random.Generator) -> State:
        model, trial = build_world_model(rng, self.spec, self.settings), self.settings.trial
        sizes = self._size(model, trial.actor_input, False), self._size(model, trial.critic_input, True)
        actor_critic = SoftActorCritic(rng, *sizes, self.settings.model.hidden_size, self.spec.controls)
        targets = jax.device_put(actor_critic.critics, may_alias=False)
        moments = optimiser_for(self.settings).init(actor_critic)
        return State(model, first_optimiser(model, self.settings.learning), actor_critic, targets, moments)

    def first_update_carry(self, state: State) -> UpdateCarry:
        inputs = state.actor_critic.actor_inputs + state.actor_critic.critic_inputs * (not self._read_alike)
        rows = _BATCHES_KEPT * self.needs.window * self.settings.learning.batch_size
        buffer = LatentBuffer.empty(rows, inputs, self.spec.action_size, self.spec.masks_moves)
        return UpdateCarry(super().first_update_carry(state), buffer)

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: UpdateCarry, position: Position
    ) -> tuple[State, Metrics, UpdateCarry]:
        settings, (model_key, behaviour_key) = self.settings, jax.random.split(key)
        since = jnp.asarray(position.updates) - settings.trial.pretrain_updates
        model, model_optimiser, memory, metrics, posterior_batch = self._model_update(
            state, carry.model, batch, model_key, position, since
        )
        inputs = self._inputs(posterior_batch.model, posterior_batch.posteriors, posterior_batch.batch.steps)
        transitions = transitions_in(posterior_batch, self.spec.controls, settings.actor_critic, inputs)
        buffer = carry.buffer.with_more(with_endings(transitions, posterior_batch.batch.mask.shape[1]))
        optimiser = optimiser_for(settings, scheduled(settings.learning, state.behaviour_optimiser.count, position))
        soft = SoftState(state.actor_critic, state.targets, state.behaviour_optimiser)
        is_due = (since >= 0) & (since % settings.trial.policy_period == 0)
        soft, more = update_soft(soft, optimiser, buffer, behaviour_key, settings, is_due)
        return State(model, model_optimiser, *soft), metrics | more, UpdateCarry(memory, buffer)

    def initial(self, state: State, envs: int) -> Carry:
        plan = jnp.zeros((envs, self.settings.planner.horizon, self.spec.action_size))
        return Carry(state.model.dynamics.initial(envs), plan)

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        model, envs, trial = state.model, len(carry.plan), self.settings.trial
        keys, latent = jax.random.split(key, 3 + envs), jnp.zeros((envs, model.dynamics.latent_size))
        last, legal = last_action(self.spec.controls, step.action, step.is_first), step.legal_moves
        noises = jnp.zeros((3, *last.shape))
        if explore is not None:
            noises = jax.random.normal(keys[0], noises.shape)
            if trial.actor_input == "sample":
                latent = explore * jax.random.normal(keys[1], latent.shape)
        belief = model.track(carry.belief, step, keys[2], latent)
        warm = select_rows(step.is_first, self.initial(state, envs).plan, carry.plan)
        if self.settings.planner.planner == "policy":
            inputs = self._view(model.lead, model.dynamics.of_lead(belief), step, trial.actor_input)
            wanted = state.actor_critic.action(inputs, legal, noises[2] * (0 if explore is None else explore))
        else:
            wanted, warm, _, _ = jax.vmap(partial(self.decide, state))(belief, warm, last, legal, keys[3:])
        return Carry(belief, warm), self.execute(wanted, last, legal, noises[:2], explore)

    def decide(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        """The actor proposes, the model's rewards judge, and the critics stand in for all past the horizon."""
        settings, model, (proposal_key, plan_key) = self.settings, state.model, jax.random.split(key)
        dynamics, actor_critic = model.dynamics, state.actor_critic

        def mask_at(features: Array) -> Legal:
            return None if legal is None else predicted_mask(model, self.spec.controls, features)

        def follow(now: tuple[Belief, Array, Legal], noise: Array) -> tuple[tuple[Belief, Array, Legal], Array]:
            beliefs, previous, mask = now
            wanted = actor_critic.action(self._inputs(model.lead, beliefs, None), mask, noise)
            action = within_reach(self.spec.controls, wanted, previous)
            following = dynamics.lead.predict(beliefs, action, jnp.zeros((len(noise), dynamics.lead.latent_size)))
            return (following, action, mask_at(dynamics.lead.features(following))), action

        def score(actions: Array, _: PRNGKeyArray) -> Array:
            still = jnp.zeros((*actions.shape[:2], dynamics.latent_size))
            beliefs = dynamics.imagine(repeated(belief, actions.shape[1]), actions, still)
            next_features = dynamics.all_features(beliefs)
            before = dynamics.features_before(belief, next_features)
            steps = predict_steps(model, before, actions, next_features, settings.planner)
            steps_ahead = normalised_steps(
                model, before, actions, steps.rewards + steps.bonus, steps.continuation, settings.actor_critic.discount
            )
            inputs = self._inputs(model.lead, dynamics.of_lead(jax.tree.map(lambda each: each[-1], beliefs)), None)
            then, _ = actor_critic.tried(
                inputs, actions[-1], mask_at(next_features[0, -1]), jnp.zeros_like(actions[-1])
            )
            return discounted_return(*steps_ahead, actor_critic.values(actor_critic.critics, inputs, then).mean(axis=0))

        count = settings.actor_critic.policy_candidates
        noise = jax.random.normal(proposal_key, (len(warm), count, len(last))).at[:, 0].set(0)
        _, proposals = jax.lax.scan(follow, repeated((dynamics.of_lead(belief), last, legal), count), noise)
        search = self.planner.plan(score, warm, last, plan_key, proposals, self.legal_along_means(state, belief, legal))
        return Decision(search.best[0], *search[1:])

    def _model_update(
        self,
        state: State,
        memory: ModelCarry,
        batch: Batch,
        key: PRNGKeyArray,
        position: Position,
        since_pretraining: Array,
    ) -> ModelUpdate:
        trial = self.settings.trial

        def learn() -> ModelUpdate:
            return learn_model(state.model, state.model_optimiser, memory, batch, key, position, self.settings)

        def only_filter() -> ModelUpdate:
            model, inputs = prepare_batch(state.model, batch, memory, key, position, self.settings)
            loss = model_loss(model, inputs, key, self.settings)
            # Both branches must log the same names.
            metrics = dict.fromkeys(jax.eval_shape(lambda: learn().metrics), jnp.zeros(())) | loss.metrics
            return ModelUpdate.of(model, state.model_optimiser, inputs, loss._replace(metrics=metrics))

        if trial.model_period == 1 and not trial.freeze_model_after:
            return learn()
        is_frozen = (jnp.asarray(position.steps) >= trial.freeze_model_after) & (trial.freeze_model_after > 0)
        is_due = (since_pretraining % trial.model_period == 0) & ~is_frozen
        return jax.lax.cond((since_pretraining < 0) | is_due, learn, only_filter)

    @property
    def _read_alike(self) -> bool:
        return self.settings.trial.actor_input == self.settings.trial.critic_input != "state"

    def _inputs(self, model: WorldModel, belief: Belief, steps: Step | None) -> Inputs:
        """The actor's, and then the critics' where those differ."""
        trial = self.settings.trial
        parts = [self._view(model, belief, steps, trial.actor_input)]
        if not self._read_alike:
            parts.append(self._view(model, belief, steps, trial.critic_input))
        if trial.critic_input == "state":
            assert steps
            assert steps.task is not None
            parts.append(jax.nn.one_hot(steps.task, self.spec.tasks))
        return jnp.concatenate(parts, axis=-1)

    def _view(self, model: WorldModel, belief: Belief, steps: Step | None, view: View) -> Inputs:
        if view == "state":
            assert steps
            observations = {each.name: steps.observation[each.name] for each in self.spec.inputs}
            rows = model.scale(
                jax.tree.map(lambda each: each.reshape(-1, each.shape[-1]), observations), jax.random.key(0)
            )
            return jnp.concatenate(jax.tree.leaves(rows), axis=-1).reshape(*steps.reward.shape, -1)
        features = model.dynamics.features(belief if view == "sample" else belief.likeliest)
        code = [model.networks.task.code(features)] if model.networks.task else []
        spread = [belief.std] if view == "moments" else []
        return jnp.concatenate([features, *spread, *code], axis=-1)

    def _size(self, model: WorldModel, view: View, has_task: bool) -> int:
        if view == "state":
            return sum(each.shape[0] for each in self.spec.inputs) + self.spec.tasks * has_task
        cell = model.dynamics.lead
        return cell.feature_size + cell.latent_size * (view == "moments") + self.settings.trial.task_size
