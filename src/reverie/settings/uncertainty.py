"""The settings of exploring by disagreement, of calibration and of sampled last layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reverie.settings.agents import ONE_TASK
from reverie.settings.declaring import COLLECTING, REWARDS, Condition, Group, setting
from reverie.settings.learning import RANDOM_WINDOWS

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

LastLayerMethod = Literal["sgd", "sgld", "preconditioned", "bootstrap", "variational"]

DISAGREEMENT = Condition(
    lambda s: s.model.members > 1 or s.uncertainty.probes, "without several members or probes", "members=5"
)
SAMPLED_HEADS = Condition(
    lambda s: s.uncertainty.last_layer != "none", "without a last_layer method", 'last_layer="sgld"'
)
_EXPLORING = Condition(lambda s: s.uncertainty.explore_steps, "when explore_steps is 0")
_PROBED = Condition(
    lambda s: s.model.members == 1 or s.uncertainty.explore_steps, "beside several members, except to explore"
)


@dataclass(frozen=True)
class UncertaintySettings(Group):
    probes: int = setting(
        0,
        "Small networks that predict the next embedding, and disagree where data is scarce.",
        _PROBED,
        least=0,
        most=64,
        fixed=True,
    )
    explore_steps: int = setting(
        0,
        "Environment steps for which disagreement stands in for the reward.",
        COLLECTING,
        agents=ONE_TASK,
        least=0,
        most=2**30,
    )
    newer_share: float = setting(
        0.7,
        "After those, the most of each batch that is kept for later episodes.",
        COLLECTING,
        _EXPLORING,
        *RANDOM_WINDOWS,
        agents=ONE_TASK,
        least=0,
        most=1,
    )
    calibrate: bool = setting(True, "At the end, fit the spread of forecasts to held-out or test episodes.")
    last_layer: Literal["none", LastLayerMethod] = setting(
        "none", "At the end, sample the last layers of the reward and continuation heads by this method.", REWARDS
    )
    last_layer_samples: int = setting(32, "Samples of each of those layers.", SAMPLED_HEADS, least=2, most=1024)

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if self.probes == 1:
            yield "One probe has none to disagree with. Set probes to 0, or to 2 or more."
        if self.explore_steps and settings.learns_from == "logs":
            yield "A fit has no environment to explore. Use train, or another preset with explore_steps at 0."
        if self.explore_steps and not self.probes:
            yield "Exploring follows the probes' disagreement. Set probes to 5, or use the explore preset."
