"""What every agent does. An agent is pure functions over its learned state and its carry."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.core import Batch, DataNeeds, Position, Spec, Step
from reverie.errors import ReverieError
from reverie.models.action_masks import legal_plans
from reverie.models.dynamics import Belief
from reverie.models.objectives.batches import ModelCarry
from reverie.models.world_model import WorldModel
from reverie.nn.layout import Layout
from reverie.ops.controls import Legal, best_legal, by_kind, likeliest, only_legal, within_reach
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.optim.schedules import scheduled
from reverie.planners import build_planner
from reverie.planners.base import BasePlanner, MakeLegal
from reverie.settings import Settings
from reverie.settings.options import with_values

Actions = Float[Array, "envs action"]
Metrics = dict[str, Float[Array, "..."]]

NO_MODEL = "This agent learns no model, so it cannot forecast or plan. For that, train with the preset fast."
_EPSILON_PER_NOISE = 1 / 3


class Decision(NamedTuple):
    action: Float[Any, " action"]
    warm: Float[Any, "horizon action"]
    candidates: Float[Any, "..."]
    scores: Float[Any, " candidates"]


@dataclass(frozen=True)
class Agent(ABC):
    """Learned state is a tree of arrays with stored names. The carry has one row for each environment."""

    spec: Spec
    settings: Settings

    @property
    def needs(self) -> DataNeeds:
        learning = self.settings.learning
        return DataNeeds(
            learning.batch_size // self.settings.loss.views,
            learning.window,
            learning.warmup_episodes,
            learning.warmup_hold,
            learning.updates_per_episode,
            learning.updates_per_decision,
            early_updates=learning.early_updates if learning.updates_per_decision else 0,
            explore_steps=self.settings.uncertainty.explore_steps,
            newer_share=self.settings.uncertainty.newer_share,
        )

    @property
    def collecting(self) -> "Agent":
        """The agent that acts in training episodes, on the same state."""
        if self.settings.actor_critic.collect_with_planner:
            return self
        return replace(self, settings=with_values(self.settings, {"planner": "policy"}))

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Any:
        """Fresh learned state."""

    def first_update_carry(self, state: Any) -> Any:
        """What updates hand on to each other and no checkpoint holds."""
        return ModelCarry.first(self.world_model(state), self.settings)

    @abstractmethod
    def update(
        self, state: Any, batch: Batch, key: PRNGKeyArray, carry: Any, position: Position
    ) -> tuple[Any, Metrics, Any]:
        """The next state, the metrics and the next carry."""

    def world_model(self, state: Any) -> WorldModel:
        return state.model

    @abstractmethod
    def initial(self, state: Any, envs: int) -> Any:
        """The carry before any step."""

    @abstractmethod
    def act(
        self, state: Any, carry: Any, step: Step, key: PRNGKeyArray, explore: Float[Array, ""] | None
    ) -> tuple[Any, Actions]:
        """The next carry and actions. `explore` is 1 while collecting and 0 in tests; None draws no noise at all."""

    @abstractmethod
    def decide(self, state: Any, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray) -> Decision:
        """The planner's part of `act`, in one environment. The candidates are actions, as [horizon, count, action]."""

    @property
    def planner(self) -> BasePlanner:
        return build_planner(self.settings.planner, self.spec.controls, self.layout)

    @property
    def layout(self) -> Layout:
        return Layout(self.settings.mesh)

    def legal_along_means(self, state: Any, belief: Belief, legal: Legal) -> MakeLegal | None:
        """What keeps a planner's candidates to the mask, if there is one."""
        if legal is None:
            return None
        return lambda plans, _: legal_plans(self.world_model(state), self.spec.controls, belief, legal, plans)

    def execute(
        self,
        wanted: Actions,
        last: Actions,
        legal: Legal,
        noises: Float[Array, "2 envs action"],
        explore: Float[Array, "..."] | None,
    ) -> Actions:
        """The action to send: legal, within its bounds and rate limits, and with any exploration noise."""
        controls = self.spec.controls
        if explore is None:
            return within_reach(controls, best_legal(controls, wanted, legal), last)
        std = explore * self.settings.learning.exploration_noise

        def continuous(values: Array, noise: Array, _: Array) -> Array:
            return jnp.clip(values + std * noise, -1, 1)

        def discrete(shares: Array, noise: Array, luck: Array) -> Array:
            is_random = jax.scipy.special.ndtr(luck[..., :1]) < _EPSILON_PER_NOISE * std
            return likeliest(jnp.where(is_random, noise, shares))

        wanted, noise = only_legal(controls, wanted, legal), only_legal(controls, noises[0], legal)
        return within_reach(controls, by_kind(controls, continuous, discrete, wanted, noise, noises[1]), last)


class ModelFreeAgent(Agent):
    """It has a policy and values, and nothing to forecast or plan with."""

    def world_model(self, state: Any) -> WorldModel:
        raise ReverieError(NO_MODEL)

    def decide(self, state: Any, belief: Belief, warm: Array, last: Array, legal: Legal, key: PRNGKeyArray) -> Decision:
        raise ReverieError(NO_MODEL)

    def first_optimiser(self, weights: Any) -> OptimiserState:
        return Optimiser(self.settings.learning, 1.0, 1.0, 1.0).init(weights)

    def optimiser(self, steps: Int[Array, ""], position: Position) -> Optimiser:
        learning = self.settings.learning
        rate = learning.learning_rate * scheduled(learning, steps, position)
        rate /= 1 + (steps / learning.rate_halves_after if learning.rate_halves_after else 0)
        return Optimiser(learning, rate, learning.adam_epsilon, learning.clip_norm)
