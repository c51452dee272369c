"""`reverie fewshot train`, `score` and `classify`."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.flags import Count, Folder, JsonFlag, Switch, shown
from reverie.cli.parsing import check_keywords, parse
from reverie.cli.setting_flags import extended, optional_flag
from reverie.errors import ReverieError
from reverie.fewshot.settings import ONLY_FOR, OPTIONS, LearnerName
from reverie.settings import Keywords

if TYPE_CHECKING:
    from reverie.fewshot.model import FewShotModel


@dataclass(frozen=True)
class Train:
    """Learn, from these classes, to tell new ones apart from a few examples."""

    classes: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="CLASSES")]
    """A folder or a zip of class folders."""
    learner: LearnerName = "prototypes"
    """How it adapts to the examples."""
    minutes: Annotated[float | None, shown()] = None
    """Wall time for this call, reading and compilation included."""
    updates: Count = None
    """Updates in all, over resumes. With no limit, it goes on until Ctrl-C."""
    seed: int = 0
    """Fixes the weights and the episodes."""
    out: Folder = None
    """The model's folder. The same one resumes. By default, a new one under runs/."""
    json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class Use:
    model: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODEL")]
    """The folder that training wrote."""
    test_inner_steps: Count = None
    """Steps on the examples, for maml and proto-maml. By default, as the model has it."""
    transductive: Annotated[bool | None, shown()] = None
    """Normalise queries by their own statistics. By default, as in training."""
    json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class Score(Use):
    """Measure the accuracy on random episodes, with a 95% confidence interval."""

    classes: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="CLASSES")]
    """A folder or a zip of class folders."""
    ways: int = 5
    """Classes in an episode."""
    shots: int = 1
    """Examples of each."""
    episodes: int = 600
    """Episodes to draw."""
    seed: int = 0
    """Fixes them."""
    include_trained: Switch = False
    """Keep the classes that have a name or a picture from training."""


@dataclass(frozen=True, kw_only=True)
class Classify(Use):
    """Tell which of the examples' classes each image belongs to."""

    examples: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="EXAMPLES")]
    """A folder or a zip of class folders, with a few pictures in each."""
    images: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="IMAGES...")]
    """A folder or a zip of pictures, or picture files."""


def run(arguments: Sequence[str]) -> None:
    action, *rest = arguments or ["--help"]
    if action in ("-h", "--help"):
        print("usage: reverie fewshot ACTION ...\n")
        print("\n".join(f"  {name:<10}{kind.__doc__}" for name, (kind, _) in _ACTIONS.items()))
        print("\nEach action has its own --help.")
    elif action in _ACTIONS:
        kind, act = _ACTIONS[action]
        parsed = parse(kind, f"fewshot {action}", rest)
        document, lines = act(parsed)
        print(json.dumps(document, allow_nan=False) if parsed.json else "\n".join(lines))
    else:
        raise ReverieError(f"There is no action {action!r}. Choose from {', '.join(_ACTIONS)}.")


def _train(parsed: Train) -> tuple[dict[str, Any], list[str]]:
    started = time.monotonic()
    from reverie.fewshot.training import train_from

    settings = {name: value for name in OPTIONS if (value := getattr(parsed, name)) is not None}
    check_keywords(settings, OPTIONS)
    limits = parsed.minutes, parsed.updates
    model = train_from(started, parsed.classes, parsed.learner, *limits, parsed.seed, parsed.out, settings)
    return {"out": str(model.run), "learner": model.learner, "updates": model.updates}, [str(model.run)]


def _score(parsed: Score) -> tuple[dict[str, Any], list[str]]:
    sizes = parsed.ways, parsed.shots, parsed.episodes
    score = _model(parsed).score(parsed.classes, *sizes, seed=parsed.seed, include_trained=parsed.include_trained)
    lines = [
        f"{score.ways}-way {score.shots}-shot accuracy {score.accuracy:.1%} (95% interval {score.interval[0]:.1%} to "
        f"{score.interval[1]:.1%}), over {score.episodes:,} episodes from {score.classes:,} classes"
    ]
    if score.left_out:
        lines.append(f"Left out {len(score.left_out):,} that the model was trained on; --include-trained keeps them.")
    return asdict(score), lines


def _classify(parsed: Classify) -> tuple[dict[str, Any], list[str]]:
    from reverie.fewshot.listing import pictures_among

    examples = Path(parsed.examples).resolve()
    if inside := [each for each in parsed.images if Path(each).is_dir() and examples in Path(each).resolve().parents]:
        raise ReverieError(f"{inside[0]} lies among the examples, so it would be a class itself. Move it out.")
    images = parsed.images[0] if len(parsed.images) == 1 else pictures_among(parsed.images)
    found = _model(parsed).classify(parsed.examples, images)
    rows = list(zip(found.files or images, found.labels, found.probabilities.tolist(), strict=True))
    listed = [{"file": file, "label": label, "probabilities": each} for file, label, each in rows]
    lines = [f"{file}\t{label}\t{max(each):.3f}" for file, label, each in rows]
    return {"classes": found.classes, "images": listed}, lines


def _model(parsed: Use) -> "FewShotModel":
    from reverie.fewshot.model import load
    from reverie.runtime.code_cache import keep_compiled_code

    keep_compiled_code()
    return load(parsed.model, test_inner_steps=parsed.test_inner_steps, transductive=parsed.transductive)


def _flag(name: str) -> tuple[str, Any, Any]:
    default = OPTIONS[name].field.default
    hints = [] if default is None or isinstance(default, Keywords) else [f"default: {default}"]
    hints += [f"for {' and '.join(ONLY_FOR[name])}"] if name in ONLY_FOR else []
    return optional_flag(OPTIONS[name], "; ".join(hints))


_ACTIONS: dict[str, tuple[type[Any], Callable[[Any], tuple[dict[str, Any], list[str]]]]] = {
    "train": (extended(Train, list(map(_flag, OPTIONS))), _train),
    "score": (Score, _score),
    "classify": (Classify, _classify),
}
