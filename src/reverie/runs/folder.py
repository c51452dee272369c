"""Where everything lives in a run's folder, and the lock on it."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from reverie.errors import ReverieError
from reverie.files import cannot_write, remove_partial_files
from reverie.runs.foreign_logs import first_log_in
from reverie.settings.code import Permission

PathLike = str | os.PathLike[str]

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    permission: Permission = Permission()

    @staticmethod
    def at(path: PathLike, permission: Permission = Permission()) -> "RunFolder":
        if not isinstance(path, str | os.PathLike):
            raise ReverieError(f"A {type(path).__name__} is not a folder. Give the run's path.")
        # Absolute, as a callback or an environment may change the working directory.
        return RunFolder(Path(path).expanduser().absolute(), permission)

    @staticmethod
    def existing(path: PathLike, permission: Permission = Permission()) -> "RunFolder":
        folder = RunFolder.at(path, permission)
        if not folder.settings.is_file():
            reason = "has no settings.json" if folder.path.exists() else "does not exist"
            raise ReverieError(f"{path} {reason}. Give the folder that training wrote, its --out.")
        return folder

    @property
    def settings(self) -> Path:
        return self.path / "settings.json"

    @property
    def episodes(self) -> Path:
        return self.path / "episodes"

    @property
    def arriving(self) -> Path:
        """Episodes of several processes, until all have them."""
        return self.path / "arriving_episodes"

    @property
    def given(self) -> Path:
        return self.path / "given_episodes"

    @property
    def test_episodes(self) -> Path:
        return self.path / "test_episodes"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def scores(self) -> Path:
        return self.path / "eval" / "scores.jsonl"

    @property
    def clip(self) -> Path:
        return self.path / "clip.gif"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def is_training(self) -> bool:
        """Trying the folder's own lock, however briefly, could turn a starting run away. So there is a second."""
        if not self._sign_of_life.exists():
            return False
        try:
            with filelock.FileLock(self._sign_of_life, blocking=False):
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    @property
    def _sign_of_life(self) -> Path:
        return self.path / ".training"

    @property
    def _lock(self) -> Path:
        return self.path / ".lock"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for a run. One that no run has held is checked first, so that no lock is left in it."""
        if not (self.settings.exists() or self._sign_of_life.exists()):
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
                locks.enter_context(filelock.FileLock(self._sign_of_life))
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
        self.check_is_free(
            self.episodes,
            self.arriving,
            self.given,
            self.path / "given_rewards",
            self.test_episodes,
            self.checkpoints,
            self.metrics,
            self.scores,
            self.clip,
            self.report,
        )
        if log := first_log_in(self.path):
            raise ReverieError(
                f"{self.path} holds logs, such as {log.relative_to(self.path)}, and a run there would hide them. "
                "Choose another out."
            )

    def check_is_free(self, *paths: Path, config: str = "settings.json") -> None:
        """Taking a lock empties its file, so one with content is in the way too."""
        try:
            taken = [path for path in paths if path.is_file() or (path.is_dir() and any(path.iterdir()))]
            taken += [path for path in (self._lock, self._sign_of_life) if path.is_file() and path.stat().st_size]
        except OSError as error:
            raise cannot_write(self.path, error) from error
        if taken:
            raise ReverieError(
                f"{self.path} holds {taken[0].relative_to(self.path)} but no {config}, so it is not a run "
                "that can be resumed. Choose another out."
            )
