"""Prioritised replay (Schaul et al., 2016), in a ring of the newest rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import final

import numpy as np
from jaxtyping import Float, Int

from reverie.core import Batch, DataNeeds, Step
from reverie.replay.loaders import Loader, Reread
from reverie.replay.windows import Rows, pack_steps, unpack_steps
from reverie.settings import DataSettings

Places = Int[np.ndarray, " places"]

_BLOCK = 64
_LEAST_PRIORITY = 1e-5


class SumTree:
    """A sum tree of two levels, in which NumPy draws a whole batch at once."""

    def __init__(self, count: int) -> None:
        self._blocks = np.zeros((-(-count // _BLOCK), _BLOCK))
        self._sums = np.zeros(len(self._blocks))
        self.values = self._blocks.reshape(-1)

    def set(self, places: Places, values: Float[np.ndarray, " places"]) -> None:
        self.values[places] = values
        touched = np.unique(places // _BLOCK)
        self._sums[touched] = self._blocks[touched].sum(axis=1)

    def draw(self, rng: np.random.Generator, count: int) -> Places:
        """A place of priority 0 is never drawn."""
        edges = np.cumsum(self._sums)
        blocks = np.searchsorted(edges, edges[-1] * (1 - rng.random(count)))
        within = np.cumsum(self._blocks[blocks], axis=1)
        return _BLOCK * blocks + np.sum(within < within[:, -1:] * (1 - rng.random((count, 1))), axis=1)


@final
class Prioritised(Loader):
    """A window starts at a transition, and is padded past its episode's end. New ones get the highest priority yet."""

    def __init__(self, needs: DataNeeds, settings: DataSettings, scratch_folder: Path) -> None:
        super().__init__(needs, settings, scratch_folder)
        self._written, self._highest = 0, 1.0
        self._drawn: list[tuple[Places, int]] = []

    def add(self, steps: Step, reread: Reread) -> None:
        self.lengths.append(len(steps.reward))
        for rows in own_turns(pack_steps(steps)):
            if not self._written:
                self._make_room(rows)
            rows = rows[-len(self._left) :]
            places, left = (self._written + np.arange(len(rows))) % len(self._left), np.arange(len(rows))[::-1]
            self._ring[places], self._left[places] = rows.view(np.uint8).reshape(len(rows), -1), left
            self._priorities.set(places, self._highest * (left > 0))
            self._written += len(rows)

    def sample(self, rng: np.random.Generator) -> Batch:
        starts, ahead = self._priorities.draw(rng, self._needs.batch_size), np.arange(self._needs.window)[:, None]
        self._drawn.append((starts, self._written))
        left = self._left[starts]
        steps = unpack_steps(self._ring[(starts + np.minimum(ahead, left)) % len(self._left)], self._dtype)
        priority = np.tile(self._priorities.values[starts].astype(np.float32), (len(ahead), 1))
        return Batch(steps._replace(priority=priority), ahead <= left)

    def update_priorities(self, priorities: Sequence[Float[np.ndarray, " batch"]]) -> None:
        drawn, self._drawn = self._drawn, []
        for (places, written), values in zip(drawn, priorities, strict=False):
            is_unchanged = (places - written) % len(self._left) >= self._written - written
            self._priorities.set(places[is_unchanged], np.maximum(values[is_unchanged], _LEAST_PRIORITY))
            self._highest = max(self._highest, float(values.max()))

    def _make_room(self, rows: Rows) -> None:
        fitting = int(self._settings.replay_megabytes * 2**20 // rows.itemsize)
        count = max(min(self._needs.ring_rows, fitting), self._needs.window)
        self._dtype, self._ring = rows.dtype, np.zeros((count, rows.itemsize), np.uint8)
        self._left, self._priorities = np.zeros(count, np.int32), SumTree(count)


def own_turns(rows: Rows) -> list[Rows]:
    """For each player who moved: their turns, each arriving with their last move and all that was earned since.

    The end of the game is everyone's last row. A game that was cut off ends for each at their last turn.
    """
    if "player" not in (rows.dtype.names or ()):
        return [rows]
    earned, games = np.cumsum(rows["reward"], dtype=float), []
    for player in np.unique(rows["player"][:-1]):
        places = np.flatnonzero((rows["player"] == player) | rows["is_terminal"])
        own = rows[places]
        own["reward"] = np.diff(earned[places], prepend=earned[places[0]])
        own["action"][0], own["action"][1:] = 0, rows["action"][places[:-1] + 1]
        own["is_first"] = places == places[0]
        games.append(own)
    return [own for own in games if len(own) > 1]
