"""Prototypical networks (Snell et al., 2017): the nearest mean of a class's examples."""

from typing import final

from jaxtyping import Array, Float

from reverie.fewshot.backbone import Backbone, Images, Moments
from reverie.fewshot.learners.base import Learner, Logits, Members
from reverie.fewshot.prototypes import prototype_logits, prototypes_of

Head = Float[Array, "ways size"]


@final
class Prototypes(Learner):
    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Head]:
        features, moments = self.backbone(examples, members.any(axis=0))
        return self.backbone, moments, prototypes_of(features, members)

    def compare(self, head: Head, features: Float[Array, "images size"]) -> Logits:
        return prototype_logits(head, features)
