"""How the problem and the cell change the learner from replay."""

from typing import NamedTuple

from reverie.core import Controls, Spec
from reverie.settings import Settings
from reverie.settings.declaring import Problem


class ReplayRules(NamedTuple):
    """With the defaults, a policy of format 1 acts as it did."""

    learns_noise: bool = False
    history_weight: float = 1.0
    """The scale at which the direct cell's last change and memory are read, beside its observation."""
    sees_reward: bool = False
    """The critics also read the last reward."""
    trusts_rollouts: bool = True
    """The critics learn from any rollouts too, and a plan is scored by its rollout alone."""
    windows_per_lesson: int = 4
    """Further windows in each update, which the model only reads, to give the critics fresh transitions."""


def rules_for(spec: Spec, settings: Settings) -> ReplayRules:
    is_direct = settings.model.cell == "direct"
    # Critics that see the same few windows again and again overrate the states after them. Encoding costs more.
    windows = 12 if is_direct else 4
    if settings.has_first_learner:
        return ReplayRules(windows_per_lesson=windows)
    # Novelty fades with every update, and only rollouts follow it in time.
    explores = settings.uncertainty.explore_steps > 0 and suits_imagination(spec.controls)
    return ReplayRules(
        learns_noise=True,
        # With contacts, the last change is mostly noise, from which a critic would explain each of its few rewards.
        history_weight=0.05,
        # A reward may tell what latents hardly show, such as a speed.
        sees_reward=not is_direct,
        # Latent rollouts soon lose a small, quick thing such as a ball, and critics that believed them would stop
        # improving. But without them, choices from text can settle on one option.
        trusts_rollouts=is_direct or explores or (bool(spec.controls.choices) and not spec.has_pictures),
        windows_per_lesson=windows,
    )


def suits_imagination(controls: Controls) -> bool:
    problem = Problem(continuous_actions=controls.continuous, has_discrete_actions=bool(controls.choices))
    return problem.suits_imagination
