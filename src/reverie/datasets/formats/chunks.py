"""DreamerV3's replay: chains of chunks, through which episodes run."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.containers.rows import Rows
from reverie.datasets.formats.base import Format
from reverie.datasets.formats.dreamer import STEP_KEYS
from reverie.datasets.formats.keys import Named, as_actions, as_rewards, cut, on_unit_scale, signals
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track

_NAME = re.compile(r"[^-]+-(?P<id>[^-]+)-(?P<successor>[^-]+)-(?P<length>\d+)")
_BOOKKEEPING = re.compile(r"stepid|id|reset|consec|log_.*|(log|dyn|enc|dec)/.*")


@dataclass(frozen=True)
class _Chunk:
    path: Path
    id: str
    successor: str | None
    observations: Named
    disturbances: Named
    actions: Rows
    rewards: Rows
    is_first: Bool[np.ndarray, " rows"]
    is_terminal: Bool[np.ndarray, " rows"]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: rows.row_shape for key, rows in (self.observations | {"action": self.actions}).items()}


class Chunks(Format[Arrays]):
    name = "DreamerV3 chunks"

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._chunks: dict[str, _Chunk] = {}
        self._rows_taken: dict[str, int] = {}

    def matches(self, opened: Any) -> bool:
        if not isinstance(opened, Arrays) or not opened.has("action", "reward", "is_first"):
            return False
        # Under another name, a chunk shows by its step ids, or by not being one episode from its start.
        is_first = opened.flags("is_first", len(opened["action"]))
        is_one_episode = np.flatnonzero(is_first).tolist() == [0]
        return "stepid" in opened or not is_one_episode or _is_named_as_chunk(opened)

    def tracks(self, opened: Arrays) -> list[Track]:
        count, others = len(opened["action"]), opened.without(STEP_KEYS)
        name = _NAME.fullmatch(opened.path.stem)
        # Older files have an uninitialised tail.
        written = slice(0, min(int(name["length"]), count) if name else count)
        usual = [key for key in others.names if not _BOOKKEEPING.fullmatch(key)]
        observations, disturbances = signals(others, usual, count, self.scan)
        chunk = _Chunk(
            path=opened.path,
            id=name["id"] if name else str(opened.path),
            successor=name["successor"] if name else None,
            observations=cut(observations, written),
            disturbances=cut(disturbances, written),
            actions=as_actions(opened["action"])[written],
            rewards=as_rewards(opened.numbers("reward", count))[written],
            is_first=opened.flags("is_first", count)[written],
            is_terminal=opened.flags("is_terminal", count)[written],
        )
        # A chunk is saved again, under a new name, as it fills.
        if len(chunk.actions) >= len(self._chunks.get(chunk.id, chunk).actions):
            self._chunks[chunk.id] = chunk
        self.scan.notes.formats[self.name] = (
            "a row's reward led to that row's observation, and its action is taken there"
        )
        return []

    def tracks_across_files(self) -> list[Track]:
        tracks = [on_unit_scale(track, self.scan) for chain in self._chains() for track in self._new_tracks(chain)]
        self._rows_taken = {chunk.id: len(chunk.actions) for chunk in self._chunks.values()}
        return tracks

    def _chains(self) -> Iterator[list[_Chunk]]:
        left = dict(self._chunks)
        successors = {chunk.successor for chunk in left.values()}
        for head in sorted(left, key=lambda each: each in successors):
            chain = [left.pop(head)] if head in left else []
            while chain and (after := left.get(chain[-1].successor or "")) and after.shapes == chain[0].shapes:
                chain.append(left.pop(after.id))
            if any(len(chunk.actions) > self._rows_taken.get(chunk.id, 0) for chunk in chain):
                yield chain

    def _new_tracks(self, chain: list[_Chunk]) -> Iterator[Track]:
        observations = {key: Rows.join([each.observations[key] for each in chain]) for key in chain[0].observations}
        disturbances = {key: Rows.join([each.disturbances[key] for each in chain]) for key in chain[0].disturbances}
        actions, rewards = Rows.join([each.actions for each in chain]), Rows.join([each.rewards for each in chain])
        is_first = np.concatenate([each.is_first for each in chain])
        is_terminal = np.concatenate([each.is_terminal for each in chain])
        is_new = np.concatenate([np.arange(len(each.actions)) >= self._rows_taken.get(each.id, 0) for each in chain])
        ends = np.cumsum([len(each.actions) for each in chain])
        for start, stop in itertools.pairwise(sorted({0, *np.flatnonzero(is_first).tolist(), len(is_first)})):
            if not (new := np.flatnonzero(is_new[start:stop]).tolist()):
                continue
            # An episode that was unfinished at the last look goes on from its last row.
            span = slice(start + max(new[0] - 1, 0), start + new[-1] + 1)
            yield Track(
                path=chain[ends.searchsorted(span.start, "right")].path,
                observations=cut(observations, span),
                disturbances=cut(disturbances, span),
                actions=actions[span][:-1],
                rewards=rewards[span][1:],
                terminated=bool(is_terminal[span.stop - 1]),
            )


def _is_named_as_chunk(arrays: Arrays) -> bool:
    """A name with three dashes is not enough: it needs real ids, or a first action, which no arriving row has."""
    name = _NAME.fullmatch(arrays.path.stem)
    return bool(name and (len(name["id"]) == len(name["successor"]) >= 22 or arrays["action"][:1].read().any()))
