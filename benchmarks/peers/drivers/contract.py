"""What the drivers of a race share: their arguments, the saving of weights, and the episodes that judge them."""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ENV = "Pendulum-v1"
WEIGHTS = "weights.pt"
SAVE_SECONDS = 1.0
# These seeds give every contestant the same starting states, and none trains from them.
EPISODE_SEEDS = range(1_000_000, 1_000_020)

Train = Callable[[Path, int, Any], None]
Episode = Callable[[int], float]
Load = Callable[[Path, Any], Episode]


class Saver:
    """A file appears whole or not at all, as training may be paused at any moment."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last = Path(folder), -math.inf

    def offer(self, write: Callable[[Path], None]) -> None:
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
    parser.add_argument("--target", type=float, default=-math.inf)
    given = parser.parse_args()
    if train and given.job == "train":
        train(given.folder, given.seed, given.settings)
    else:
        print(json.dumps(_judged(load(given.folder, given.settings), given.target)))


def _judged(episode: Episode, target: float) -> dict[str, Any]:
    """Pendulum's rewards are never positive, so play ends as soon as the target is out of reach."""
    returns: list[float] = []
    least_sum = target * len(EPISODE_SEEDS)
    for seed in EPISODE_SEEDS:
        returns.append(episode(seed))
        if sum(returns) < least_sum:
            break
    mean = round(sum(returns) / len(returns), 1)
    return {"mean_return": mean, "episodes": len(returns), "reached": sum(returns) >= least_sum}
