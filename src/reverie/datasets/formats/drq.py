"""One episode to an NPZ file, as DrQ-v2 and ExORL write them."""

from typing import Any

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats.base import ARRIVING, Format
from reverie.datasets.formats.keys import as_actions, as_rewards, signals
from reverie.datasets.track import Track

_STEP_KEYS = ("action", "reward", "discount")


class DrQ(Format[Arrays]):
    name = "DrQ-v2 or ExORL episodes"

    def matches(self, opened: Any) -> bool:
        is_named_so = isinstance(opened, Arrays) and opened.rows.keys() >= {"observation", *_STEP_KEYS}
        return is_named_so and "is_first" not in opened and opened["discount"].row_shape == (1,)

    def tracks(self, opened: Arrays) -> list[Track]:
        count, others, notes = len(opened["action"]), opened.without(_STEP_KEYS), self.scan.notes
        shape = opened["observation"].row_shape
        has_frames = len(shape) == 3 and shape[0] % 3 == 0
        if has_frames and shape[0] > 3:
            others.rows["observation"] = opened["observation"].map(lambda stacks: stacks[:, -3:])
            notes.drop("all but the newest frame of each stack, as the others repeat earlier rows")
        observations, disturbances = signals(others, ["observation"], count, self.scan)
        notes.formats["DrQ-v2 episodes" if has_frames else "ExORL episodes"] = ARRIVING
        return [
            Track(
                path=opened.path,
                observations=observations,
                disturbances=disturbances,
                actions=as_actions(opened["action"])[1:],
                rewards=as_rewards(opened.numbers("reward", count))[1:],
                terminated=not opened.flags("discount", count)[-1:].all(),
            )
        ]
