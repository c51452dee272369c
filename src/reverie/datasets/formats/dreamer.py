"""One episode to an NPZ file, as PlaNet, Dreamer v1 and V2, V-D4RL, dreamerv3-torch, DrQ-v2 and ExORL write them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.endings import ENDINGS, endings_of, next_of_others
from reverie.datasets.formats.base import ARRIVING, LEAVING, Format
from reverie.datasets.formats.keys import on_unit_scale, rewards_in, track_of
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable

STEP_KEYS = ("action", "reward", "discount", "is_first", "is_last", "is_terminal")

Writer = tuple[Path, frozenset[str]]
"""Files in one folder with the same keys."""
_DRQ_KEYS = ("action", "reward", "discount")


class Dreamer(Format[Arrays]):
    name = "Dreamer episodes"
    keys = ("action", "reward")

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._leaving: set[Writer] = set()
        self._undecided: list[tuple[Writer, str, Track]] = []
        self._of_torch: list[Track] = []

    def tracks(self, opened: Arrays) -> list[Track]:
        count, notes = len(opened["action"]), self.scan.notes
        if not count:
            raise Unreadable(f"{opened.path} has no rows. Record it again.")
        actions, rewards = opened["action"], rewards_in(opened, "reward", count)
        flags = {key: opened.flags(key, count) for key in ENDINGS if _is_flag(opened, key, count)}
        ends, terminal = endings_of(flags, count)
        # A task may go on after its flag is raised, but a flag that falls again shows a reset.
        if np.any(resets := ends[:-1] & ~ends[1:]):
            raise Unreadable(
                f"{opened.path} holds several episodes, the first of which ends at row {resets.argmax():,}. Save each "
                "in a file of its own, or use the keys observations, actions, rewards, terminals and timeouts."
            )
        others = opened.without((*STEP_KEYS, *flags))
        usual = [key for key in others.names if not key.startswith(("log_", "log/")) and key != "logprob"]
        repeats = next_of_others(usual)
        usual = [key for key in usual if key not in repeats]
        # Observations that outnumber the actions show how the rows are aligned.
        is_whole = any(len(others.rows[key]) == count + 1 for key in usual if key in others.rows)
        track = replace(
            track_of(others, usual, count + is_whole, self.scan, actions, rewards),
            terminated=bool(terminal[-1]) or _ends_terminally(opened, count),
            # Dreamer v1 writes a discount of 0 at any ending, unless the environment gives its own.
            may_be_time_limit="discount" in opened and "is_terminal" not in opened and not flags,
        )
        if is_whole:
            notes.formats["episodes with one more observation than actions"] = LEAVING
            return [track]
        if "is_first" in opened and "logprob" in opened:
            self._of_torch.append(self._arriving(_writer(opened), track))
            return []
        if "is_first" in opened:
            return [self._arriving(_writer(opened), track)]
        # A leaving episode may start with zeros by chance, as with discrete actions. So the writer's others decide.
        writer = (opened.path.parent, frozenset(opened.names))
        if np.any(actions[:1].read()) or (rewards and np.any(rewards[:1].read())):
            self._leaving.add(writer)
        self._undecided.append((writer, _writer(opened), track))
        return []

    def tracks_across_files(self) -> list[Track]:
        undecided, self._undecided = self._undecided, []
        of_torch, self._of_torch = self._of_torch, []
        # dreamerv3-torch clips its actions, and rescales them only on their way to the environment.
        actions = (track.actions for track in of_torch)
        if all(each.dtype.kind == "f" and np.abs(each.read()).max(initial=0) <= 1 for each in actions):
            of_torch = [on_unit_scale(track, self.scan) for track in of_torch]
        return of_torch + [
            self._noted_as_leaving(track) if writer in self._leaving else self._arriving(name, track)
            for writer, name, track in undecided
        ]

    def _arriving(self, name: str, track: Track) -> Track:
        self.scan.notes.formats[name] = ARRIVING
        return _without_first_action(track)

    def _noted_as_leaving(self, track: Track) -> Track:
        self.scan.notes.formats["early PlaNet episodes"] = LEAVING
        return track


def _without_first_action(track: Track) -> Track:
    """For rows that hold the action and reward that led to them."""
    return replace(track, actions=track.actions[1:], rewards=None if track.rewards is None else track.rewards[1:])


def _is_flag(arrays: Arrays, key: str, count: int) -> bool:
    return key in arrays.rows and len(arrays[key]) == count and arrays[key].row_shape in ((), (1,))


def _ends_terminally(arrays: Arrays, count: int) -> bool:
    if "is_terminal" in arrays:
        return bool(arrays.flags("is_terminal", count)[-1])
    return "discount" in arrays and not arrays.flags("discount", count)[-1]


def _writer(arrays: Arrays) -> str:
    if "is_first" in arrays:
        return "dreamerv3-torch episodes" if "logprob" in arrays else "DreamerV2 episodes"
    return "Dreamer v1 episodes" if "discount" in arrays else "PlaNet episodes"


class DrQ(Format[Arrays]):
    name = "DrQ-v2 or ExORL episodes"

    def matches(self, opened: Any) -> bool:
        is_named_so = isinstance(opened, Arrays) and opened.rows.keys() >= {"observation", *_DRQ_KEYS}
        return is_named_so and "is_first" not in opened and opened["discount"].row_shape == (1,)

    def tracks(self, opened: Arrays) -> list[Track]:
        count, others, notes = len(opened["action"]), opened.without(_DRQ_KEYS), self.scan.notes
        shape = opened["observation"].row_shape
        has_frames = len(shape) == 3 and shape[0] % 3 == 0
        if has_frames and shape[0] > 3:
            others.rows["observation"] = opened["observation"].map(lambda stacks: stacks[:, -3:])
            notes.drop("all but the newest frame of each stack, as the others repeat earlier rows")
        rewards = rewards_in(opened, "reward", count)
        track = track_of(others, ["observation"], count, self.scan, opened["action"], rewards)
        notes.formats["DrQ-v2 episodes" if has_frames else "ExORL episodes"] = ARRIVING
        return [replace(_without_first_action(track), terminated=not opened.flags("discount", count)[-1:].all())]
