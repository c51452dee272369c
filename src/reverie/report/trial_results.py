"""Gathering how an agent adapted in the trials of its latest test."""

import itertools
from collections.abc import Iterator

import numpy as np

from reverie.core import Episode
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.replay.windows import packed, padded
from reverie.envs.tasks import shared_tasks
from reverie.report.adaptation import Adaptation
from reverie.seeding import key_for
from reverie.runtime import compiled
from reverie.training.logger import stored_episodes
from reverie.inference.snapshot import Snapshot

_MOST_TRIALS, _LONGEST_TRIAL, _MOST_ROWS, _MOST_PICTURES = 100, 1024, 8192, 1536


def adaptation_of(snapshot: Snapshot) -> Adaptation | None:
    description, interface = snapshot.description, snapshot.interface
    if not description.tasks:
        return None
    returns, windows, ends = [], [], []
    are_held_out = not shared_tasks(description.tasks, description.test_tasks)
    room = _MOST_PICTURES if interface.has_pictures else _MOST_ROWS
    for trial in itertools.islice(_newest_trials(snapshot), min(description.settings.run.test_episodes, _MOST_TRIALS)):
        returns.append([episode.total_reward for episode in trial])
        are_held_out &= (trial[0].task or 0) >= len(description.tasks)
        if room > 0:
            windows.append(np.concatenate([packed(interface.steps_of(each)) for each in trial])[:_LONGEST_TRIAL])
            ends.append(np.cumsum([len(episode) + 1 for episode in trial[:-1]]))
            room -= len(windows[-1])
    if not returns:
        return None
    batch, key = padded(windows, max(map(len, windows))), key_for(description.seed, "report")
    error, spread = map(np.asarray, compiled.doubts_of_task(snapshot.agent, snapshot.state, batch, key))
    return Adaptation(
        returns=np.array(returns),
        rewards=np.where(batch.mask & ~batch.steps.is_first, batch.steps.reward, np.nan),
        squared_errors=error,
        variances=spread,
        restarts=np.median(ends, axis=0),
        are_held_out=are_held_out,
        is_of_whole_trial=description.settings.trial.task_size > 0,
    )


def _newest_trials(snapshot: Snapshot) -> Iterator[list[Episode]]:
    """Only whole ones."""
    trial, count = list[Episode](), snapshot.description.settings.trial.episodes_per_trial
    for _, episode in stored_episodes(EpisodeFolder(snapshot.folder.test_episodes), snapshot.interface, True):
        trial.insert(0, episode)
        if episode.starts_trial:
            if len(trial) == count:
                yield trial
            trial = []
