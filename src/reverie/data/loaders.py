"""Loaders: the ways of turning episodes into batches. The first four follow PlaNet's."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import final

import numpy as np
from jaxtyping import Float, Int

from reverie.core import Batch, DataNeeds, Step
from reverie.data.places import Place, Places, RewardChanges, bucket_edges
from reverie.data.replay import Replay
from reverie.data.windows import Rows, packed, padded
from reverie.settings import DataSettings

Reread = Callable[[], Step]

_RECENT_SHARE = 0.2
# The most that episodes after the exploration are drawn beyond their share, so that the first is not learned by heart.
_MOST_FAVOUR = 5
_OPEN_EPISODES = 8


class Loader(ABC):
    """What is sampled never depends on the budget of memory."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        self.lengths: list[int] = []
        self.replay = Replay(settings.replay_megabytes * 2**20, scratch_folder)
        self._needs, self._settings = needs, settings
        self._edges: list[int] = []
        self._buckets: list[Places] = []
        self._bucketed = 0
        self._changes = RewardChanges()
        self._explored: int | None = None if needs.explore_steps else 0
        """The episodes before the switch to the task; None until then."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def window(self) -> int | None:
        """The rows of its longest batches, or None until it can tell."""
        return self._needs.window

    def add(self, steps: Step, reread: Reread) -> None:
        """Take one episode's arrivals, and a way to get them from their file again."""
        self.lengths.append(len(steps.reward))
        self.replay.add(steps)
        if self._settings.eventful_share:
            self._changes.add(steps.reward)

    def reach(self, steps: int) -> None:
        """The run's count of environment steps, after each episode."""
        if self._explored is None and steps >= self._needs.explore_steps:
            self._explored = len(self)

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Batch: ...

    def take_back(self, priorities: Sequence[Float[np.ndarray, " batch"]]) -> None:  # noqa: B027
        """For the batches that were drawn since the last call, in order. The last of them may not have been used."""

    def close(self) -> None:
        self.replay.close()

    def _draw(self, rng: np.random.Generator, choose: Callable[[int], Int[np.ndarray, " batch"]]) -> Batch:
        """Windows from one bucket, which is drawn in proportion to its windows."""
        sizes = np.array([len(bucket) for bucket in self._sorted_into_buckets()])
        index = rng.choice(len(sizes), p=sizes / sizes.sum())
        draws = choose(sizes[index])
        if self._explored:
            draws = self._favouring_newer(rng, draws, self._buckets[index].count_before(self._explored), sizes[index])
        places = [self._buckets[index][draw] for draw in draws.tolist()]
        rarity = 0 if self._explored is None else self._changes.rarity
        eventful = round(self._settings.eventful_share * rarity * len(places))
        places[:eventful] = [self._changes.draw(rng, self._edges[index]) for _ in range(eventful)]
        return padded([self.replay.read(*place) for place in places], self._edges[index])

    def _favouring_newer(
        self, rng: np.random.Generator, draws: Int[np.ndarray, " batch"], older: int, count: int
    ) -> Int[np.ndarray, " batch"]:
        natural = 1 - older / count
        if (gain := min(self._needs.newer_share, _MOST_FAVOUR * natural) - natural) <= 0:
            return draws
        return np.where(rng.random(len(draws)) < gain / (1 - natural), rng.integers(older, count, len(draws)), draws)

    def _sorted_into_buckets(self) -> list[Places]:
        # The edges are settled once, so that the number of compiled shapes is bounded.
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
        return padded(windows, self._needs.window)

    def _next_episode(self, rng: np.random.Generator) -> list[Rows]:
        self._unread = self._unread or rng.permutation(len(self)).tolist()
        rows, places = packed(self._rereads[self._unread.pop()]()), Places(self._needs.window, self._needs.favour_ends)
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
        batch = padded([self.replay.read(*place) for place in places], self._needs.window)
        batch.steps.is_first[0] |= [place is None for place in self._next]
        self._next = [self._following(place) for place in places]
        return batch

    def _fresh(self, rng: np.random.Generator) -> Place:
        """Always near an episode's start, as a stream runs to its end and would otherwise see the end more often."""
        episode = int(rng.integers(len(self)))
        length, window = self.lengths[episode], self._needs.window
        is_first_batch = not any(self._next)
        start = int(
            rng.integers(max(length - window, 0) + 1 if is_first_batch else min(window, max(length - window, 0) + 1))
        )
        return Place(episode, start, min(window, length - start))

    def _following(self, place: Place) -> Place | None:
        start = place.start + place.rows
        left = self.lengths[place.episode] - start
        return Place(place.episode, start, min(self._needs.window, left)) if left >= 2 else None


LOADERS: dict[str, type[Loader]] = {"cache": Cached, "recent": Recent, "reload": Reloading, "dummy": Dummy}


def loader_for(needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> Loader:
    return (Streaming if settings.carry_belief else LOADERS[settings.loader])(needs, settings, scratch_folder)
