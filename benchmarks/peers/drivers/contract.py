"""What the drivers of a race share: their arguments, the saving of weights, and the episodes that judge them."""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PENDULUM, WALKER = "Pendulum-v1", "dm_control/walker-walk-v0"
WEIGHTS = "weights"
SAVE_SECONDS = 1.0
# Seeds from here on give every contestant the same starting states, and none trains from them.
_FIRST_SEED = 1_000_000

Train = Callable[[Path, int, Any], None]
Episode = Callable[[int], float]
Load = Callable[[Path, Any], Episode]


class Saver:
    """A file appears whole or not at all, as training may be paused at any moment."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last = Path(folder), -math.inf

    def offer(self, write: Callable[[Path], object]) -> None:
        if time.monotonic() - self._last >= SAVE_SECONDS:
            write(self._folder / "partial")
            (self._folder / "partial").replace(self._folder / WEIGHTS)
            self._last = time.monotonic()


def serve(load: Load, train: Train | None = None) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["score", "train"] if train else ["score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", type=json.loads)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--goal", type=json.loads)
    given = parser.parse_args()
    if train and given.job == "train":
        train(given.folder, given.seed, given.settings)
    else:
        print(json.dumps(_judged(load(given.folder, given.settings), **given.goal)))


def _judged(episode: Episode, target: float, best: float, episodes: int) -> dict[str, Any]:
    """Play ends once even the best return in every further episode would not reach the target."""
    returns: list[float] = []
    is_in_reach = True
    while is_in_reach and len(returns) < episodes:
        returns.append(episode(_FIRST_SEED + len(returns)))
        is_in_reach = sum(returns) + best * (episodes - len(returns)) >= target * episodes
    return {"mean_return": round(sum(returns) / len(returns), 1), "episodes": len(returns), "reached": is_in_reach}
