"""PlaNet (Hafner et al., 2019): a world model and a planner, with no policy or value."""

from dataclasses import dataclass, replace
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.base import Actions, Agent, Decision, Metrics
from reverie.core import Batch, DataNeeds, Position, Step
from reverie.models.action_masks import legal_plans
from reverie.models.assembly import build_world_model
from reverie.models.disagreement import reward_or_novelty
from reverie.models.dynamics import Belief
from reverie.models.learning import first_optimiser, learn_model
from reverie.models.objectives.batches import ModelCarry
from reverie.models.predictions import predict_steps
from reverie.models.world_model import WorldModel
from reverie.nn.naming import stored
from reverie.ops.controls import Legal, last_action
from reverie.ops.copies import repeated
from reverie.ops.returns import reach_weights
from reverie.ops.transforms import select_rows
from reverie.optim.optimiser import OptimiserState


class State(eqx.Module):
    model: WorldModel = stored("model")
    optimiser: OptimiserState | None = stored("model_optimiser")
    """None in a state that only acts."""


class Carry(NamedTuple):
    belief: Belief
    plan: Float[Array, "envs horizon action"]


@final
@dataclass(frozen=True)
class PlanetAgent(Agent):
    follows_means: bool = False
    """In place of sampling its latent state. That steadies long plans."""

    @property
    def needs(self) -> DataNeeds:
        return replace(super().needs, favour_ends=False)

    @property
    def collecting(self) -> Agent:
        return self

    def init(self, rng: np.random.Generator) -> State:
        model = build_world_model(rng, self.spec, self.settings)
        return State(model, first_optimiser(model, self.settings.learning))

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, carry: ModelCarry, position: Position
    ) -> tuple[State, Metrics, ModelCarry]:
        assert state.optimiser
        stepped = learn_model(state.model, state.optimiser, carry, batch, key, position, self.settings)
        return State(stepped.model, stepped.optimiser), stepped.metrics, stepped.carry

    def initial(self, state: State, envs: int) -> Carry:
        return Carry(state.model.dynamics.initial(envs), repeated(self.planner.initial(), envs))

    def act(
        self, state: State, carry: Carry, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Carry, Actions]:
        model, envs = state.model, len(carry.plan)
        keys = jax.random.split(key, 3 + envs)
        noise = self._noise(keys[0], (envs, model.dynamics.latent_size))
        belief = model.track(carry.belief, step, keys[1], noise)
        warm = select_rows(step.is_first, self.initial(state, envs).plan, carry.plan)
        last = last_action(self.spec.controls, step.action, step.is_first)
        rows = (belief, warm, last, step.legal_moves, keys[3:])
        wanted, warm = jax.lax.map(lambda row: self.decide(state, *row)[:2], rows)
        actions = self.execute(wanted, last, step.legal_moves, jax.random.normal(keys[2], (2, *last.shape)), explore)
        return Carry(belief, warm), actions

    def decide(
        self, state: State, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray
    ) -> Decision:
        """Each candidate gets one sampled rollout, scored by its summed mean reward."""
        model, dynamics = state.model, state.model.dynamics

        # Each step is scored at once, while it is still in the processor's cache.
        def advance(beliefs: Belief, inputs: tuple[Array, Array]) -> tuple[Belief, tuple[Array, Array]]:
            before, beliefs = dynamics.features(beliefs), dynamics.predict(beliefs, *inputs)
            step = predict_steps(model, before, inputs[0], dynamics.all_features(beliefs), self.settings.planner)
            rewards = model.statistics.reward.unscale(step.rewards + step.bonus)
            return beliefs, (reward_or_novelty(model, rewards, before, inputs[0], 1.0), step.continuation)

        def score(actions: Array, score_key: PRNGKeyArray) -> Array:
            noise = self._noise(score_key, (*actions.shape[:2], dynamics.latent_size))
            rewards, continuation = jax.lax.scan(advance, repeated(belief, actions.shape[1]), (actions, noise))[1]
            return jnp.sum(reach_weights(continuation) * rewards, axis=0)

        def make_legal(preferences: Array, score_key: PRNGKeyArray) -> Array:
            assert legal is not None
            noise = self._noise(score_key, (*preferences.shape[:2], dynamics.latent_size))
            return legal_plans(model, self.spec.controls, belief, legal, preferences, noise)

        search = self.planner.plan(score, warm, last, key, make_legal=None if legal is None else make_legal)
        return Decision(search.best[0], *search[1:])

    def _noise(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jnp.zeros(shape) if self.follows_means else jax.random.normal(key, shape)


def planning_alone(agent: Agent, model: WorldModel) -> tuple[Agent, State]:
    """An agent that plans on this model's rewards, with no policy or value."""
    settings = replace(agent.settings, agent="planet", planner=replace(agent.settings.planner, reward_doubt_weight=0.0))
    return PlanetAgent(agent.spec, settings, follows_means=True), State(model, None)
