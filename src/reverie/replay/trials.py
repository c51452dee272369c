"""The loader for trials, with a buffer for each task, and logs that are relabelled for any of them."""

from pathlib import Path
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float

from reverie.core import Batch, DataNeeds, Step
from reverie.replay.giveaways import Giveaways, Vectors
from reverie.replay.loaders import Loader, Reread
from reverie.replay.windows import Rows, pad_windows
from reverie.settings import DataSettings

Relabelled = Float[np.ndarray, "tasks 2 decisions"]
"""The rewards that the filter reads, and those that are learned from."""

_EPISODES_TO_MEASURE, _GROWTH = 8, 2


class _Part(NamedTuple):
    """What is left of an episode in a column's trial."""

    episode: int
    start: int
    stop: int
    task: int


@final
class TrialLoader(Loader):
    """Each column of a batch goes through a trial from its start, over several batches if it is long."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._trials: dict[int, list[list[_Part]]] = {}
        self._longest = 0
        self._newest: list[_Part] = []
        self._logs: dict[int, Relabelled] = {}
        self._left: list[list[_Part]] = [[] for _ in range(needs.batch_size)]
        self._giveaways = Giveaways()
        self._shifts: list[Vectors] = [{} for _ in range(needs.batch_size)]

    @property
    def window(self) -> int | None:
        """An even part of the first episodes' longest trial, so that little is padding, until trials grow."""
        count = min(self._needs.warmup_episodes, _EPISODES_TO_MEASURE)
        if len(self) < count:
            return None
        if self._longest > _GROWTH * (first := max(self.lengths[:count])):
            return self._needs.window
        rows = first * self._needs.episodes_per_trial
        return -(-rows // -(-rows // self._needs.window))

    def add(self, steps: Step, reread: Reread) -> None:
        assert steps.task is not None
        part = _Part(len(self.replay), 0, len(steps.reward), int(steps.task[0]))
        # The file of a trial's first episode may have been lost.
        if steps.starts_belief[0] or not self._newest or self._newest[0].task != part.task:
            self._newest = []
            self._trials.setdefault(part.task, []).append(self._newest)
        self._newest.append(part)
        self._longest = max(self._longest, part.stop)
        self._giveaways.note(steps)
        super().add(steps, reread)

    def add_log(self, steps: Step, rewards: Relabelled) -> None:
        self._logs[len(self.replay)] = rewards
        self.replay.add(steps)

    def sample(self, rng: np.random.Generator) -> Batch:
        length, tasks, logs = self.window or self._needs.window, list(self._trials), list(self._logs)
        # Spread evenly, a share that is no whole number of columns is still right on average.
        is_offline = (rng.random() + np.arange(len(self._left))) / len(self._left) < self._needs.offline_share
        is_fresh = [not parts for parts in self._left]
        for column in np.flatnonzero(is_fresh).tolist():
            self._shifts[column] = self._giveaways.shifts(rng, self._needs.giveaway_shift)
            if logs and is_offline[column]:
                self._left[column] = self._relabelled_trial(rng, logs)
            else:
                trials = self._trials[tasks[rng.integers(len(tasks))]]
                self._left[column] = list(trials[rng.integers(len(trials))])
        batch = pad_windows([self._take_from(parts, length) for parts in self._left], length)
        batch.steps.starts_belief[:] = False
        batch.steps.starts_belief[0] = is_fresh
        for column, shifts in enumerate(self._shifts):
            for name, shift in shifts.items():
                batch.steps.observation[name][:, column] += shift
        return batch

    def _relabelled_trial(self, rng: np.random.Generator, logs: list[int]) -> list[_Part]:
        task = int(rng.integers(len(self._logs[logs[0]])))
        episodes = [logs[each] for each in rng.integers(len(logs), size=self._needs.episodes_per_trial)]
        return [_Part(episode, 0, self._logs[episode].shape[-1] + 1, task) for episode in episodes]

    def _take_from(self, parts: list[_Part], length: int) -> Rows:
        pieces = []
        while parts and length:
            part = parts.pop(0)
            count = min(length, part.stop - part.start)
            pieces.append(self._rows(part, count))
            if part.start + count < part.stop:
                parts.insert(0, part._replace(start=part.start + count))
            length -= count
        # Joining records field by field is far slower.
        return np.concatenate([piece.view(np.uint8) for piece in pieces]).view(pieces[0].dtype)

    def _rows(self, part: _Part, count: int) -> Rows:
        rows = self.replay.read(part.episode, part.start, count)
        if part.episode in self._logs:
            rows, rewards = rows.copy(), np.pad(self._logs[part.episode][part.task], [(0, 0), (1, 0)])
            rows["reward"], rows["dense_reward"] = rewards[:, part.start : part.start + count]
            rows["task"] = part.task
        return rows
