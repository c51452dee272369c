"""Knowing stretches of logs again by their content, also where the logs have grown around them."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from reverie.episode import Episode
from reverie.text import is_text

_MARKS = 8


class Fingerprint(NamedTuple):
    decisions: int
    digest: str
    marks: tuple[float, ...]
    """Sums of a few rows. They tell cheaply where in a longer episode it might lie."""

    @staticmethod
    def of(episode: Episode) -> "Fingerprint":
        marks = _row_sums(episode, _marked_rows(len(episode)))
        return Fingerprint(len(episode), _digest(episode, 0, len(episode)), tuple(marks.tolist()))


class Place(NamedTuple):
    episode: int
    start: int
    stop: int


def locate(wanted: Sequence[Fingerprint], episodes: Sequence[Episode]) -> dict[Fingerprint, list[Place]]:
    """Where each one lies. Only episodes that are not known whole are searched, and only for what is still missing."""
    places: dict[Fingerprint, list[Place]] = {each: [] for each in wanted}
    by_digest, unknown = {each.digest: each for each in places}, []
    for index, episode in enumerate(episodes):
        if whole := by_digest.get(_digest(episode, 0, len(episode))):
            places[whole].append(Place(index, 0, len(episode)))
        else:
            unknown.append(index)
    missing = [each for each in wanted if not places[each]]
    for index in unknown if missing else ():
        episode = episodes[index]
        sums, end = _row_sums(episode, np.arange(len(episode))), 0
        for each in missing:
            # A stretch at rest may match in many places. It most likely follows the one before it.
            for start in sorted(_candidates(each, sums), key=lambda start: start < end):
                if _digest(episode, start, start + each.decisions) == each.digest:
                    end = start + each.decisions
                    places[each].append(Place(index, start, end))
                    break
    return places


def gaps_between(places: Iterable[Place], lengths: Sequence[int]) -> list[Place]:
    """All the rest of the episodes."""
    gaps, covered = [], [0] * len(lengths)
    for episode, start, stop in [*sorted(places), *(Place(index, end, end) for index, end in enumerate(lengths))]:
        if start > covered[episode]:
            gaps.append(Place(episode, covered[episode], start))
        covered[episode] = max(covered[episode], stop)
    return sorted(gaps)


def _candidates(wanted: Fingerprint, sums: Float[np.ndarray, " decisions"]) -> Iterator[int]:
    starts = np.arange(len(sums) - wanted.decisions + 1)
    for row, mark in zip(_marked_rows(wanted.decisions), wanted.marks, strict=True):
        if not len(starts := starts[np.abs(sums[starts + row] - mark) <= 1e-9 * mark]):
            break
    yield from starts.tolist()


def _marked_rows(decisions: int) -> Shaped[np.ndarray, " marks"]:
    return np.arange(_MARKS) * (decisions - 1) // (_MARKS - 1)


def _arrays(episode: Episode) -> list[Shaped[np.ndarray, "rows ..."]]:
    named = [rows for _, rows in sorted((episode.observations | episode.disturbances).items())]
    return [*named, episode.actions, *([] if episode.rewards is None else [episode.rewards])]


def _row_sums(episode: Episode, rows: Shaped[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    picked = (each[rows].reshape(len(rows), math.prod(each.shape[1:])) for each in _arrays(episode))
    return np.sum([np.abs(_comparable(each)).sum(axis=1, dtype=float) for each in picked], axis=0)


def _digest(episode: Episode, start: int, stop: int) -> str:
    digest = hashlib.sha256(bytes([episode.terminated and stop == len(episode)]))
    for rows in _arrays(episode):
        digest.update(_comparable(rows[start : stop + len(rows) - len(episode)]).tobytes())
    return digest.hexdigest()[:32]


def _comparable(rows: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "..."]:
    """As the model gets them. A column of whole numbers becomes one of floats when a log gains a fraction."""
    if is_text(rows):
        return np.vectorize(lambda text: zlib.crc32(text.encode(errors="replace")), [float])(rows)
    return rows if rows.dtype == np.uint8 and rows.ndim > 2 else rows.astype(np.float32) + np.float32(0)
