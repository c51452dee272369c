"""What every planner does: find the sequence of actions with the highest score. It never sees a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Controls
from reverie.errors import ReverieError
from reverie.nn.layout import Layout
from reverie.ops.controls import by_kind, feasible, likeliest
from reverie.settings import PlannerSettings
from reverie.settings.mesh import MeshPlan

Plan = Float[Array, "horizon action"]
Candidates = Float[Array, "horizon candidates action"]
Scores = Float[Array, " candidates"]
Score = Callable[[Candidates, PRNGKeyArray], Scores]
MakeLegal = Callable[[Candidates, PRNGKeyArray], Candidates]
"""From preferences among discrete actions to plans of legal ones. It gets the key that their score will get."""


class Search(NamedTuple):
    best: Plan
    carry: Plan
    candidates: Candidates
    """Of all the iterations. Compiled code that does not return them does not keep them."""
    scores: Scores


@dataclass(frozen=True)
class BasePlanner(ABC):
    settings: PlannerSettings
    controls: Controls
    layout: Layout = field(default=Layout(MeshPlan()))

    @abstractmethod
    def plan(
        self,
        score: Score,
        carry: Plan,
        last: Float[Array, " action"],
        key: PRNGKeyArray,
        proposals: Float[Array, "horizon proposed action"] | None = None,
        make_legal: MakeLegal | None = None,
    ) -> Search:
        """The best sequence found after the `last` action, and the next decision's carry."""

    def initial(self) -> Plan:
        """The carry at the start of an episode."""
        return jnp.zeros((self.settings.horizon, self.controls.size))

    def carried(self, best: Plan) -> Plan:
        return jnp.concatenate([best[1:], best[-1:]]) if self.settings.warm_start else self.initial()


class Planner(BasePlanner):
    """Any search over plans. Bounds, rate limits, discrete actions and action masks are enforced around it."""

    @abstractmethod
    def search(
        self, score: Callable[[Candidates], Scores], start: Plan, proposals: Candidates, key: PRNGKeyArray
    ) -> Plan:
        """The best plan that it can find.

        Args:
            score: The estimated return of each of any number of candidates. It can be differentiated.
            start: The last decision's plan, moved on by one step, or zeros at the start of an episode.
            proposals: Candidates from the learned policy. An agent with no policy proposes none.
            key: For any sampling.
        """

    def plan(
        self,
        score: Score,
        carry: Plan,
        last: Float[Array, " action"],
        key: PRNGKeyArray,
        proposals: Float[Array, "horizon proposed action"] | None = None,
        make_legal: MakeLegal | None = None,
    ) -> Search:
        search_key, score_key = jax.random.split(key)

        def allowed(wanted: Candidates) -> Candidates:
            discrete = jax.nn.softmax if make_legal else likeliest
            bounded = feasible(
                self.controls, by_kind(self.controls, lambda each: jnp.clip(each, -1, 1), discrete, wanted), last
            )
            return make_legal(bounded, score_key) if make_legal else bounded

        def safe_score(wanted: Candidates) -> Scores:
            if wanted.ndim != 3 or wanted.shape[::2] != carry.shape:
                raise ReverieError(f"score got the shape {wanted.shape}. Give it [horizon, candidates, action].")
            scores = score(allowed(wanted), score_key)
            return jnp.where(jnp.isfinite(scores), scores, -jnp.inf)

        best = self.search(safe_score, carry, carry[:, None][:, :0] if proposals is None else proposals, search_key)
        if jnp.shape(best) != carry.shape:
            raise ReverieError(f"search returned the shape {jnp.shape(best)}. Return one plan, as {carry.shape}.")
        plans = allowed(jnp.nan_to_num(best)[:, None])
        return Search(plans[:, 0], self.carried(plans[:, 0]), plans, safe_score(plans))
