"""The learners, by name."""

from reverie.fewshot.learners.base import Learner
from reverie.fewshot.learners.cross_transformer import CrossTransformer
from reverie.fewshot.learners.maml import Maml, ProtoMaml
from reverie.fewshot.learners.mixtures import Mixtures
from reverie.fewshot.learners.prototypes import Prototypes
from reverie.fewshot.settings import FewShotSettings, LearnerName
from reverie.seeding import generator_for

LEARNERS: dict[LearnerName, type[Learner]] = {
    "prototypes": Prototypes,
    "maml": Maml,
    "proto-maml": ProtoMaml,
    "mixtures": Mixtures,
    "cross-transformer": CrossTransformer,
}


def new_learner(settings: FewShotSettings, channels: int, seed: int) -> Learner:
    return LEARNERS[settings.learner](generator_for(seed, "few-shot weights"), settings, channels)
