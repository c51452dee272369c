"""One episode to an NPZ file, as PlaNet, Dreamer v1 and V2, V-D4RL and dreamerv3-torch write them."""

from typing import Any

import numpy as np

from reverie.data.arrays import Arrays
from reverie.data.formats.base import ARRIVING, LEAVING, Format
from reverie.data.formats.keys import ENDED_EARLY, as_actions, as_rewards, signals
from reverie.data.scan import LAST_ACTION
from reverie.data.track import Track
from reverie.data.unreadable import Unreadable

STEP_KEYS = ("action", "reward", "discount", "is_first", "is_last", "is_terminal")


class Dreamer(Format[Arrays]):
    name = "Dreamer episodes"

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Arrays) and opened.has("action", "reward")

    def tracks(self, opened: Arrays) -> list[Track]:
        count, notes = len(opened["action"]), self.scan.notes
        if not count:
            raise Unreadable(f"{opened.path} has no rows. Record it again.")
        actions, rewards = as_actions(opened["action"]), as_rewards(opened.numbers("reward", count))
        others = opened.without(STEP_KEYS)
        usual = [key for key in others.names if not key.startswith(("log_", "log/")) and key != "logprob"]
        # Observations that outnumber the actions leave no doubt about the alignment.
        is_whole = any(len(others.rows[key]) == count + 1 for key in usual if key in others.rows)
        observations, disturbances = signals(others, usual, count + is_whole, self.scan)
        terminated = _ends_terminally(opened, count)
        if is_whole:
            notes.formats["episodes with one more observation than actions"] = LEAVING
        elif "is_first" in opened or not (np.any(actions[:1].read()) or np.any(rewards[:1].read())):
            notes.formats[_writer(opened)] = ARRIVING
            actions, rewards = actions[1:], rewards[1:]
        else:
            notes.formats["early PlaNet episodes"] = LEAVING
            notes.drop(LAST_ACTION)
            if terminated:
                notes.remark(ENDED_EARLY)
        return [
            Track(
                path=opened.path,
                observations=observations,
                disturbances=disturbances,
                actions=actions,
                rewards=rewards,
                terminated=terminated,
                # Dreamer v1 writes a discount of 0 at any ending, unless the environment gives its own.
                may_be_time_limit="is_terminal" not in opened,
            )
        ]


def _ends_terminally(arrays: Arrays, count: int) -> bool:
    if "is_terminal" in arrays:
        return bool(arrays.flags("is_terminal", count)[-1])
    return "discount" in arrays and not arrays.flags("discount", count)[-1]


def _writer(arrays: Arrays) -> str:
    if "is_first" in arrays:
        return "dreamerv3-torch episodes" if "logprob" in arrays else "DreamerV2 episodes"
    return "Dreamer v1 episodes" if "discount" in arrays else "PlaNet episodes"
