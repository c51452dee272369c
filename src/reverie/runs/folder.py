"""Where everything lives in a run's folder, and the lock on it."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from reverie.errors import ReverieError
from reverie.files import cannot_write, remove_partial_files, writing
from reverie.outputs import outputs_in
from reverie.settings.code import Permission

PathLike = str | os.PathLike[str]

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
LOG_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf", ".csv", ".tsv")
_NUMBER = re.compile(rb"[-+]?\.?\d[\d.:/TZeE+-]*")
_SAMPLE_BYTES, _FEWEST_ROWS = 2**16, 2


class RunFolder:
    def __init__(self, path: Path, permission: Permission = Permission()) -> None:
        self.path, self.permission = path, permission
        self.settings = path / "settings.json"
        self.episodes = path / "episodes"
        self.arriving = path / "arriving_episodes"
        """Episodes that are still being written, or that not all processes have yet."""
        self.prefill = path / "given_episodes"
        self.relabelled_rewards = path / "given_rewards"
        self.test_episodes = path / "test_episodes"
        self.checkpoints = path / "checkpoints"
        self.metrics = path / "metrics.jsonl"
        self.scores = path / "eval" / "scores.jsonl"
        self.clip = path / "clip.gif"
        self.report = path / "report.html"
        self.fewshot = path / "fewshot.json"
        """A few-shot learner's folder has this in place of the settings."""
        self._lock = path / ".lock"
        self._training_lock = path / ".training"

    @staticmethod
    def at(path: PathLike, permission: Permission = Permission()) -> "RunFolder":
        if not isinstance(path, str | os.PathLike):
            raise ReverieError(f"A {type(path).__name__} is not a folder. Give the run's path.")
        # Absolute, as a callback or an environment may change the working directory.
        return RunFolder(Path(path).expanduser().absolute(), permission)

    @staticmethod
    def existing(path: PathLike, permission: Permission = Permission()) -> "RunFolder":
        folder = RunFolder.at(path, permission)
        if folder.fewshot.is_file():
            raise ReverieError(f"{path} holds a few-shot learner. Use reverie.fewshot.load, or reverie fewshot.")
        if not folder.settings.is_file():
            reason = "has no settings.json" if folder.path.exists() else "does not exist"
            raise ReverieError(f"{path} {reason}. Give the folder that training wrote, its --out.")
        return folder

    @property
    def is_training(self) -> bool:
        """It tries a second lock, as holding the folder's own, however briefly, could turn a starting run away."""
        if not self._training_lock.exists():
            return False
        try:
            with filelock.FileLock(self._training_lock, blocking=False):
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for a run. A new one is checked first, so that a refusal leaves no lock file in it."""
        if not (self.settings.exists() or self._training_lock.exists()):
            self.check_is_unused()
        with self.held():
            yield

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the locks however the process ends."""
        with contextlib.ExitStack() as locks:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                locks.enter_context(filelock.FileLock(self._lock, blocking=False))
                locks.enter_context(filelock.FileLock(self._training_lock))
            except filelock.Timeout:
                raise ReverieError(f"Another run is training in {self.path}. Stop it, or choose another out.") from None
            except (FileExistsError, NotADirectoryError):
                raise ReverieError(f"A file is in the way of the folder {self.path}. Choose another out.") from None
            except OSError as error:
                if error.errno in _NO_LOCKS:
                    raise ReverieError(
                        f"The file system of {self.path} has no locks, which keep two runs out of one folder. "
                        "Choose an out on a local disk, or mount this one with locks."
                    ) from error
                raise cannot_write(self.path, error) from error
            for folder in (self.path, self.episodes, self.test_episodes, self.checkpoints):
                remove_partial_files(folder)
            yield

    def check_is_unused(self) -> None:
        """A new run must not write over, hide or learn from what another program left."""
        data = self.episodes, self.arriving, self.prefill, self.relabelled_rewards, self.test_episodes
        self.check_is_free(*data, self.checkpoints, self.metrics, self.scores, self.clip, self.report)
        if log := _first_log_in(self.path):
            raise ReverieError(
                f"{self.path} holds logs, such as {log.relative_to(self.path)}, and a run there would hide them. "
                "Choose another out."
            )

    def check_is_free(self, *paths: Path, config: str = "settings.json") -> None:
        """Taking a lock empties its file, so one with content is in the way too."""
        with writing(self.path):
            taken = [path for path in paths if path.is_file() or (path.is_dir() and any(path.iterdir()))]
            taken += [path for path in (self._lock, self._training_lock) if path.is_file() and path.stat().st_size]
        if taken:
            raise ReverieError(
                f"{self.path} holds {taken[0].relative_to(self.path)} but no {config}, so it is not a run "
                "that can be resumed. Choose another out."
            )


def _first_log_in(folder: Path) -> Path | None:
    """A user's log in a folder that is about to become a run's. Afterwards, reading the folder would skip it."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        own = outputs_in(Path(parent))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path not in own and path.is_file() and _may_be_log(path):
                return path
    return None


def _may_be_log(path: Path) -> bool:
    """A table can have any suffix, so its rows of numbers tell it from a script, a note or a job's output."""
    if path.suffix.lower() in LOG_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            # Without its zeros, UTF-16 reads as ASCII.
            lines = file.read(_SAMPLE_BYTES).replace(b"\0", b"").splitlines()
    except OSError:
        return False
    return sum(map(_is_row_of_numbers, lines)) >= _FEWEST_ROWS


def _is_row_of_numbers(line: bytes) -> bool:
    cells = re.findall(rb'[^\s,;|"]+', line)
    count = sum(1 for cell in cells if _NUMBER.fullmatch(cell))
    return count >= 2 and 2 * count > len(cells)
