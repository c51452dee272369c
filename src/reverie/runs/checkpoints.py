"""Checkpoints: one safetensors file each, numbered in the order of saving."""

import contextlib
import json
import math
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Shaped

from reverie.errors import ReverieError
from reverie.files import remove, write_atomically
from reverie.runs.config import check_version

FORMAT_VERSION = 2
# The fields that a file holds under their own names, so none of them can be renamed.
_COUNTERS = ("steps", "episodes", "last_episode_file", "updates", "updates_owed", "seconds")

_IDENTIFIED = "identified.safetensors"

Which = Literal["latest", "best"] | int


# A fall of the test return is clear beyond so many standard errors: of both tests, or of the better one alone.
_POOLED_ERRORS, _OWN_ERRORS = 3, 10
# Falls as shares of the return: the least that counts, the same for single episodes, and one too large to be noise.
_LEAST_FALL, _LEAST_FALL_OF_ONE, _COLLAPSE = 0.05, 0.25, 0.75


class Test(NamedTuple):
    """A measurement of the weights after so many updates. Higher is better."""

    updates: int
    returns: list[float]
    basis: str = ""
    """A hash of what it was measured on. Only tests with the same basis can be compared."""

    def is_clearly_below(self, other: "Test") -> bool:
        ours, theirs = np.array(self.returns), np.array(other.returns)
        count, fall = min(len(ours), len(theirs)), theirs.mean() - ours.mean()
        if count < 2:
            return bool(fall > _LEAST_FALL_OF_ONE * abs(theirs.mean()))
        margin = _POOLED_ERRORS * math.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / count)
        if ours.max() < theirs.min():
            # Two episodes say little of the noise, and weights that have collapsed often vary widely too.
            collapse = _COLLAPSE * max(abs(ours.mean()), abs(theirs.mean()))
            margin = min(margin, _OWN_ERRORS * math.sqrt(2 * theirs.var(ddof=1) / count), collapse)
        return bool(fall > max(margin, _LEAST_FALL * abs(theirs.mean())))


class Identification(NamedTuple):
    """What a fit's search among state-space models found."""

    model: str
    """The best of them, as JSON."""
    validated: str
    """The same, unless the logs are short. Then this one has never seen the held-out rows, and `model` has."""
    linear: str
    """The best linear one."""
    error: float
    errors: dict[str, float]
    """Of free simulations, for each kind of model that was tried."""
    basis: str
    """A hash of the logs."""
    seconds: float
    """The effort that the search was allowed."""
    is_chosen: bool = False
    """It stands for the run, in place of the neural cell."""

    @property
    def errors_in_words(self) -> str:
        names = {
            "linear": "for the linear model",
            "residual": "with a residual network",
            "neural": "for the neural cell",
        }
        return ", ".join(f"{error:.3g} {names[kind]}" for kind, error in self.errors.items())


@dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, Shaped[np.ndarray, "..."]]
    steps: int
    episodes: int
    last_episode_file: int
    """The number of the newest episode file when this was saved."""
    updates: int
    updates_owed: float
    seconds: dict[str, float]
    """Wall time so far, by activity."""
    score: float | None = None
    """How good these weights are, where that was measured. Higher is better."""
    test: Test | None = None
    """The run's latest, which may be of earlier weights."""
    file: Path | None = None
    """Where it was read from."""
    identification: Identification | None = None
    """Only the checkpoint of an identified model has one."""
    words: dict[str, int] = field(default_factory=dict)
    """Where texts are observed, `Vocabulary.counts`."""


class Saved(NamedTuple):
    number: int
    step: int
    path: Path


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[Path] = set()

    def files(self) -> list[Saved]:
        """Oldest first. Steps alone would not order them, as the count falls when episode files are lost."""
        matches = (re.fullmatch(r"(\d+)-step-(\d+)\.safetensors", file.name) for file in self.path.glob("*"))
        return sorted(Saved(int(match[1]), int(match[2]), self.path / match[0]) for match in matches if match)

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if there is no file. Damaged ones are named and passed over."""
        return self._read(lambda files: files[-1])

    def nearest(self, step: int) -> Checkpoint | None:
        return self._read(lambda files: min(reversed(files), key=lambda saved: abs(saved.step - step)))

    def best(self) -> Checkpoint | None:
        """The newest of those with the highest score on the latest basis, or None if none has a score."""
        return self._read(best_of)

    def identified(self) -> Checkpoint | None:
        """That of a fit's identified model. It lies beside the numbered ones, which are the neural cell's."""
        return self.read(Saved(0, 0, self.path / _IDENTIFIED))

    def save_identified(self, checkpoint: Checkpoint) -> None:
        write_atomically(self.path / _IDENTIFIED, _content(checkpoint))

    def chosen(self, which: Which) -> Checkpoint:
        """A number asks for the checkpoint nearest to that step."""
        identified = self.identified() if which == "best" else None
        if identified and identified.identification and identified.identification.is_chosen:
            return identified
        checkpoint = self.latest() if which == "latest" else self.best() if which == "best" else self.nearest(which)
        if checkpoint:
            return checkpoint
        if self.files():
            raise ReverieError(
                f"No checkpoint of {self.path.parent} has been tested, so none is the best. Use the latest, "
                "or train on with test_every above 0."
            )
        raise ReverieError(f"{self.path.parent} has no checkpoint yet. Let it train, or run the same command again.")

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Afterwards the last `keep` remain, and the best. An earlier one at the same step is replaced."""
        earlier = self.files()
        path = self.path / f"{earlier[-1].number + 1 if earlier else 1:06d}-step-{checkpoint.steps}.safetensors"
        write_atomically(path, _content(checkpoint))
        whole = [saved for saved in earlier if saved.path not in self._damaged]
        kept = [saved for saved in reversed(whole) if saved.step != checkpoint.steps][: keep - 1]
        best = best_of([*whole, self.files()[-1]])
        for saved in whole:
            if saved != best and saved not in kept:
                remove(saved.path)

    def rewrite(self, checkpoint: Checkpoint) -> None:
        """Write it over the file that it was read from."""
        assert checkpoint.file
        write_atomically(checkpoint.file, _content(checkpoint))

    def forget_tests(self) -> None:
        """Until the next test, no checkpoint is the best."""
        for checkpoint in filter(None, map(self.read, self.files())):
            self.rewrite(replace(checkpoint, score=None, test=None))

    def read(self, saved: Saved) -> Checkpoint | None:
        """None if it is damaged, which gives one warning, or if a live run has just replaced it."""
        try:
            return None if saved.path in self._damaged else read_checkpoint(saved.path)
        except FileNotFoundError:
            if saved.path.is_symlink():
                self._damaged.add(saved.path)
        except DamagedCheckpoint as error:
            warnings.warn(str(error), stacklevel=2)
            self._damaged.add(saved.path)
        return None

    def _read(self, choose: Callable[[list[Saved]], Saved | None]) -> Checkpoint | None:
        while files := [saved for saved in self.files() if saved.path not in self._damaged]:
            chosen = choose(files)
            if chosen and (checkpoint := self.read(chosen)):
                return checkpoint
            if not chosen and set(files) <= set(self.files()):
                return None
        if self._damaged:
            raise ReverieError(
                f"No checkpoint in {self.path} can be read. Restore one, or move them away and train again "
                "to learn afresh with the stored episodes."
            )
        return None


class DamagedCheckpoint(ReverieError):
    pass


def read_checkpoint(path: Path) -> Checkpoint:
    with _open(path) as (file, header):
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format_version"] > 1 and header.pop("checksum") != _checksum(header, arrays):
            raise ValueError("its checksum does not match")
        counters = {key: header[key] for key in _COUNTERS}
        found = Identification(**header["identification"]) if "identification" in header else None
        score, words = header.get("score"), dict(header.get("words", ()))
        return Checkpoint(
            arrays, **counters, score=score, test=_test_in(header), file=path, identification=found, words=words
        )


def _content(checkpoint: Checkpoint) -> bytes:
    for name, array in checkpoint.arrays.items():
        if not np.all(np.isfinite(array)):
            raise ReverieError(
                f"{name} holds NaN or infinity, so it was not saved and the last checkpoint is kept. "
                "Resume with a lower learning_rate."
            )
    score = checkpoint.score if checkpoint.score is not None and math.isfinite(checkpoint.score) else None
    counters = {key: getattr(checkpoint, key) for key in _COUNTERS}
    header = {"format_version": FORMAT_VERSION, **counters, "score": score, "test": checkpoint.test}
    header |= {"identification": checkpoint.identification._asdict()} if checkpoint.identification else {}
    header |= {"words": list(checkpoint.words.items())} if checkpoint.words else {}
    # safetensors would write a transposed array's memory as it lies.
    arrays = {name: np.asarray(array, order="C") for name, array in checkpoint.arrays.items()}
    header["checksum"] = _checksum(header, arrays)
    return safetensors.numpy.save(arrays, {"reverie": json.dumps(header)})


def _checksum(header: dict[str, Any], arrays: dict[str, Shaped[np.ndarray, "..."]]) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.reshape(-1).data, zlib.crc32(name.encode(), checksum))
    return checksum


def _test_in(header: dict[str, Any]) -> Test | None:
    if header.get("test"):
        return Test(*header["test"])
    # Format 1 has the score alone.
    return None if header.get("score") is None else Test(header["updates"], [float(header["score"])])


def best_of(files: list[Saved]) -> Saved | None:
    scores, basis = {}, None
    for saved in reversed(files):
        with contextlib.suppress(FileNotFoundError, DamagedCheckpoint), _open(saved.path) as (_, header):
            if test := _test_in(header):
                basis = test.basis if basis is None else basis
                if header.get("score") is not None and test.basis == basis:
                    scores[saved] = float(header["score"])
    return max(scores, key=scores.__getitem__, default=None)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["reverie"])
            check_version(path, header["format_version"], FORMAT_VERSION)
            yield file, header
    except FileNotFoundError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}), so only other checkpoints can be used.") from error


def parameter_counts(arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> dict[str, int]:
    """Trained weights by part. Statistics and the optimisers' moments are not parameters."""
    counts: Counter[str] = Counter()
    for name, array in arrays.items():
        owner, kind, *rest = name.split("/")
        if kind == "weights":
            counts["/".join([owner, *_part(rest)])] += array.size
    return dict(sorted(counts.items()))


def _part(path: list[str]) -> list[str]:
    if path[0] != "observations":
        return path[:1]
    # An observation's name may hold slashes, so its end is found from the layer that follows it.
    layer = max(index for index, word in enumerate(path) if word.endswith(("coder", "projection")))
    return [*path[1:layer], "encoder" if path[layer].endswith("encoder") else "decoder"]
