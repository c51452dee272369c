"""The expert logs of Stable Baselines: episodes end to end, each without its last observation."""

from typing import Any

import numpy as np

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats.base import FLAT_OPTIONS, LEAVING, Format
from reverie.datasets.formats.keys import as_actions, as_rewards, cut, signals
from reverie.datasets.track import Track


class StableBaselines(Format[Arrays]):
    name = "a Stable Baselines expert log"
    options = FLAT_OPTIONS

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Arrays) and opened.has("obs", "actions", "episode_starts")

    def tracks(self, opened: Arrays) -> list[Track]:
        count, actions = len(opened["actions"]), as_actions(opened["actions"])
        rewards = as_rewards(opened.numbers("rewards", count)) if "rewards" in opened else None
        others = opened.without(("actions", "rewards", "episode_starts", "episode_returns"))
        observations, disturbances = signals(others, ["obs"], count, self.scan)
        spans = self.scan.spans(
            np.flatnonzero(opened.flags("episode_starts", count)), count, self.scan.reading.row_range
        )
        self.scan.notes.formats[self.name] = LEAVING
        return [
            Track(
                path=opened.path,
                observations=cut(observations, span),
                disturbances=cut(disturbances, span),
                actions=actions[span],
                rewards=None if rewards is None else rewards[span],
                row_numbers=range(span.start, span.stop),
            )
            for span in spans
        ]
