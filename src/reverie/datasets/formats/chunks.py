"""DreamerV3's replay: chains of chunks, through which episodes run."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.containers.rows import Rows
from reverie.datasets.formats.base import Format
from reverie.datasets.formats.dreamer import STEP_KEYS
from reverie.datasets.formats.keys import (
    cut,
    on_unit_scale,
    rewards_in,
    track_of,
)
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track

_NAME = re.compile(r"[^-]+-(?P<id>[^-]+)-(?P<successor>[^-]+)-(?P<length>\d+)")
_ALIGNMENT = "a row's reward led to that row's observation, and its action is taken there"
_BOOKKEEPING = re.compile(r"stepid|id|reset|consec|log_.*|(log|dyn|enc|dec)/.*")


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
        observations = {key: Rows.join([each.observations[key] for each in parts]) for key in parts[0].observations}
        disturbances = {key: Rows.join([each.disturbances[key] for each in parts]) for key in parts[0].disturbances}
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
            yield Track(
                path=parts[ends.searchsorted(span.start, "right")].path,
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
