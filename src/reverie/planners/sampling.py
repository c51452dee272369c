"""Planners that sample sequences of actions, score them, and refit the sampler to the best."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.ops.controls import by_kind, feasible, likeliest, with_gumbel_noise
from reverie.planners.base import BasePlanner, Candidates, MakeLegal, Plan, Score, Search
from reverie.settings import PlannerSettings


class SamplingPlanner(BasePlanner):
    """Continuous actions are sampled from a Gaussian, and discrete ones from their shares among the elites."""

    @abstractmethod
    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        """Weights of the elites, up to a factor, from finite scores sorted best first."""

    def plan(
        self,
        score: Score,
        carry: Plan,
        last: Float[Array, " action"],
        key: PRNGKeyArray,
        proposals: Float[Array, "horizon proposed action"] | None = None,
        make_legal: MakeLegal | None = None,
    ) -> Search:
        """Proposals compete in every iteration."""
        if proposals is None:
            proposals = jnp.zeros((len(carry), 0, len(last)))
        keys = jax.random.split(key, self.settings.iterations + 1)

        def refine(
            sampler: tuple[Array, Array], inputs: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            sampled = self.sample(*sampler, inputs[0], last, as_preferences=make_legal is not None)
            candidates = jnp.concatenate([jnp.nan_to_num(proposals), sampled], axis=1)
            if make_legal:
                candidates = self.layout.whole(make_legal(self.layout.split(candidates, "candidates", 1), inputs[1]))
            scores = self.layout.whole(score(self.layout.split(candidates, "candidates", 1), inputs[1]))
            return self.refit(candidates, scores, *sampler), (candidates, scores)

        noise = self.noise(keys[0], self.settings.candidates - proposals.shape[1])
        (mean, _), (tried, scores) = jax.lax.scan(refine, (carry, jnp.ones_like(carry)), (noise, keys[1:]))
        return Search(mean, self.carried(mean), tried.swapaxes(0, 1).reshape(len(mean), -1, len(last)), scores.ravel())

    def noise(self, key: PRNGKeyArray, count: int) -> Float[Array, "iterations horizon count action"]:
        shape = (self.settings.iterations, self.settings.horizon, count, self.controls.size)
        return jnp.einsum("its,isca->itca", _smoothers(self.settings), jax.random.normal(key, shape))

    def sample(
        self, mean: Plan, std: Plan, noise: Candidates, last: Float[Array, " action"], as_preferences: bool = False
    ) -> Candidates:
        """With `as_preferences`, the most preferred of any subset of the options is a sample from that subset."""

        def continuous(mean: Array, std: Array, noise: Array) -> Array:
            return jnp.clip(mean + std * noise, -1, 1)

        def discrete(shares: Array, std: Array, noise: Array) -> Array:
            perturbed = with_gumbel_noise(jnp.log(shares + std / shares.shape[-1] + 1e-6), noise)
            return jax.nn.softmax(perturbed) if as_preferences else likeliest(perturbed)

        return feasible(
            self.controls, by_kind(self.controls, continuous, discrete, mean[:, None], std[:, None], noise), last
        )

    def refit(
        self, candidates: Candidates, scores: Float[Array, " candidates"], mean: Plan, std: Plan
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


class CEM(SamplingPlanner):
    """The cross-entropy method (Rubinstein, 1999)."""

    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        return jnp.ones_like(scores)


class MPPI(SamplingPlanner):
    """Model-predictive path integral control (Williams et al., 2017), on the elites as in TD-MPC."""

    def weigh(self, scores: Float[Array, " elites"]) -> Float[Array, " elites"]:
        """exp((score - best) / (temperature x spread)), which does not depend on the reward's units."""
        spread = jnp.maximum(scores[0] - scores[-1], 1e-30)
        return jnp.exp((scores - scores[0]) / spread / self.settings.temperature)


def _smoothers(settings: PlannerSettings) -> Float[np.ndarray, "iterations horizon horizon"]:
    """The matrices that turn white noise into an autoregression of unit variance.

    The correlation halves with each iteration. Otherwise the sampler narrows before it can find a sharp turn.
    """
    steps = np.arange(settings.horizon)
    correlations = settings.plan_smoothing * 0.5 ** np.arange(settings.iterations)
    return np.linalg.cholesky(correlations[:, None, None] ** np.abs(steps[:, None] - steps)).astype(np.float32)
