"""A trained learner as users get it."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from reverie.errors import ReverieError
from reverie.fewshot.backbone import Present, as_images
from reverie.fewshot.classes import as_classes, fingerprints, has_colour, with_at_least
from reverie.fewshot.decoding import as_pictures, with_channels
from reverie.fewshot.episodes import Labelled, Pictures, label_and_pad, scoring_episode
from reverie.fewshot.learners import new_learner
from reverie.fewshot.learners.base import Adapted, Learner, Logits
from reverie.fewshot.settings import MOST_EXAMPLES, MOST_WAYS, with_changes
from reverie.fewshot.storage import RunConfig, stored_fingerprints
from reverie.jax_settings import jit
from reverie.nn.naming import with_arrays
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import PathLike, RunFolder
from reverie.runs.progress import Progress
from reverie.runs.scores import confidence_interval
from reverie.seeding import generator_for
from reverie.settings.options import checked_choice, checked_number

_QUERIES_PER_CLASS, _IMAGES_PER_CALL = 5, 32


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]
    """Of 95% confidence, over the episodes that these classes can give."""
    ways: int
    shots: int
    episodes: int
    classes: int
    """How many the episodes were drawn from."""
    left_out: tuple[str, ...]
    """The classes that the model was trained on, unless they were included."""


@dataclass(frozen=True, eq=False)
class Classification:
    labels: tuple[str, ...]
    """The likeliest class of each image."""
    probabilities: Float[np.ndarray, "images classes"]
    classes: tuple[str, ...]
    files: tuple[str, ...] | None
    """Each image's file, where they were given as one path."""


class FewShotModel:
    def __init__(self, folder: RunFolder, changes: Mapping[str, Any]) -> None:
        config = RunConfig.read(folder)
        if config is None and folder.settings.is_file():
            raise ReverieError(f"{folder.path} holds a run, and no few-shot learner. Use reverie.load.")
        if config is None:
            reason = f"has no {folder.fewshot.name}" if folder.path.exists() else "does not exist"
            raise ReverieError(f"{folder.path} {reason}. Give the folder that `reverie fewshot train` wrote.")
        checkpoint = CheckpointFolder(folder.checkpoints).chosen("latest")
        template = new_learner(with_changes(config.settings, changes), config.channels, config.seed)
        self._learner = with_arrays({"weights": template}, checkpoint.arrays)["weights"]
        self._config, self._fingerprints = config, stored_fingerprints(checkpoint)
        self.run: Path = folder.path
        self.learner: str = config.settings.learner
        self.size: int = config.settings.size
        self.updates: int = checkpoint.updates

    def score(
        self,
        classes: Any,
        ways: int = 5,
        shots: int = 1,
        episodes: int = 600,
        *,
        seed: int = 0,
        include_trained: bool = False,
    ) -> Score:
        """The mean accuracy over random episodes, each with up to five queries of a class.

        Args:
            classes: A path, what `read_classes` gives, or a dict from names to pictures.
            ways: Classes in an episode.
            shots: Examples of each.
            episodes: Episodes to draw.
            seed: Fixes them.
            include_trained: Keep the classes that have a name or a picture from training.
        """
        ways = checked_number("ways", ways, whole=True, least=2)
        shots = checked_number("shots", shots, whole=True, least=1)
        episodes = checked_number("episodes", episodes, whole=True, least=2, most=1_000_000)
        rng = generator_for(checked_number("seed", seed, whole=True, least=0), "few-shot score")
        checked_choice("include_trained", include_trained, (True, False))
        self._check_episode(ways, ways * shots)
        given = self._conform(as_classes(classes, self.size))
        trained = {} if include_trained else {name: None for name, each in given.items() if self._knows(name, each)}
        usable = with_at_least(shots + 1, {name: each for name, each in given.items() if name not in trained})
        if len(usable) < ways:
            new = "new " if trained else ""
            other = f", or include the {len(trained):,} that the model was trained on (include_trained)" if new else ""
            raise ReverieError(
                f"Only {len(usable):,} {new}classes have {shots + 1} pictures or more. "
                f"Give more classes or fewer ways or shots{other}."
            )
        pool, accuracies = list(usable.values()), list[float]()
        with contextlib.closing(Progress()) as progress:
            for number in range(episodes):
                if progress.is_due:
                    progress.show(f"Scoring: {number:,}/{episodes:,} episodes")
                examples, (queries, members) = scoring_episode(rng, pool, ways, shots, _QUERIES_PER_CLASS)
                logits = _finite(_logits(self._learner, _adapt(self._learner, examples), queries, members.any(axis=0)))
                accuracies.append(members[logits.argmax(axis=1), np.arange(len(queries))].sum() / members.sum())
        low, high = np.clip(confidence_interval(accuracies) or (0, 1), 0, 1).tolist()
        return Score(float(np.mean(accuracies)), (low, high), ways, shots, episodes, len(usable), tuple(trained))

    def classify(self, examples: Any, images: Any) -> Classification:
        """Tell which of the examples' classes each image belongs to.

        Args:
            examples: A path, what `read_classes` gives, or a dict from names to pictures.
            images: A folder, a zip or a file, or a list of files, Pillow images or arrays.
        """
        shown = list((classes := self._conform(as_classes(examples, self.size))).values())
        count = sum(map(len, shown))
        self._check_episode(len(shown), count)
        pictures, files = as_pictures(images, self.size, "images")
        (pictures,) = self._conform({"images": pictures}).values()
        together = self._learner.settings.transductive
        if together and not 2 <= len(pictures) <= MOST_EXAMPLES:
            raise ReverieError(
                f"A transductive model normalises 2 to {MOST_EXAMPLES:,} images together, not {len(pictures):,}. "
                "Give that many, or turn transductive off."
            )
        adapted, logits = _adapt(self._learner, label_and_pad(shown, len(shown), count)), []
        room = len(pictures) if together else _IMAGES_PER_CALL
        for first in range(0, len(pictures), room):
            padded, (present,) = label_and_pad([pictures[first : first + room]], 1, room)
            logits.append(_finite(_logits(self._learner, adapted, padded, present))[present])
        names, probabilities = tuple(classes), softmax(np.concatenate(logits), axis=1)
        return Classification(tuple(names[each] for each in probabilities.argmax(axis=1)), probabilities, names, files)

    def __repr__(self) -> str:
        return f"<{self.learner} after {self.updates:,} updates, in {self.run}>"

    def _conform(self, classes: Mapping[str, Pictures]) -> dict[str, Pictures]:
        channels = self._config.channels
        if channels == 1 and any(map(has_colour, classes.values())):
            warnings.warn("This model learned from grey pictures, so it sees these in grey too.", stacklevel=3)
        return {name: with_channels(pictures, channels) for name, pictures in classes.items()}

    def _knows(self, name: str, pictures: Pictures) -> bool:
        return name in self._config.classes or not self._fingerprints.isdisjoint(fingerprints(pictures))

    def _check_episode(self, ways: int, examples: int) -> None:
        if ways > MOST_WAYS or examples > MOST_EXAMPLES:
            raise ReverieError(
                f"The limits are {MOST_WAYS} classes and {MOST_EXAMPLES:,} examples at once, and these are "
                f"{ways:,} and {examples:,}. Give fewer."
            )
        if ways > (self._learner.most_ways or ways):
            raise ReverieError(
                f"This model's head was learned for {self._learner.most_ways} classes, not {ways}. Give fewer, or "
                "train with zero_head."
            )


def load(folder: PathLike, *, test_inner_steps: int | None = None, transductive: bool | None = None) -> FewShotModel:
    """The learner that training left in this folder. A keyword that is given replaces the stored setting."""
    changes = {"test_inner_steps": test_inner_steps, "transductive": transductive}
    return FewShotModel(RunFolder.at(folder), {name: value for name, value in changes.items() if value is not None})


@jit()
def _adapt(learner: Learner, examples: Labelled) -> Adapted:
    return learner.adapt(as_images(jnp.asarray(examples.pictures)), jnp.asarray(examples.members), testing=True)


@jit()
def _logits(learner: Learner, adapted: Adapted, queries: Array, present: Present) -> Logits:
    return learner.logits(adapted, as_images(queries), present)


def _finite(logits: Logits) -> Float[np.ndarray, "images ways"]:
    if not np.isfinite(values := np.asarray(logits, np.float64)).all():
        raise ReverieError("Adapting to these examples gave NaN or infinity. Lower test_inner_steps or inner_rate.")
    return values
