"""Loaders: the ways of turning episodes into batches. The first four follow PlaNet's."""

import bisect
import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import final

import numpy as np
from jaxtyping import Float, Int

from reverie.core import Batch, DataNeeds, Spec, Step
from reverie.replay.windows import Place, Places, Replay, RewardChanges, Rows, bucket_edges, pack_steps, pad_windows
from reverie.settings import DataSettings

Reread = Callable[[], Step]

_RECENT_SHARE = 0.2
# Episodes after the exploration are oversampled by at most this factor, so that the first few are not overfitted.
_MOST_OVERSAMPLING = 5
_OPEN_EPISODES = 8


class Loader(ABC):
    """Samples batches from the episodes that were added. The memory budget never changes what is sampled."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        self.lengths: list[int] = []
        self.replay = Replay(settings.replay_megabytes * 2**20, scratch_folder)
        self._needs, self._settings = needs, settings
        self._edges: list[int] = []
        self._buckets: list[Places] = []
        self._bucketed = 0
        self._changes, self._eventful_share = RewardChanges(), settings.eventful_share
        self._explored: int | None = None if needs.explore_steps else 0
        """The episodes before the switch to the task; None until then."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def window(self) -> int | None:
        """The rows of its longest batches, or None until it can tell."""
        return self._needs.window

    def add(self, steps: Step, reread: Reread) -> None:
        """Take one episode's timesteps, and a way to get them from their file again."""
        self.lengths.append(len(steps.reward))
        self.replay.add(steps)
        if self._settings.eventful_share:
            self._changes.add(steps.reward)

    def note_steps(self, steps: int) -> None:
        """The run's count of environment steps, after each episode."""
        if self._explored is None and steps >= self._needs.explore_steps:
            self._explored = len(self)

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Batch: ...

    def update_priorities(self, priorities: Sequence[Float[np.ndarray, " batch"]]) -> None:  # noqa: B027
        """For the batches that were drawn since the last call, in order. The last of them may not have been used."""

    @contextlib.contextmanager
    def without_eventful_windows(self) -> Iterator[None]:
        """For a learner that cannot weigh its rows."""
        self._eventful_share = 0.0
        try:
            yield
        finally:
            self._eventful_share = self._settings.eventful_share

    def close(self) -> None:
        self.replay.close()

    def _draw(self, rng: np.random.Generator, choose: Callable[[int], Int[np.ndarray, " batch"]]) -> Batch:
        """Windows from one bucket, which is drawn in proportion to its windows."""
        sizes = np.array([len(bucket) for bucket in self._sorted_into_buckets()])
        index = rng.choice(len(sizes), p=sizes / sizes.sum())
        bucket, window, draws = self._buckets[index], self._edges[index], choose(sizes[index])
        older, redrawn = self._oversampling(bucket)
        if redrawn:
            draws = np.where(rng.random(len(draws)) < redrawn, rng.integers(older, len(bucket), len(draws)), draws)
        places = [bucket[draw] for draw in draws.tolist()]
        rarity = 0 if self._explored is None else self._changes.rarity
        # No weight could make up for windows that are never drawn, so one is always an ordinary one.
        eventful = min(round(self._eventful_share * rarity * len(places)), len(places) - 1)
        # An agent may split the batch, and the weights hold for each part only if any column can be eventful.
        for column in rng.permutation(len(places))[:eventful] if eventful else ():
            places[column] = self._changes.draw(rng, window)
        importance = [self._importance(place, bucket, window, eventful / len(places)) for place in places]
        return self._batch_of([self.replay.read(*place) for place in places], window, importance)

    def _batch_of(self, windows: Sequence[Rows], length: int, importance: Sequence[float] | float = 1.0) -> Batch:
        """The settings alone decide whether it has importance weights, so that one compiled update serves a run."""
        steps, mask = pad_windows(windows, length)
        if self._settings.eventful_share:
            steps = steps._replace(importance=np.full(mask.shape, importance, np.float32))
        return Batch(steps, mask)

    def _importance(self, place: Place, bucket: Places, window: int, share: float) -> float:
        """p / ((1 - share) p + share q), for the window's probabilities p in an ordinary draw and q in an eventful one.

        This is the balance heuristic of Veach and Guibas (1995). No weight exceeds 1 / (1 - share).
        """
        if not share:
            return 1.0
        draws, (older, redrawn) = bucket.draws_of(place), self._oversampling(bucket)
        if not draws:
            return 0.0
        usual = self._probability(draws, len(bucket))
        if redrawn:
            usual += redrawn * (_share_of(draws, older, len(bucket)) - usual)
        return usual / ((1 - share) * usual + share * self._changes.probability(place, window))

    def _probability(self, draws: range, count: int) -> float:
        """The probability that `sample` makes one of these draws, out of `count`."""
        return len(draws) / count

    def _oversampling(self, bucket: Places) -> tuple[int, float]:
        """The count of windows from the exploration, and the share of draws that are made again among the others."""
        if not self._explored:
            return 0, 0.0
        older = bucket.count_before(self._explored)
        natural = 1 - older / len(bucket)
        gain = min(self._needs.newer_share, _MOST_OVERSAMPLING * natural) - natural
        return older, gain / (1 - natural) if gain > 0 else 0.0

    def _sorted_into_buckets(self) -> list[Places]:
        # The edges are fixed once, so that the number of compiled shapes is bounded.
        if not self._edges:
            self._edges = bucket_edges(self.lengths, self._needs.window, self._settings.buckets)
            self._buckets = [Places(edge, self._needs.favour_ends) for edge in self._edges]
        for episode, length in enumerate(self.lengths[self._bucketed :], self._bucketed):
            self._buckets[bisect.bisect_left(self._edges, min(length, self._needs.window))].add(episode, length)
        self._bucketed = len(self)
        return self._buckets


@final
class Cached(Loader):
    def sample(self, rng: np.random.Generator) -> Batch:
        return self._draw(rng, lambda count: rng.integers(count, size=self._needs.batch_size))


@final
class Recent(Loader):
    """Half of the windows come from the newest fifth of the data, and half from all of it."""

    def sample(self, rng: np.random.Generator) -> Batch:
        oldest = (1 - _RECENT_SHARE) * (rng.random(self._needs.batch_size) < 0.5)
        return self._draw(rng, lambda count: rng.integers((oldest * count).astype(int), count))

    def _probability(self, draws: range, count: int) -> float:
        return (len(draws) / count + _share_of(draws, int((1 - _RECENT_SHARE) * count), count)) / 2


@final
class Reloading(Loader):
    """Each pass reads every file again, in a new order. Only a few episodes are held at once."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._rereads: list[Reread] = []
        self._unread: list[int] = []
        self._windows: list[Rows] = []

    def add(self, steps: Step, reread: Reread) -> None:
        self.lengths.append(len(steps.reward))
        self._rereads.append(reread)

    def sample(self, rng: np.random.Generator) -> Batch:
        while len(self._windows) < self._needs.batch_size:
            fresh = [window for _ in range(min(_OPEN_EPISODES, len(self))) for window in self._next_episode(rng)]
            self._windows += [fresh[index] for index in rng.permutation(len(fresh))]
        windows, self._windows = self._windows[: self._needs.batch_size], self._windows[self._needs.batch_size :]
        return self._batch_of(windows, self._needs.window)

    def _next_episode(self, rng: np.random.Generator) -> list[Rows]:
        self._unread = self._unread or rng.permutation(len(self)).tolist()
        rows = pack_steps(self._rereads[self._unread.pop()]())
        places = Places(self._needs.window, self._needs.favour_ends)
        places.add(0, len(rows))
        draws = rng.integers(len(places), size=-(-len(rows) // self._needs.window)).tolist()
        return [rows[places[draw].start :][: places[draw].rows] for draw in draws]


@final
class Dummy(Loader):
    """One batch for ever, to time learning without loading."""

    _batch: Batch | None = None

    def sample(self, rng: np.random.Generator) -> Batch:
        self._batch = self._batch or self._draw(rng, lambda count: rng.integers(count, size=self._needs.batch_size))
        return self._batch


@final
class Streaming(Loader):
    """Each column of a batch goes on where it stopped in the last, so that the belief can be carried.

    A column that starts afresh, at a random place, has `is_first` set on its first row.
    """

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._next: list[Place | None] = [None] * needs.batch_size

    def sample(self, rng: np.random.Generator) -> Batch:
        places = [place or self._fresh(rng) for place in self._next]
        batch = self._batch_of([self.replay.read(*place) for place in places], self._needs.window)
        batch.steps.is_first[0] |= [place is None for place in self._next]
        self._next = [self._following(place) for place in places]
        return batch

    def _fresh(self, rng: np.random.Generator) -> Place:
        """Always near an episode's start, as a stream runs to its end and would otherwise see the end more often."""
        episode = int(rng.integers(len(self)))
        length, window = self.lengths[episode], self._needs.window
        starts = max(length - window, 0) + 1
        start = int(rng.integers(min(window, starts) if any(self._next) else starts))
        return Place(episode, start, min(window, length - start))

    def _following(self, place: Place) -> Place | None:
        start = place.start + place.rows
        left = self.lengths[place.episode] - start
        return Place(place.episode, start, min(self._needs.window, left)) if left >= 2 else None


def _share_of(draws: range, first: int, count: int) -> float:
    """Of the draws from `first` up to `count`, the share that is among these."""
    return max(draws.stop - max(draws.start, first), 0) / (count - first)


LOADERS: dict[str, type[Loader]] = {"cache": Cached, "recent": Recent, "reload": Reloading, "dummy": Dummy}


def loader_for(needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> Loader:
    return (Streaming if settings.carry_belief else LOADERS[settings.loader])(needs, settings, scratch_folder)


@final
class UnrollQueue(Loader):
    """On-policy data. A column runs across episodes, and starts with its last row of the batch before."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._batches: deque[Batch] = deque()

    def add(self, steps: Step, reread: Reread) -> None:
        self.lengths.append(len(steps.reward))

    def unroll_of(self, trails: Sequence[Step | None], spec: Spec) -> Batch:
        """None stands for an environment that has not begun."""
        batch = pad_windows([pack_steps(trail or spec.blank_step(1)) for trail in trails], self._needs.window)
        batch.mask[:, [each is None for each in trails]] = False
        return batch

    def put(self, unrolls: Batch) -> None:
        """Queue the unrolls of all processes, which are stacked along a further first axis."""
        columns = {name: np.concatenate(each, axis=1) for name, each in unrolls.steps.columns().items()}
        self._batches.append(Batch(Step.from_columns(columns), np.concatenate(unrolls.mask, axis=1)))

    def sample(self, rng: np.random.Generator) -> Batch:
        return self._batches.popleft()
