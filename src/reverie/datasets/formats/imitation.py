"""The logs of the imitation library and of Stable Baselines, whose episodes lie end to end."""

import itertools
from dataclasses import replace

import numpy as np

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats.base import FLAT_OPTIONS, LEAVING, Format
from reverie.datasets.formats.keys import as_actions, cut, rewards_in, signals, track_of
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable


class Imitation(Format[Arrays]):
    """Each episode has one more observation than actions."""

    name = "imitation rollouts"
    keys = ("obs", "acts", "indices")

    def tracks(self, opened: Arrays) -> list[Track]:
        count, actions = len(opened["acts"]), as_actions(opened["acts"])
        edges = [0, *map(int, opened.numbers("indices", len(opened["indices"])).read()), count]
        if edges != sorted(edges):
            raise Unreadable(f"{opened.path}: 'indices' does not rise from 0 to {count:,}. Save the rollouts again.")
        rewards = rewards_in(opened, "rews", count)
        terminal = opened.flags("terminal", len(edges) - 1)
        others = opened.without(("acts", "rews", "indices", "terminal"))
        observations, disturbances = signals(others, ["obs"], count + len(edges) - 1, self.scan)
        self.scan.notes.formats[self.name] = LEAVING
        return [
            Track(
                path=opened.path,
                observations=cut(observations, slice(start + number, stop + number + 1)),
                disturbances=cut(disturbances, slice(start + number, stop + number + 1)),
                actions=actions[start:stop],
                rewards=None if rewards is None else rewards[start:stop],
                terminated=bool(terminal[number]),
                may_be_time_limit=True,
            )
            for number, (start, stop) in enumerate(itertools.pairwise(edges))
        ]


class StableBaselines(Format[Arrays]):
    """Each episode lacks its last observation."""

    name = "a Stable Baselines expert log"
    keys = ("obs", "actions", "episode_starts")
    options = FLAT_OPTIONS

    def tracks(self, opened: Arrays) -> list[Track]:
        count, scan = len(opened["actions"]), self.scan
        others = opened.without(("actions", "rewards", "episode_starts", "episode_returns"))
        log = track_of(others, ["obs"], count, scan, opened["actions"], rewards_in(opened, "rewards", count))
        spans = scan.spans(np.flatnonzero(opened.flags("episode_starts", count)), count, scan.reading.row_range)
        scan.notes.formats[self.name] = LEAVING
        return [replace(log, row_numbers=range(count)).part(span.start, span.stop) for span in spans]
