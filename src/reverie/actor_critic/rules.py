"""How the problem's shape changes the learner from replay."""

from typing import NamedTuple

from reverie.core import Spec
from reverie.settings import Settings


class ReplayRules(NamedTuple):
    """The defaults are those of the learner that format 1 stored."""

    learns_noise: bool = False
    history_weight: float = 1.0
    """The scale at which the direct cell's last change and memory are read, beside its observation."""
    sees_reward: bool = False
    """The critics also read the last reward."""
    trusts_rollouts: bool = True
    """The critics learn from any rollouts too, and a plan is scored by its rollout alone."""
    windows_per_lesson: int = 0
    """Further windows in each update, which the model only reads, to give the critics fresh transitions."""


def rules_for(spec: Spec, settings: Settings) -> ReplayRules:
    if settings.has_first_learner:
        return ReplayRules()
    has_pictures = any(each.kind == "image" for each in spec.predicted)
    return ReplayRules(
        learns_noise=True,
        # With contacts, the last change is mostly noise, from which a critic would explain each of its few rewards.
        history_weight=0.05,
        # A reward may tell what pictures hardly show, such as a speed.
        sees_reward=has_pictures,
        # Rollouts of pictures soon lose a small, quick thing such as a ball, and critics that believed them would stop
        # improving. But novelty fades with every update, and only rollouts follow it in time.
        trusts_rollouts=not has_pictures or settings.uncertainty.explore_steps > 0,
        # Critics that see the same few windows again and again overrate the states after them. Encoding costs more.
        windows_per_lesson=12 if settings.model.cell == "direct" else 4,
    )
