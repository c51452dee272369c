"""The public functions. Each imports what it needs when called, so that `import reverie` is quick."""

import itertools
import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie.errors import ReverieError
from reverie.settings.options import checked_choice, checked_number
from reverie.training.budget import Budget
from reverie.training.interrupts import Interrupts

if TYPE_CHECKING:
    from reverie.core import Episode
    from reverie.envs.source import Env, EnvLike
    from reverie.runs.folder import PathLike
    from reverie.training.trained import TrainedAgent


def train(
    env: "EnvLike",
    *,
    observe: str = "state",
    preset: str = "fast",
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    out: "PathLike | None" = None,
    env_kwargs: Mapping[str, Any] | None = None,
    callback: Callable[[dict[str, float]], Any] | None = None,
    **settings: Any,
) -> "TrainedAgent":
    """Collect episodes, learn a model from them, and act by planning in it.

    Args:
        env: A Gymnasium id, an environment, or a function or class that makes one.
        observe: "state" for what the environment returns, or "pixels" for its rendered frames alone.
        preset: "fast" or "planet".
        steps: Environment steps in all, over resumes.
        minutes: Wall time for this call, compilation and report included.
        seed: Fixes the weights, the environments and every sample.
        out: The run's folder. The same one resumes; None makes a new one under `runs/`.
        env_kwargs: Keywords for making the environment.
        callback: Gets each logged row of metrics, and ends the run by returning False.
        settings: Changes to the preset, named as in `reverie train --help`.

    With no limit, training goes on until Ctrl-C, which saves and returns. SIGTERM saves and exits.
    """
    budget = Budget(
        steps=None if steps is None else checked_number("steps", steps, whole=True, least=1),
        seconds=None if minutes is None else 60 * checked_number("minutes", minutes, whole=False, above=0),
        started=time.monotonic(),
    )
    observe = checked_choice("observe", observe, ("state", "pixels"))
    seed = checked_number("seed", seed, whole=True, least=0)
    if callback is not None and not callable(callback):
        raise ReverieError(f"callback is {callback!r}. Give a function that takes one row of metrics.")

    with Interrupts() as interrupts:
        from reverie.envs.source import EnvSource
        from reverie.runs.folder import RunFolder
        from reverie.training.problem import Request
        from reverie.training.run import train_in
        from reverie.training.trained import TrainedAgent

        request = Request(EnvSource(env, env_kwargs), observe, preset, seed, settings)
        folder = RunFolder.at(_unused_folder(env) if out is None else out)
        snapshot = train_in(folder, request, budget, interrupts, callback)
    if interrupts.received == signal.SIGTERM:
        raise SystemExit(0)
    return TrainedAgent(snapshot)


def load(run: "PathLike") -> "TrainedAgent":
    """The agent in a run's latest checkpoint. It needs neither the environment nor the episodes."""
    from reverie.runs.folder import RunFolder

    folder = RunFolder.existing(run)
    from reverie.training.trained import Snapshot, TrainedAgent

    return TrainedAgent(Snapshot.load(folder))


def make_env(run: "PathLike") -> "Env":
    """A run's environment, made from its id and rendering as it did in training. Actions are not repeated."""
    from reverie.runs.description import Description
    from reverie.runs.folder import RunFolder
    from reverie.training.rebuilding import rebuild

    return rebuild(Description.read(RunFolder.existing(run).settings))


def read_episodes(source: "PathLike") -> "Sequence[Episode]":
    """A run's training episodes, oldest first; or those in a folder of its episode files, or in one file."""
    from reverie.data.episode_file import read_episode
    from reverie.data.episode_folder import EpisodeFolder, StoredEpisodes
    from reverie.runs.folder import RunFolder

    run = RunFolder.at(source)
    if run.path.is_file():
        return [read_episode(run.path)]
    if not run.path.exists():
        raise ReverieError(f"{source} does not exist. Give a run's folder, or its episode files.")
    is_run = run.settings.is_file() or run.episodes.is_dir()
    files = [file for file, _ in EpisodeFolder(run.episodes if is_run else run.path).read()]
    if not files and not is_run:
        raise ReverieError(f"{source} holds none of Reverie's episodes. Give a run's folder, or its episode files.")
    return StoredEpisodes(files)


def _unused_folder(env: Any) -> Path:
    name = env if isinstance(env, str) else getattr(env, "__name__", type(getattr(env, "unwrapped", env)).__name__)
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path("runs", stem + (f"-{count}" if count > 1 else "")) for count in itertools.count(1))
    return next(path for path in candidates if not path.exists())
