"""Training a few-shot learner."""

import contextlib
import itertools
import signal
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reverie.errors import ReverieError
from reverie.fewshot.classes import Classes, as_classes, fingerprints, with_at_least
from reverie.fewshot.episodes import Pictures
from reverie.fewshot.learners import new_learner
from reverie.fewshot.learning import TrainState, update
from reverie.fewshot.model import FewShotModel, load
from reverie.fewshot.settings import LEARNER_NAMES, OPTIONS, LearnerName, defaults_of, values_of, with_changes
from reverie.fewshot.storage import RunConfig, save, stored_fingerprints
from reverie.nn.naming import with_arrays
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import PathLike, RunFolder
from reverie.runs.progress import Progress, clock, say
from reverie.runtime.code_cache import keep_compiled_code
from reverie.runtime.interrupts import Interrupts
from reverie.settings.options import checked_choice, checked_number
from reverie.setup.budget import Budget

_SAVE_SECONDS, _FINISHING_SECONDS, _RECENT_EPISODES = 60.0, 1.0, 100


def train(
    classes: Any,
    *,
    learner: LearnerName = "prototypes",
    minutes: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    **settings: Any,
) -> FewShotModel:
    """Learn, from these classes, to tell new ones apart from a few examples.

    Args:
        classes: A folder or a zip of class folders, what `read_classes` gives, or a dict from names to pictures.
        learner: "prototypes", "maml", "proto-maml", "mixtures" or "cross-transformer".
        minutes: Wall time for this call, reading and compilation included.
        updates: Updates in all, over resumes. Each takes one episode.
        seed: Fixes the weights and the episodes.
        out: The model's folder. The same one resumes; None makes a new one under `runs/`.
        settings: Named as in `reverie fewshot train --help`.

    With no limit, training goes on until Ctrl-C, which saves and returns. SIGTERM saves and exits.
    """
    return train_from(time.monotonic(), classes, learner, minutes, updates, seed, out, settings)


def train_from(
    started: float,
    classes: Any,
    learner: LearnerName,
    minutes: float | None,
    updates: int | None,
    seed: int,
    out: PathLike | None,
    settings: Mapping[str, Any],
) -> FewShotModel:
    """`minutes` count from `started`, so that the command can include its imports."""
    budget = Budget(
        steps=None,
        seconds=None if minutes is None else 60 * checked_number("minutes", minutes, whole=False, above=0),
        started=started,
        updates=None if updates is None else checked_number("updates", updates, whole=True, least=1),
    )
    checked_choice("learner", learner, LEARNER_NAMES)
    seed = checked_number("seed", seed, whole=True, least=0)
    folder = RunFolder.at(_unused_folder(learner) if out is None else out)
    if not (earlier := RunConfig.read(folder)):
        _check_is_unused(folder)
    elif (earlier.settings.learner, earlier.seed) != (learner, seed):
        raise _other_model(folder, f"is {earlier.settings.learner} with seed {earlier.seed}, not {learner} with {seed}")
    start = defaults_of(learner)
    start = replace(start, size=classes.size) if isinstance(classes, Classes) else start
    chosen = with_changes(earlier.settings if earlier else start, settings)
    found = as_classes(classes, chosen.size)
    say(f"Read {found}")
    usable = with_at_least(2, found)
    _check_enough(usable, settings)
    config = RunConfig(chosen, seed, found.channels, tuple(usable))
    state = TrainState.starting_from(new_learner(chosen, found.channels, seed))
    keep_compiled_code()
    with Interrupts() as interrupts, folder.held():
        _train_in(folder, config, state, [usable[name] for name in sorted(usable)], budget, interrupts)
    if interrupts.received == signal.SIGTERM:
        raise SystemExit(0)
    return load(folder.path)


def _train_in(
    folder: RunFolder,
    config: RunConfig,
    state: TrainState,
    classes: Sequence[Pictures],
    budget: Budget,
    interrupts: Interrupts,
) -> None:
    checkpoints, known = CheckpointFolder(folder.checkpoints), set[bytes]().union(*map(fingerprints, classes))
    done = 0
    if not (earlier := RunConfig.read(folder)):
        _check_is_unused(folder)
    elif checkpoint := checkpoints.latest():
        _check_resumes(folder, earlier, config, known == stored_fingerprints(checkpoint))
        state, done = with_arrays(state, checkpoint.arrays), checkpoint.updates
    if budget.updates and done >= budget.updates:
        if earlier and earlier.settings != config.settings:
            raise ReverieError(f"{folder.path} has made its updates, so new settings would do nothing. Raise updates.")
        return say(f"This model has already made {done:,} updates. Raise updates to go on.")
    if not budget.has_limit:
        say("With no limit of minutes or updates, training goes on until Ctrl-C.")

    def keep() -> float:
        # Written only now, so that settings that fail at once leave no folder that insists on them.
        config.write(folder)
        save(checkpoints, state, done, known)
        return time.monotonic()

    saved_at, accuracies = time.monotonic(), deque[float](maxlen=_RECENT_EPISODES)
    with contextlib.closing(Progress()) as progress:
        progress.show("Compiling")
        while True:
            began = time.monotonic()
            state, scores = update(state, classes, config.seed, done)
            loss, accuracy = np.asarray(scores)
            if not np.isfinite(loss):
                rates = " or ".join(name for name in values_of(config.settings) if name.endswith("_rate"))
                raise ReverieError(f"Update {done + 1:,} gave NaN or infinity, and was not saved. Lower {rates}.")
            # The first update's time is mostly compilation, which the next will not need.
            needed = _FINISHING_SECONDS + (time.monotonic() - began if accuracies else 0)
            done += 1
            accuracies.append(accuracy)
            if interrupts.received or done == budget.updates or budget.seconds_left < needed:
                break
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                saved_at = keep()
            if progress.is_due:
                left = "" if budget.seconds is None else f" | {clock(budget.seconds_left)} left"
                progress.show(f"{done:,} updates | training accuracy {np.mean(accuracies):.1%}{left}")
    keep()
    ending = "Interrupted, and saved" if interrupts.received else "Saved"
    return say(f"{ending} after {done:,} updates in {folder.path}")


def _check_enough(usable: Mapping[str, Pictures], given: Mapping[str, Any]) -> None:
    if len(usable) < 2:
        raise ReverieError("Training needs two classes with two pictures each. Give more.")
    if given.get("ways", 0) > len(usable):
        raise ReverieError(f"ways is {given['ways']}, and there are {len(usable)} classes to train on. Lower it.")
    if given.get("shots", 0) >= (most := max(map(len, usable.values()))):
        raise ReverieError(f"shots is {given['shots']}, which leaves no query of {most} pictures a class. Lower it.")


def _check_resumes(folder: RunFolder, earlier: RunConfig, now: RunConfig, has_same_pictures: bool) -> None:
    before, after = values_of(earlier.settings), values_of(now.settings)
    for name in before:
        if OPTIONS[name].fixed and before[name] != after[name]:
            raise _other_model(folder, f"has {name} {before[name]}, not {after[name]}")
    if differing := sorted({*earlier.classes} ^ {*now.classes}):
        raise _other_model(folder, f"was trained on other classes ({differing[0]} is in only one of the two sets)")
    if not has_same_pictures or earlier.channels != now.channels:
        raise _other_model(folder, "was trained on other pictures of these classes")


def _other_model(folder: RunFolder, difference: str) -> ReverieError:
    return ReverieError(f"The model in {folder.path} {difference}. Resume it as it was, or choose another out.")


def _check_is_unused(folder: RunFolder) -> None:
    if folder.settings.exists():
        raise ReverieError(f"{folder.path} holds a run that is not a few-shot learner's. Choose another out.")
    folder.check_is_free(folder.checkpoints, config=folder.fewshot.name)


def _unused_folder(learner: str) -> Path:
    return next(path for count in itertools.count(1) if not (path := Path("runs", f"{learner}-{count}")).exists())
