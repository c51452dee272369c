"""Choosing the checkpoints to score: those that are named, all, or each that a live run saves."""

import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from reverie.runs.checkpoints import Checkpoint, CheckpointFolder, Saved, Which, best_of
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say, short_number

_POLL_SECONDS = 0.25
# Training and its watcher are often started together, and training makes its folder only after importing.
_SECONDS_TO_START = 120.0


def checkpoint_of(folder: RunFolder, which: Which | None) -> Checkpoint:
    """None asks for a fit's best, and otherwise for the latest, unless that has tested clearly worse than the best."""
    checkpoints = CheckpointFolder(folder.checkpoints)
    if which is not None:
        return checkpoints.chosen(which)
    latest, best = checkpoints.chosen("latest"), checkpoints.best()
    found = identified.identification if (identified := checkpoints.identified()) else None
    if (found and found.is_chosen) or (best and RunConfig.read(folder.settings).settings.learns_from == "logs"):
        return checkpoints.chosen("best")
    if best and best.test and latest.test and latest.test.is_clearly_below(best.test):
        returns = " against ".join(short_number(statistics.fmean(each.returns)) for each in (latest.test, best.test))
        say(f"The latest test was clearly worse than the best ({returns}), so the best checkpoint is taken.")
        return best
    return latest


def describe_checkpoint(checkpoint: Checkpoint) -> str:
    """In words. The checkpoint must have been read from a run."""
    assert checkpoint.file
    if checkpoint.identification:
        return "the identified state-space model"
    checkpoints = CheckpointFolder(checkpoint.file.parent)
    files = checkpoints.files()
    named = {"latest": files[-1], "best": best_of(files)}
    kind = " and ".join(name for name, saved in named.items() if saved and saved.path == checkpoint.file)
    return f"the {kind or 'earlier'} checkpoint, of step {checkpoint.steps:,} and update {checkpoint.updates:,}"


def select_checkpoints(folder: RunFolder, choices: Sequence[Which | Literal["all"]]) -> list[Checkpoint]:
    """Oldest first. They are read at once, so that a live run cannot prune one that is still to be scored."""
    checkpoints = CheckpointFolder(folder.checkpoints)
    found: list[Checkpoint] = []
    if not choices:
        return [checkpoint_of(folder, None)]
    for choice in choices:
        if choice == "all":
            found += filter(None, map(checkpoints.read, checkpoints.files()))
        found.append(checkpoints.chosen("latest" if choice == "all" else choice))
    return sorted(_distinct(found), key=_position)


def watch_checkpoints(folder: RunFolder) -> Iterator[Checkpoint]:
    """Each checkpoint that is still there when its turn comes, until training has ended and none is left."""
    return _distinct(_as_saved(folder))


def wait_for_start(folder: RunFolder) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    if not folder.settings.is_file():
        say(f"Waiting for a run to start in {folder.path}")
    while not folder.settings.is_file() and (folder.is_training or time.monotonic() < deadline):
        time.sleep(_POLL_SECONDS)


def _as_saved(folder: RunFolder) -> Iterator[Checkpoint]:
    checkpoints = CheckpointFolder(folder.checkpoints)
    seen: set[Saved] = set()
    has_said = has_found = False
    while True:
        # Asked before looking, as training saves its last checkpoint before it ends.
        is_training = folder.is_training
        if unseen := [saved for saved in checkpoints.files() if saved not in seen]:
            seen.add(unseen[0])
            if checkpoint := checkpoints.read(unseen[0]):
                has_said, has_found = False, True
                yield checkpoint
        elif is_training:
            if not has_said:
                say(f"Waiting for the {'next' if has_found else 'first'} checkpoint")
            has_said = True
            time.sleep(_POLL_SECONDS)
        else:
            break
    if not has_found:
        yield checkpoints.chosen("latest")


def _distinct(checkpoints: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
    seen = set()
    for checkpoint in checkpoints:
        if _position(checkpoint) not in seen:
            seen.add(_position(checkpoint))
            yield checkpoint


def _position(checkpoint: Checkpoint) -> tuple[int, int]:
    return checkpoint.steps, checkpoint.updates
