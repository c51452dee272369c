"""The few-shot learners' settings. Each is one keyword in Python and one flag on the command line."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from reverie.errors import ReverieError
from reverie.settings.declaring import Keywords, setting
from reverie.settings.options import Option

LearnerName = Literal["prototypes", "maml", "proto-maml", "mixtures", "cross-transformer"]

DEFAULT_SIZE, MOST_WAYS, MOST_EXAMPLES = 32, 200, 1000


@dataclass(frozen=True)
class FewShotSettings:
    learner: LearnerName = "prototypes"

    size: int = setting(DEFAULT_SIZE, "Pictures are resized to squares of this side.", least=8, most=128, fixed=True)
    width: int = setting(64, "Channels of the convolutions; the first two have fewer.", least=4, most=512, fixed=True)
    ways: int = setting(20, "The most classes in a training episode.", least=2, most=MOST_WAYS, fixed=True)
    shots: int = setting(5, "The most examples of a class in a training episode.", least=1, most=MOST_EXAMPLES)
    examples: int = setting(20, "The most examples in a training episode, in all.", least=2, most=MOST_EXAMPLES)
    queries: int = setting(40, "The most pictures to classify in a training episode.", least=1, most=MOST_EXAMPLES)
    learning_rate: float = setting(3e-3, "The rate of the updates between episodes.", above=0)
    distortion: float = setting(
        1.5, "How far each training picture is shifted, tilted and stretched; 0 for not at all.", least=0, most=3
    )
    turn_classes: bool = setting(True, "In each episode, give all pictures of a class one quarter turn or mirroring.")
    transductive: bool = setting(False, "Normalise queries by their own statistics, so each influences the others.")
    stop_moment_gradients: bool = setting(False, "Treat the normalisation's means and variances as constants.")

    inner_steps: int = setting(5, "Steps on the examples, in training.", least=0, most=100)
    test_inner_steps: int | None = setting(
        None, "Steps on the examples, in scoring and classifying; by default twice inner_steps.", least=0, most=1000
    )
    inner_rate: float = setting(0.01, "The rate of those steps; for maml, 0.1 by default.", above=0)
    inner_optimiser: str = setting("sgd", "Their rule: any of Optax's, by name.")
    inner_optimiser_kwargs: Keywords = setting(Keywords(), "Keywords for that rule; as a flag, JSON.")
    inner_clip_norm: float = setting(0.0, "If not 0, the most that their gradient's norm may be.", least=0)
    second_order: bool = setting(False, "Differentiate through those steps.")
    adapt_norms: bool = setting(False, "Let those steps change the normalisation's scales and offsets too.")
    zero_head: bool = setting(True, "Start the head at zero; a learned one takes at most `ways` classes.", fixed=True)

    components: int = setting(2, "Gaussians for each class.", least=1, most=16)
    em_steps: int = setting(3, "Steps of EM.", least=1, most=100)

    recompute: bool = setting(True, "Recompute each query's attention for the gradient, which bounds memory.")


LEARNER_NAMES: tuple[LearnerName, ...] = get_args(LearnerName)
OPTIONS = {each.name: Option("fewshot", each) for each in fields(FewShotSettings) if each.metadata}

_INNER_LOOP = [name for name in OPTIONS if "inner_" in name] + ["second_order", "adapt_norms"]
ONLY_FOR: dict[str, tuple[LearnerName, ...]] = {
    **dict.fromkeys(_INNER_LOOP, ("maml", "proto-maml")),
    "zero_head": ("maml",),
    "components": ("mixtures",),
    "em_steps": ("mixtures",),
    "recompute": ("cross-transformer",),
}


def defaults_of(learner: LearnerName) -> FewShotSettings:
    """MAML's head starts from nothing, so it needs longer steps than one that starts as the prototypes."""
    return FewShotSettings(learner, inner_rate=0.1) if learner == "maml" else FewShotSettings(learner)


def with_changes(settings: FewShotSettings, values: Mapping[str, Any]) -> FewShotSettings:
    for name in values:
        if name not in OPTIONS:
            near = difflib.get_close_matches(name, OPTIONS, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "See `reverie fewshot train --help`."
            raise ReverieError(f"There is no setting {name!r}. {remedy}")
        if name not in values_of(settings):
            raise ReverieError(
                f"{name} has no effect on the learner {settings.learner}. Leave it out, or train "
                f"{' or '.join(ONLY_FOR[name])}."
            )
    settings = replace(settings, **{name: OPTIONS[name].checked(value) for name, value in values.items()})
    _check_together(settings)
    return settings


def values_of(settings: FewShotSettings) -> dict[str, Any]:
    """Those that this learner uses, as JSON holds them."""
    used = {name: getattr(settings, name) for name in OPTIONS if settings.learner in ONLY_FOR.get(name, LEARNER_NAMES)}
    return {name: json.loads(value.text) if isinstance(value, Keywords) else value for name, value in used.items()}


def _check_together(settings: FewShotSettings) -> None:
    if settings.examples < settings.ways:
        raise ReverieError(f"{settings.examples} examples cannot cover {settings.ways} ways. Raise examples.")
    if settings.examples < 2 * settings.shots:
        raise ReverieError(
            f"{settings.examples} examples cannot hold two classes of {settings.shots} shots. Raise examples."
        )
    if settings.learner == "maml" and 0 in (settings.inner_steps, settings.test_inner_steps):
        raise ReverieError("With no inner step, maml never sees the examples. Give at least 1, or train proto-maml.")
    if not (settings.inner_steps or settings.test_inner_steps):
        plain = replace(defaults_of(settings.learner), inner_steps=0, test_inner_steps=settings.test_inner_steps)
        if idle := [name for name in _INNER_LOOP if getattr(settings, name) != getattr(plain, name)]:
            raise ReverieError(f"{idle[0]} has no effect without an inner step. Leave it out, or raise inner_steps.")
    if settings.second_order and not settings.inner_steps:
        raise ReverieError("second_order has no effect without an inner step. Leave it out, or raise inner_steps.")
