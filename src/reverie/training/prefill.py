"""Logs that a training run learns from as well. They are copied into the run, so that it resumes without them."""

import hashlib
import io
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reverie.core import Step
from reverie.datasets.conforming.episodes import conform_episode, reward_rows
from reverie.datasets.fingerprints import Fingerprint
from reverie.datasets.storage.episode_file import read_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.files import write_atomically
from reverie.replay.loaders import Loader
from reverie.replay.trials import Relabelled, TrialLoader
from reverie.runs.folder import RunFolder
from reverie.training.words import WordCounter

_MOST_RELABELLED_REWARDS = 2**26


@dataclass(frozen=True)
class Relabelling:
    function: Callable[[Episode, Any], Any]
    tasks: Sequence[Any]

    def of(self, episode: Episode) -> Relabelled:
        return np.array([self._for_task(episode, task) for task in self.tasks], np.float32)

    def check_room(self, lengths: Sequence[int]) -> None:
        if sum(lengths) * len(self.tasks) > _MOST_RELABELLED_REWARDS:
            raise ReverieError(
                f"{sum(lengths):,} rows for each of {len(self.tasks):,} tasks is past the limit of "
                f"{_MOST_RELABELLED_REWARDS:,} relabelled rewards. Give less data or fewer tasks."
            )

    def _for_task(self, episode: Episode, task: Any) -> Any:
        try:
            rewards = reward_rows(self.function(episode, task))
            if rewards.shape not in ((len(episode),), (2, len(episode))):
                raise ValueError(f"it gave the shape {rewards.shape} for {len(episode)} actions")
        except Exception as error:
            raise ReverieError(
                f"relabel failed on the task {task!r}: {type(error).__name__}: {str(error).rstrip('.')}. "
                "It gets (episode, task), and must return one reward for each action, or (rewards, dense rewards)."
            ) from error
        return np.broadcast_to(rewards, (2, len(episode)))


def prefill(
    folder: RunFolder, data: Sequence[Episode], env_spec: EnvironmentSpec, loader: Loader, words: WordCounter
) -> int:
    """Put the run's stored logs into replay, and then store and add the new ones. Returns how many were new."""
    stored, known, new = EpisodeFolder(folder.prefill), Counter[str](), 0

    def reread(file: Path) -> Step:
        return env_spec.steps_of(read_episode(file))

    for file, episode in stored_episodes(stored, env_spec):
        known[Fingerprint.of(episode).digest] += 1
        words.count(episode)
        loader.add(env_spec.steps_of(episode), partial(reread, file))
    for episode in (conform_episode(env_spec, each) for each in data):
        known[digest := Fingerprint.of(episode).digest] -= 1
        if known[digest] < 0:
            words.count(episode)
            loader.add(env_spec.steps_of(episode), partial(reread, stored.add(episode)))
            new += 1
    return new


def check_prefill(folder: RunFolder, data: Sequence[Episode], env_spec: EnvironmentSpec) -> None:
    """Refuse new logs in place of old ones. They may be the same logs mended, and the old would stay in replay."""
    stored = stored_episodes(EpisodeFolder(folder.prefill), env_spec) if len(data) else ()
    if known := {Fingerprint.of(episode).digest for _, episode in stored}:
        conform = without_task if env_spec.tasks else conform_episode
        offered = {Fingerprint.of(conform(env_spec, episode)).digest for episode in data}
        if known - offered and offered - known:
            raise ReverieError(
                f"The run has learned from logs that are changed or gone in this data, and it cannot unlearn them. "
                f"If they were mended, train in another out. To add to them, give {folder.prefill} as data too."
            )


def store_relabelled(
    folder: RunFolder, data: Sequence[Episode], env_spec: EnvironmentSpec, rewards: Relabelling
) -> None:
    """The function sees the whole log, of which the run keeps only what the agent observes."""
    stored = EpisodeFolder(folder.prefill)
    known = {_fingerprint(episode) for _, episode in stored_episodes(stored, env_spec)}
    folder.relabelled_rewards.mkdir(exist_ok=True)
    for whole in data:
        episode, content = without_task(env_spec, whole), io.BytesIO()
        np.save(content, rewards.of(whole))
        write_atomically(_rewards_file(folder, episode), content.getvalue())
        if _fingerprint(episode) not in known:
            known.add(_fingerprint(episode))
            stored.add(episode)


def prefill_relabelled(folder: RunFolder, env_spec: EnvironmentSpec, loader: TrialLoader, words: WordCounter) -> None:
    for file, episode in stored_episodes(EpisodeFolder(folder.prefill), env_spec):
        try:
            rewards = np.load(_rewards_file(folder, episode)).reshape(env_spec.tasks, 2, len(episode))
        except (OSError, ValueError, EOFError):
            warnings.warn(f"The rewards for {file} are lost, so it was skipped. Give the data again.", stacklevel=2)
        else:
            words.count(episode)
            loader.add_log(env_spec.steps_of(episode), rewards)


def without_task(env_spec: EnvironmentSpec, episode: Episode) -> Episode:
    blank = replace(episode, rewards=np.zeros(len(episode)), dense_rewards=None, task=None, starts_trial=True)
    return conform_episode(env_spec, blank)


def _rewards_file(folder: RunFolder, episode: Episode) -> Path:
    return folder.relabelled_rewards / f"{_fingerprint(episode)[:32]}.npy"


def _fingerprint(episode: Episode) -> str:
    arrays = [episode.actions, *(rows for _, rows in sorted(episode.observations.items()))]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
