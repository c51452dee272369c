"""A diagonal Gaussian mixture for each class, fitted by differentiable steps of EM (Dempster et al., 1977)."""

import math
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.fewshot.backbone import Backbone, Images, Moments
from reverie.fewshot.learners.base import Learner, Logits, Members

# Keeps the gradient finite where a component explains nothing.
_LEAST_COUNT = 1e-6
# With one example of each class, this makes the logits those of prototypes.
_LEAST_VARIANCE = 0.5


class Mixture(NamedTuple):
    log_weights: Float[Array, "*mixtures components"]
    means: Float[Array, "*mixtures components size"]
    variances: Float[Array, "*mixtures components size"]


def fit_mixture(
    features: Float[Array, "examples size"],
    members: Bool[Array, " examples"],
    components: int,
    steps: int,
    least_variance: float,
) -> Mixture:
    """To the rows that are members. One example gives one Gaussian around it, with the least variance.

    The floor on the variances is a constraint under which each M step is exact, so no step lowers the likelihood.
    """
    means = _far_apart(features, members, components)
    start = Mixture(jnp.full(components, -math.log(components), means.dtype), means, least_variance + 0 * means)

    def step(mixture: Mixture, _: None) -> tuple[Mixture, None]:
        responsibilities = members[:, None] * jax.nn.softmax(_log_joint(mixture, features))
        counts = jnp.maximum(responsibilities.sum(axis=0), _LEAST_COUNT)
        shares = responsibilities / counts
        means = shares.T @ features
        variances = jnp.sum(shares[..., None] * (features[:, None] - means) ** 2, axis=0)
        return Mixture(jnp.log(counts / counts.sum()), means, jnp.maximum(variances, least_variance)), None

    return jax.lax.scan(step, start, length=steps)[0]


def log_likelihood(mixture: Mixture, features: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
    """log of the sum over components of w N(x; m, v), for one mixture."""
    return jax.nn.logsumexp(_log_joint(mixture, features), axis=-1)


def _log_joint(mixture: Mixture, features: Float[Array, "*batch size"]) -> Float[Array, "*batch components"]:
    squares = jnp.sum((features[..., None, :] - mixture.means) ** 2 / mixture.variances, axis=-1)
    return mixture.log_weights - 0.5 * (squares + jnp.sum(jnp.log(2 * math.pi * mixture.variances), axis=-1))


def _far_apart(
    features: Float[Array, "examples size"], members: Bool[Array, " examples"], count: int
) -> Float[Array, "count size"]:
    """The member farthest from the mean, then each time the one farthest from those chosen. It needs no key."""
    points = jax.lax.stop_gradient(features)
    gaps = jnp.sum((points - members @ points / jnp.maximum(members.sum(), 1)) ** 2, axis=1)
    chosen: list[Array] = []
    for _ in range(count):
        chosen.append(jnp.argmax(jnp.where(members, gaps, -1)))
        to_newest = jnp.sum((points - points[chosen[-1]]) ** 2, axis=1)
        gaps = jnp.minimum(gaps, to_newest) if len(chosen) > 1 else to_newest
    return features[jnp.stack(chosen)]


@final
class Mixtures(Learner):
    """A logit is a log-likelihood."""

    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Mixture]:
        features, moments = self.backbone(examples, members.any(axis=0))
        components, steps = self.settings.components, self.settings.em_steps
        mixtures = jax.vmap(lambda own: fit_mixture(features, own, components, steps, _LEAST_VARIANCE))(members)
        return self.backbone, moments, mixtures

    def compare(self, head: Mixture, features: Float[Array, "images size"]) -> Logits:
        return jax.vmap(log_likelihood, (0, None), 1)(head, features)
