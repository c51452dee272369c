"""Many episodes end to end in one file, as D4RL, the imitation library and Stable Baselines write them."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Arrays, Named
from reverie.datasets.formats.base import (
    FLAT_OPTIONS,
    LEAVING,
    Format,
    as_actions,
    is_picture,
    rewards_in,
    signals,
    track_of,
)
from reverie.datasets.options import with_flag
from reverie.datasets.scan import ENDINGS, Scan, Track, endings_of
from reverie.files import Unreadable
from reverie.names import some
from reverie.text import is_text

_D3RLPY_ENDS = "episode_terminals"
_NOW, _NEXT = "observations", "next_observations"
_ROWS_AT_ONCE = 100_000


class Flat(Format[Arrays]):
    name = "a D4RL-style flat log"
    options = FLAT_OPTIONS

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
        log = Track(
            path=opened.path, observations=observations, disturbances=disturbances, actions=actions, rewards=rewards
        )
        tracks, marks_resets = [], bool(following or ends[:-1].any())
        for span in self.scan.spans(np.flatnonzero(ends) + 1, count, self.scan.reading.row_range):
            track = log.part(span.start, span.stop + (is_whole and span.stop == count))
            if following:
                track = track.followed_by({key: each[span] for key, each in following.items()})
            terminated, rows = bool(terminal[span.stop - 1]), range(span.start, span.stop + 1)
            tracks.append(replace(track, terminated=terminated, marks_resets=marks_resets, row_numbers=rows))
        notes.formats[self.name] = LEAVING
        return tracks

    def _warn_if_only_end_marks(self, opened: Arrays, marked: Bool[np.ndarray, " rows"]) -> None:
        """Only d3rlpy reads `episode_terminals`, so the user may not expect the log to be split there."""
        starts = np.flatnonzero(opened.flags(_D3RLPY_ENDS, len(marked))[:-1]) + 1
        if len(starts) and not marked[:-1].any():
            self.scan.notes.warn(
                f"{opened.path} marks no reset in terminals or timeouts. It was split where {_D3RLPY_ENDS} says, "
                f"at row {some(starts)}. To confirm the length, give {with_flag('episode_length')}."
            )

    def _warn_if_stacked(self, opened: Arrays, observations: Named) -> None:
        """Without rewards, a stack of episodes cannot be told from one episode whose actions are matrices."""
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
        # A scan of its own, so that the second copy of the observations adds no notes.
        quiet = Scan(self.scan.reading, ranges=self.scan.ranges)
        next_observations, next_disturbances = signals(after, now.names, count, quiet)
        return observations, disturbances, next_observations | next_disturbances


def _group(arrays: Arrays, group: str) -> Arrays:
    """The array of that name, or those in the HDF5 group of that name, named as an environment's nested keys are."""
    names = {key: key.partition("/")[2].replace("/", ".") or _NOW for key in arrays.names if key.split("/")[0] == group}
    return arrays.select(names)


def _breaks(observations: Named, following: Named, count: int) -> Bool[np.ndarray, " rows"]:
    """Rows whose next observation is not the next row's: an episode ends there, whether that is marked or not."""
    breaks = np.zeros(count, bool)
    for key in (
        key
        for key in observations
        if key in following and not (is_picture(observations[key]) or is_text(following[key]))
    ):
        for start in range(0, count - 1, _ROWS_AT_ONCE):
            after = observations[key][start + 1 : start + 1 + _ROWS_AT_ONCE].read()
            differs = ~np.isclose(following[key][start : start + len(after)].read(), after, 1e-3, 1e-6, equal_nan=True)
            breaks[start : start + len(after)] |= differs.reshape(len(after), -1).any(axis=1)
    return breaks


class Imitation(Format[Arrays]):
    """Each episode has one more observation than actions."""

    name = "imitation rollouts"
    keys = ("obs", "acts", "indices")

    def tracks(self, opened: Arrays) -> list[Track]:
        count = len(opened["acts"])
        edges = [0, *map(int, opened.numbers("indices", len(opened["indices"])).read()), count]
        if edges != sorted(edges):
            raise Unreadable(f"{opened.path}: 'indices' does not rise from 0 to {count:,}. Save the rollouts again.")
        rewards = rewards_in(opened, "rews", count)
        terminal = opened.flags("terminal", len(edges) - 1)
        others = opened.without(("acts", "rews", "indices", "terminal"))
        log = track_of(others, ["obs"], count + len(edges) - 1, self.scan, opened["acts"], rewards)
        self.scan.notes.formats[self.name] = LEAVING
        return [
            replace(
                log.part(start + number, stop + number + 1),
                actions=log.actions[start:stop],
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
