"""Probing a run's belief for recorded quantities that it never reads. They never reach the agent."""

import math

import numpy as np

from reverie.core import Episode
from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.reading import LazyEpisodes
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.errors import ReverieError
from reverie.inference.forecasts import features_of
from reverie.inference.snapshot import Snapshot
from reverie.report.probe import Probe, Table, probe

_ROWS, _PICTURE_ROWS, _FEWEST_EPISODES = 16_384, 4_096, 4
# A larger array is a picture or a map, and no quantity to read off.
_LARGEST_QUANTITY = 256


def probe_run(snapshot: Snapshot, source: str, episodes: LazyEpisodes) -> Probe:
    env_spec = snapshot.belief_env_spec
    most_rows = _PICTURE_ROWS if env_spec.has_pictures else _ROWS
    count = min(len(episodes), max(_FEWEST_EPISODES, int(most_rows / (1 + np.mean(episodes.lengths)))))
    longest = most_rows // min(count, _FEWEST_EPISODES) - 1
    features, quantities = [], dict[str, list[Table]]()
    for index in np.linspace(0, len(episodes) - 1, count).round().astype(int).tolist():
        episode = episodes[index]
        episode = episode.part(0, min(len(episode), longest))
        for name, rows in _unread(snapshot.env_spec, source, episode).items():
            quantities.setdefault(name, []).append(rows.reshape(len(rows), -1))
        # The first row has no history, and no reward.
        features.append(features_of(snapshot, [env_spec.steps_of(conform_episode(env_spec, episode))])[0][1:])
    return probe(source, features, quantities)


def _unread(env_spec: EnvironmentSpec, source: str, episode: Episode) -> Recorded:
    arrays, inputs = episode.observations | episode.disturbances, [codec.name for codec in env_spec.observation_codecs]
    if missing := [name for name in inputs if name not in arrays]:
        raise ReverieError(
            f"The probe reads {', '.join(map(repr, arrays))} from {source}, but not {missing[0]!r}, which the run "
            "needs. Give data with the run's inputs under their own names, and list them in any --observations."
        )
    unread = {
        name: rows[1:]
        for name, rows in arrays.items()
        if name not in inputs and 0 < math.prod(rows.shape[1:]) <= _LARGEST_QUANTITY
    }
    if episode.rewards is not None and not env_spec.has_rewards:
        unread.setdefault("reward", episode.rewards)
    if not unread:
        raise ReverieError(
            f"{source} holds no quantity that the run does not already read. "
            f"Give data with a further column, or array of up to {_LARGEST_QUANTITY} numbers a row."
        )
    for name, rows in unread.items():
        if not np.isfinite(rows).all():
            raise ReverieError(f"{name!r} in {source} holds NaN or infinity. Leave it out with --observations.")
    return unread
