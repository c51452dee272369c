"""The rollouts of the imitation library: episodes end to end, each with one more observation than actions."""

import itertools
from typing import Any

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats.base import LEAVING, Format
from reverie.datasets.formats.keys import as_actions, as_rewards, cut, signals
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable


class Imitation(Format[Arrays]):
    name = "imitation rollouts"

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Arrays) and opened.has("obs", "acts", "indices")

    def tracks(self, opened: Arrays) -> list[Track]:
        count, actions = len(opened["acts"]), as_actions(opened["acts"])
        edges = [0, *map(int, opened.numbers("indices", len(opened["indices"])).read()), count]
        if edges != sorted(edges):
            raise Unreadable(f"{opened.path}: 'indices' does not rise from 0 to {count:,}. Save the rollouts again.")
        rewards = as_rewards(opened.numbers("rews", count)) if "rews" in opened else None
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
