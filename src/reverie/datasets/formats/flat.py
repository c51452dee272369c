"""Many episodes end to end, in the style of D4RL, in HDF5 or NPZ."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.containers.rows import Rows
from reverie.datasets.endings import ENDINGS, endings_of
from reverie.datasets.formats.base import FLAT_OPTIONS, LEAVING, Format
from reverie.datasets.formats.keys import Named, as_actions, cut, rewards_in, signals
from reverie.datasets.options import with_flag
from reverie.datasets.pictures import is_picture
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track
from reverie.names import some

_D3RLPY_ENDS = "episode_terminals"
_NOW, _NEXT = "observations", "next_observations"
_ROWS_AT_ONCE = 100_000


class Flat(Format[Arrays]):
    name = "a D4RL-style flat log"
    options = FLAT_OPTIONS

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        # The same options, for the second copy of the observations, about which there is nothing new to say.
        self._quiet = Scan(scan.reading, ranges=scan.ranges)

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Arrays) and "actions" in opened and bool(_group(opened, _NOW).names)

    def tracks(self, opened: Arrays) -> list[Track]:
        count, notes = len(opened["actions"]), self.scan.notes
        actions = as_actions(opened["actions"])
        rewards = rewards_in(opened, "rewards", count)
        marked, terminal = endings_of({key: opened.flags(key, count) for key in ENDINGS if key in opened}, count)
        observations, disturbances, following = self._signals(opened, count)
        is_whole = len(next(iter(observations.values()))) > count
        ends = marked | opened.flags(_D3RLPY_ENDS, count) | _breaks(observations, following, count)
        if _D3RLPY_ENDS in opened and not self.scan.reading.episode_length:
            self._warn_if_only_end_marks(opened, marked)
        if rewards is None:
            self._warn_if_stacked(opened, observations)
        tracks, marks_resets = [], bool(following or ends[:-1].any())
        for span in self.scan.spans(np.flatnonzero(ends) + 1, count, self.scan.reading.row_range):
            shown = slice(span.start, span.stop + (is_whole and span.stop == count))
            named = cut(observations | disturbances, shown)
            if following:
                named = {key: Rows.join([rows, following[key][span][-1:]]) for key, rows in named.items()}
            tracks.append(
                Track(
                    path=opened.path,
                    observations={key: named[key] for key in observations},
                    disturbances={key: named[key] for key in disturbances},
                    actions=actions[span],
                    rewards=None if rewards is None else rewards[span],
                    terminated=bool(terminal[span.stop - 1]),
                    marks_resets=marks_resets,
                    row_numbers=range(span.start, span.stop + 1),
                )
            )
        notes.formats[self.name] = LEAVING
        return tracks

    def _warn_if_only_end_marks(self, opened: Arrays, marked: Bool[np.ndarray, " rows"]) -> None:
        """To any other reader of D4RL files such a log is one long episode, so its owner may think so too."""
        starts = np.flatnonzero(opened.flags(_D3RLPY_ENDS, len(marked))[:-1]) + 1
        if len(starts) and not marked[:-1].any():
            self.scan.notes.warn(
                f"{opened.path} marks no reset in terminals or timeouts. It was split where {_D3RLPY_ENDS} says, "
                f"at row {some(starts)}. To confirm the length, give {with_flag('episode_length')}."
            )

    def _warn_if_stacked(self, opened: Arrays, observations: Named) -> None:
        """Only rewards, one to a row, would tell a stack of episodes from actions that are a matrix."""
        shape = opened["actions"].row_shape
        rows = [each.row_shape for each in _group(opened, _NOW).rows.values()]
        shares_an_axis = shape and shape[0] > 1 and all(len(each) > 1 and each[0] - shape[0] in (0, 1) for each in rows)
        if shares_an_axis and (len(shape) > 1 or not any(map(is_picture, observations.values()))):
            self.scan.notes.warn(
                f"{opened.path} is read as {len(opened['actions']):,} steps, each with actions of shape {shape}. "
                "If it stacks several episodes or environments, save each in a file of its own."
            )

    def _signals(self, opened: Arrays, count: int) -> tuple[Named, Named, Named]:
        """Observations, disturbances, and the values of both after each row if the file has them all."""
        now, after = _group(opened, _NOW), _group(opened, _NEXT)
        grouped = [key for key in opened.names if key.partition("/")[0] in (_NOW, _NEXT)]
        rest = opened.without(("actions", "rewards", *ENDINGS, _D3RLPY_ENDS, *grouped))
        everything = Arrays(opened.path, rest.rows | now.rows, rest.unusable | now.unusable)
        is_whole = any(len(rows) == count + 1 for rows in now.rows.values())
        observations, disturbances = signals(everything, now.names, count + is_whole, self.scan)
        if is_whole or after.rows.keys() != now.rows.keys() or any(key in rest for key in self.scan.reading.names):
            return observations, disturbances, {}
        next_observations, next_disturbances = signals(after, now.names, count, self._quiet)
        return observations, disturbances, next_observations | next_disturbances


def _group(arrays: Arrays, group: str) -> Arrays:
    """The array of that name, or those in the HDF5 group of that name, named as an environment's nested keys are."""
    names = {key: key.partition("/")[2].replace("/", ".") or _NOW for key in arrays.names if key.split("/")[0] == group}
    return Arrays(
        arrays.path,
        {name: arrays.rows[key] for key, name in names.items() if key in arrays.rows},
        {name: arrays.unusable[key] for key, name in names.items() if key in arrays.unusable},
    )


def _breaks(observations: Named, following: Named, count: int) -> Bool[np.ndarray, " rows"]:
    """Rows whose next observation is not the next row's: an episode ends there, whether that is marked or not."""
    breaks = np.zeros(count, bool)
    for key in (key for key in observations if key in following and not is_picture(observations[key])):
        for start in range(0, count - 1, _ROWS_AT_ONCE):
            after = observations[key][start + 1 : start + 1 + _ROWS_AT_ONCE].read()
            differs = ~np.isclose(following[key][start : start + len(after)].read(), after, 1e-3, 1e-6, equal_nan=True)
            breaks[start : start + len(after)] |= differs.reshape(len(after), -1).any(axis=1)
    return breaks
