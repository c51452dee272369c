"""What every planner does: sample action sequences, score them, and refit the sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.settings import PlannerSettings

Plan = Float[Array, "horizon action"]
Score = Callable[[Float[Array, "horizon candidates action"], PRNGKeyArray], Float[Array, " candidates"]]


@dataclass(frozen=True)
class Planner(ABC):
    """Maximises a score over action sequences in [-1, 1]. It never sees a model."""

    settings: PlannerSettings

    @abstractmethod
    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        """Weights of the elites, up to a factor, from finite scores sorted best first."""

    def initial(self, action_size: int) -> Plan:
        """The carry at the start of an episode."""
        return jnp.zeros((self.settings.horizon, action_size))

    def plan(
        self,
        score: Score,
        carry: Plan,
        key: PRNGKeyArray,
        proposals: Float[Array, "horizon proposed action"] | None = None,
    ) -> tuple[Plan, Plan]:
        """The best sequence found, and the next decision's carry. Proposals compete in every iteration."""
        settings = self.settings
        horizon, action_size = carry.shape
        if proposals is None:
            proposals = jnp.zeros((horizon, 0, action_size))
        keys = jax.random.split(key, settings.iterations + 1)
        shape = (settings.iterations, horizon, settings.candidates - proposals.shape[1], action_size)
        noise = jnp.einsum("its,isca->itca", _smoothers(settings), jax.random.normal(keys[0], shape))

        def refine(sampler: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            (mean, std), (step_noise, score_key) = sampler, inputs
            sampled = mean[:, None] + std[:, None] * step_noise
            candidates = jnp.clip(jnp.nan_to_num(jnp.concatenate([proposals, sampled], axis=1)), -1, 1)
            return self._refit(candidates, score(candidates, score_key), mean, std), None

        (mean, _), _ = jax.lax.scan(refine, (carry, jnp.ones_like(carry)), (noise, keys[1:]))
        shifted = jnp.concatenate([mean[1:], mean[-1:]])
        return mean, shifted if settings.warm_start else self.initial(action_size)

    def _refit(
        self,
        candidates: Float[Array, "horizon candidates action"],
        scores: Float[Array, " candidates"],
        mean: Plan,
        std: Plan,
    ) -> tuple[Plan, Plan]:
        best, chosen = jax.lax.top_k(jnp.where(jnp.isfinite(scores), scores, -jnp.inf), self.settings.elites)
        usable = jnp.isfinite(best)
        worst = jnp.min(jnp.where(usable, best, best[0]))
        weights = jnp.where(usable, self.weigh(jnp.where(usable, best, worst)), 0)
        weights = (weights / jnp.sum(weights))[:, None]
        elites = candidates[:, chosen]
        new_mean = jnp.sum(weights * elites, axis=1)
        new_std = jnp.sqrt(jnp.sum(weights * (elites - new_mean[:, None]) ** 2, axis=1))
        return jnp.where(usable[0], new_mean, mean), jnp.where(usable[0], new_std, std)


def _smoothers(settings: PlannerSettings) -> Float[np.ndarray, "iterations horizon horizon"]:
    """The matrices that turn white noise into an autoregression of unit variance.

    The correlation halves with each iteration. Otherwise the sampler narrows before it can find a sharp turn.
    """
    steps = np.arange(settings.horizon)
    correlations = settings.plan_smoothing * 0.5 ** np.arange(settings.iterations)
    return np.linalg.cholesky(correlations[:, None, None] ** np.abs(steps[:, None] - steps)).astype(np.float32)
