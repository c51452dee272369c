"""How a component declares its settings: their meaning, their limits, and when they have an effect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

WITH_MODEL = ("guided", "planet", "meld")
EVERY_AGENT = (*WITH_MODEL, "on_policy", "rainbow")


@dataclass(frozen=True)
class Problem:
    """All that the choice of a recipe may depend on."""

    vector_size: int = 1
    """How many numbers are observed, outside pictures."""
    has_pictures: bool = False
    has_camera: bool = False
    """A point cloud's depth map is a picture too, but no camera's."""
    has_colour: bool = False
    has_text: bool = False
    has_rewards: bool = True
    continuous_actions: int = 1
    has_discrete_actions: bool = False
    players: int = 1
    from_logs: bool = False
    is_noisy: bool = False
    """Only logs are measured for it."""

    @property
    def suits_imagination(self) -> bool:
        """With several actuators, a policy exploits a small model's errors. Discrete actions need rollouts."""
        return self.has_discrete_actions or self.continuous_actions == 1


class Condition(NamedTuple):
    """What other settings must be for a setting to have an effect."""

    holds: Callable[["Settings"], object]
    reason: str
    """Completes "It has no effect ..."."""
    add: str = ""
    """A setting that would make it hold."""


class ProblemCondition(NamedTuple):
    """What the problem must be for a setting to have an effect."""

    holds: Callable[[Problem], object]
    reason: str
    unless: Condition | None = None
    """With such settings, it has an effect on any problem."""

    def is_met(self, problem: Problem, settings: "Settings") -> bool:
        return bool(self.holds(problem) or (self.unless and self.unless.holds(settings)))


COLLECTING = Condition(lambda s: s.learns_from != "logs", "in a fit, which has no environment")
FITTING = Condition(lambda s: s.learns_from == "logs", "outside a fit")
DIRECT = Condition(lambda s: s.model.cell == "direct", "outside the direct cell", 'cell="direct"')
PICTURES = ProblemCondition(lambda problem: problem.has_pictures, "as no picture is observed")
TEXT = ProblemCondition(lambda problem: problem.has_text, "as no text is observed")
REWARDS = ProblemCondition(lambda problem: problem.has_rewards, "as the logs have no rewards")


class Group:
    """The settings of one component, as a frozen dataclass."""

    agents: ClassVar[tuple[str, ...]] = WITH_MODEL
    """Those that read a setting, unless it names others."""
    needs: ClassVar[tuple[Condition | ProblemCondition, ...]] = ()
    """What all its settings need, besides their own conditions."""

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        """A message for each way in which these values clash with each other, or with the other groups'."""
        yield from ()


class Keywords(NamedTuple):
    """A dict that can be hashed, as a JSON object with sorted keys."""

    text: str = "{}"


def setting(
    default: Any,
    meaning: str,
    *needs: Condition | ProblemCondition,
    agents: tuple[str, ...] = (),
    usual: str = "",
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    fixed: bool = False,
) -> Any:
    """A dataclass field. A `fixed` setting shapes the weights or the episodes, so a resume cannot change it.

    `usual` lists, with spaces between them, the names that papers and other libraries give it.
    """
    limits = {"least": least, "above": above, "most": most, "below": below}
    facts = {"meaning": meaning, "needs": needs, "agents": agents, "usual": usual.split(), "fixed": fixed}
    return field(default=default, metadata=facts | limits)
