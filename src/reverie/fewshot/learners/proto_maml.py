"""Proto-MAML (Triantafillou et al., 2020): MAML whose head starts as the prototypes."""

from typing import final

from reverie.fewshot.backbone import Images
from reverie.fewshot.learners.base import Members
from reverie.fewshot.learners.inner_loop import Head, InnerLoop
from reverie.fewshot.prototypes import as_linear_head, prototypes_of


@final
class ProtoMaml(InnerLoop):
    def first_head(self, examples: Images, members: Members) -> Head:
        features, _ = self.backbone(examples, members.any(axis=0))
        return as_linear_head(prototypes_of(features, members))
