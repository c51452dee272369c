"""NPZ files in Dreamer's layout, which Reverie's own episodes have too.

PlaNet, Dreamer v1 and V2, V-D4RL, dreamerv3-torch, DrQ-v2 and ExORL write one episode to a file. DreamerV3 writes
chains of chunks, and an episode may span several.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Arrays, Rows
from reverie.datasets.formats.base import ARRIVING, LEAVING, Format, named_keys, on_unit_scale, rewards_in, track_of
from reverie.datasets.scan import ENDINGS, Scan, Track, endings_of, next_of_others
from reverie.datasets.storage.episode_file import VERSION_KEY, tracks_in
from reverie.files import Unreadable

_STEP_KEYS = ("action", "reward", "discount", "is_first", "is_last", "is_terminal")

Writer = tuple[Path, frozenset[str]]
"""Files in one folder with the same keys."""
_DRQ_KEYS = ("action", "reward", "discount")
_NAME = re.compile(r"[^-]+-(?P<id>[^-]+)-(?P<successor>[^-]+)-(?P<length>\d+)")
_ALIGNMENT = "a row's reward led to that row's observation, and its action is taken there"
_BOOKKEEPING = re.compile(r"stepid|id|reset|consec|log_.*|(log|dyn|enc|dec)/.*")


class Own(Format[Arrays]):
    name = "Reverie episodes"
    keys = (VERSION_KEY,)
    options = ("observations", "disturbances")

    def tracks(self, opened: Arrays) -> list[Track]:
        return [self._apply_options(opened, track) for track in tracks_in(opened)]

    def _apply_options(self, opened: Arrays, track: Track) -> Track:
        reading = self.scan.reading
        everything = Arrays(opened.path, track.observations | track.disturbances)
        observed, disturbing = named_keys(everything, list(track.observations), self.scan)
        kept = {name: rows for name, rows in track.disturbances.items() if name not in reading.observations}
        self.scan.notes.formats[self.name] = ARRIVING
        return replace(track, observations=observed, disturbances=kept | disturbing)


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
        others = opened.without((*_STEP_KEYS, *flags))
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
            self._of_torch.append(self._arriving(_writer_name(opened), track))
            return []
        if "is_first" in opened:
            return [self._arriving(_writer_name(opened), track)]
        # A leaving episode may start with zeros by chance, as with discrete actions. So the writer's others decide.
        writer = (opened.path.parent, frozenset(opened.names))
        if np.any(actions[:1].read()) or (rewards and np.any(rewards[:1].read())):
            self._leaving.add(writer)
        self._undecided.append((writer, _writer_name(opened), track))
        return []

    def tracks_across_files(self) -> list[Track]:
        undecided, self._undecided = self._undecided, []
        of_torch, self._of_torch = self._of_torch, []
        # dreamerv3-torch clips its actions, and rescales them only on their way to the environment.
        actions = (track.actions for track in of_torch)
        if all(each.dtype.kind == "f" and np.abs(each.read()).max(initial=0) <= 1 for each in actions):
            of_torch = [on_unit_scale(track, self.scan) for track in of_torch]
        tracks = of_torch
        for writer, name, track in undecided:
            if writer in self._leaving:
                self.scan.notes.formats["early PlaNet episodes"] = LEAVING
            tracks.append(track if writer in self._leaving else self._arriving(name, track))
        return tracks

    def _arriving(self, name: str, track: Track) -> Track:
        self.scan.notes.formats[name] = ARRIVING
        return _without_first_action(track)


def _without_first_action(track: Track) -> Track:
    """For rows that hold the action and reward that led to them."""
    return replace(track, actions=track.actions[1:], rewards=None if track.rewards is None else track.rewards[1:])


def _is_flag(arrays: Arrays, key: str, count: int) -> bool:
    return key in arrays.rows and len(arrays[key]) == count and arrays[key].row_shape in ((), (1,))


def _ends_terminally(arrays: Arrays, count: int) -> bool:
    if "is_terminal" in arrays:
        return bool(arrays.flags("is_terminal", count)[-1])
    return "discount" in arrays and not arrays.flags("discount", count)[-1]


def _writer_name(arrays: Arrays) -> str:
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


@dataclass(frozen=True)
class _Chunk:
    id: str
    successor: str | None
    rows: Track
    is_first: Bool[np.ndarray, " rows"]
    is_terminal: Bool[np.ndarray, " rows"]

    def __len__(self) -> int:
        return len(self.is_first)


class Chunks(Format[Arrays]):
    name = "DreamerV3 chunks"
    keys = ("action", "reward", "is_first")

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._chunks: dict[str, _Chunk] = {}
        self._rows_taken: dict[str, int] = {}

    def matches(self, opened: Any) -> bool:
        if not super().matches(opened):
            return False
        # Under another name, a chunk shows by its step ids, or by not being one episode from its start.
        is_first = opened.flags("is_first", len(opened["action"]))
        is_one_episode = np.flatnonzero(is_first).tolist() == [0]
        return "stepid" in opened or not is_one_episode or _is_named_as_chunk(opened)

    def tracks(self, opened: Arrays) -> list[Track]:
        count, others = len(opened["action"]), opened.without(_STEP_KEYS)
        name = _NAME.fullmatch(opened.path.stem)
        # Older files have an uninitialised tail.
        written = min(int(name["length"]), count) if name else count
        usual = [key for key in others.names if not _BOOKKEEPING.fullmatch(key)]
        rows = track_of(others, usual, count, self.scan, opened["action"], rewards_in(opened, "reward", count))
        chunk = _Chunk(
            id=name["id"] if name else str(opened.path),
            successor=name["successor"] if name else None,
            rows=rows.part(0, written),
            is_first=opened.flags("is_first", count)[:written],
            is_terminal=opened.flags("is_terminal", count)[:written],
        )
        # A chunk is saved again, under a new name, as it fills.
        if len(chunk) >= len(self._chunks.get(chunk.id, chunk)):
            self._chunks[chunk.id] = chunk
        self.scan.notes.formats[self.name] = _ALIGNMENT
        return []

    def tracks_across_files(self) -> list[Track]:
        tracks = [on_unit_scale(track, self.scan) for chain in self._chains() for track in self._new_tracks(chain)]
        self._rows_taken = {chunk.id: len(chunk) for chunk in self._chunks.values()}
        return tracks

    def _chains(self) -> Iterator[list[_Chunk]]:
        left = dict(self._chunks)
        successors = {chunk.successor for chunk in left.values()}
        for head in sorted(left, key=lambda each: each in successors):
            chain = [left.pop(head)] if head in left else []
            while chain and (key := chain[-1].successor) in left and left[key].rows.layout == chain[0].rows.layout:
                chain.append(left.pop(key))
            if any(len(chunk) > self._rows_taken.get(chunk.id, 0) for chunk in chain):
                yield chain

    def _new_tracks(self, chain: list[_Chunk]) -> Iterator[Track]:
        parts = [each.rows for each in chain]
        signals = [each.observations | each.disturbances for each in parts]
        log = parts[0].with_signals(lambda named: {key: Rows.join([each[key] for each in signals]) for key in named})
        actions = Rows.join([each.actions for each in parts])
        rewards = Rows.join([each.rewards for each in parts if each.rewards is not None])
        is_first = np.concatenate([each.is_first for each in chain])
        is_terminal = np.concatenate([each.is_terminal for each in chain])
        is_new = np.concatenate([np.arange(len(each)) >= self._rows_taken.get(each.id, 0) for each in chain])
        ends = np.cumsum(list(map(len, chain)))
        for start, stop in itertools.pairwise(sorted({0, *np.flatnonzero(is_first).tolist(), len(is_first)})):
            if not (new := np.flatnonzero(is_new[start:stop]).tolist()):
                continue
            # An episode that was unfinished at the last look goes on from its last row.
            span = slice(start + max(new[0] - 1, 0), start + new[-1] + 1)
            yield replace(
                log.part(span.start, span.stop),
                path=parts[ends.searchsorted(span.start, "right")].path,
                actions=actions[span][:-1],
                rewards=rewards[span][1:],
                terminated=bool(is_terminal[span.stop - 1]),
            )


def _is_named_as_chunk(arrays: Arrays) -> bool:
    """A name with three dashes is not enough: it needs real ids, or a first action, which no arriving row has."""
    name = _NAME.fullmatch(arrays.path.stem)
    return bool(name and (len(name["id"]) == len(name["successor"]) >= 22 or arrays["action"][:1].read().any()))
