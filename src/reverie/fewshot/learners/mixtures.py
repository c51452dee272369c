"""A Gaussian mixture for each class, fitted to its examples by EM. A logit is a log-likelihood."""

from typing import final

import jax
from jaxtyping import Array, Float

from reverie.fewshot.backbone import Backbone, Images, Moments
from reverie.fewshot.learners.base import Learner, Logits, Members
from reverie.fewshot.mixtures import Mixture, fit_mixture, log_likelihood

# With one example of each class, this makes the logits those of prototypes.
_LEAST_VARIANCE = 0.5


@final
class Mixtures(Learner):
    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Mixture]:
        features, moments = self.backbone(examples, members.any(axis=0))
        components, steps = self.settings.components, self.settings.em_steps
        mixtures = jax.vmap(lambda own: fit_mixture(features, own, components, steps, _LEAST_VARIANCE))(members)
        return self.backbone, moments, mixtures

    def compare(self, head: Mixture, features: Float[Array, "images size"]) -> Logits:
        return jax.vmap(log_likelihood, (0, None), 1)(head, features)
