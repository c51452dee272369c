"""Forecasts of recorded windows beside what happened: which windows, and how wrong."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from reverie.errors import ReverieError
from reverie.metrics import RegressionMetrics

CONTEXT, HORIZON, LEVEL = 10, 50, 0.9
_MOST_SCORED = 2**17


def window_sizes(lengths: Mapping[str, Sequence[int]], context: int | None, horizon: int | None) -> tuple[int, int]:
    """Rows seen and rows forecast. What is not given shrinks until half of each data set's episodes fit."""
    for name, counts in lengths.items():
        if not counts:
            raise ReverieError(f"{name} holds no episodes. Give logs, or a run that has some.")
        if (needed := (context or 1) + (horizon or 1)) > max(counts) + 1:
            raise ReverieError(
                f"The context and horizon need {needed:,} rows, but the longest episode of {name} has "
                f"{max(counts) + 1:,}. Shorten --context or --horizon."
            )
    usable = ([count + 1 for count in sorted(counts) if count + 1 >= needed] for counts in lengths.values())
    rows = min(each[len(each) // 2] for each in usable)
    context = context or min(CONTEXT, rows - horizon if horizon else max(1, rows // 3))
    return context, horizon or min(HORIZON, rows - context)


def window_starts(lengths: Sequence[int], rows: int, most: int) -> Int[np.ndarray, "windows 2"]:
    """The episode and first row of up to `most` evenly spaced windows."""
    counts = np.maximum(np.asarray(lengths) + 2 - rows, 0)
    ends = np.cumsum(counts)
    chosen = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(int)
    episodes = np.searchsorted(ends, chosen, side="right")
    return np.stack([episodes, chosen - (ends - counts)[episodes]], axis=1)


@dataclass(frozen=True, eq=False)
class Compared:
    """One observation, or the reward, in the data's units."""

    context: Shaped[np.ndarray, "windows context ..."]
    target: Shaped[np.ndarray, "windows horizon ..."]
    mean: Float[np.ndarray, "windows horizon ..."]
    std: Float[np.ndarray, "windows horizon ..."]
    samples: Float[np.ndarray, "windows samples horizon ..."]

    @property
    def is_picture(self) -> bool:
        return self.target.ndim > 3

    def squared_errors(self) -> Float[np.ndarray, "2 horizon dimensions"]:
        """The model's and those of repeating the last value, as means over windows. A picture is one dimension."""
        guesses = (self.mean, self.context[:, -1:])
        means = [np.mean(np.square(guess.astype(float) - self.target), axis=0) for guess in guesses]
        squares = np.reshape(means, (2, self.target.shape[1], -1))
        return squares.mean(axis=2, keepdims=True) if self.is_picture else squares

    def spread_metrics(self) -> RegressionMetrics:
        return sum(self._metrics_by_horizon, RegressionMetrics())

    def coverage_by_horizon(self) -> list[float | None]:
        return [each.interval_coverage(LEVEL) if each.count else None for each in self._metrics_by_horizon]

    @cached_property
    def _metrics_by_horizon(self) -> list[RegressionMetrics]:
        """Of the numbers that have a finite forecast and a spread; where they are many, of a fixed sample."""
        arrays = (self.mean, self.std, self.target)
        mean, std, target = (np.moveaxis(each, 1, 0).reshape(each.shape[1], -1) for each in arrays)
        few = np.random.default_rng(0).permutation(mean.shape[1])[: max(_MOST_SCORED // len(mean), 1024)]
        rows = zip(mean[:, few], std[:, few], target[:, few], strict=True)
        return [RegressionMetrics(*row, mask=np.isfinite(row[0] + row[1]) & (row[1] > 0)) for row in rows]

    def to_json(self) -> dict[str, Any]:
        spread = self.spread_metrics()
        scores: dict[str, Any] = {
            "coverage": spread.interval_coverage(LEVEL) if spread.count else None,
            "coverage_by_horizon": self.coverage_by_horizon(),
            "crps": spread.crps() if spread.count else None,
            "log_likelihood": spread.log_likelihood() if spread.count else None,
        }
        for key, squares in zip(("rmse", "last_value_rmse"), self.squared_errors(), strict=True):
            scores[key] = _root(squares.mean())
            scores[f"{key}_by_horizon"] = list(map(_root, squares.mean(axis=1)))
            scores[f"{key}_by_dimension"] = list(map(_root, squares.mean(axis=0)))
        return scores


@dataclass(frozen=True, eq=False)
class Backtest:
    starts: Int[np.ndarray, "windows 2"]
    observations: dict[str, Compared]
    reward: Compared | None
    disagreement: Float[np.ndarray, "windows horizon"] | None = None
    actions: dict[str, Float[np.ndarray, "windows horizon"]] = field(default_factory=dict)
    """Those that the forecasts follow from, where they have names."""

    def labelled(self) -> list[tuple[str, Compared]]:
        return [*self.observations.items(), *([("reward", self.reward)] if self.reward else [])]

    def by_name(self) -> dict[str, Compared]:
        """Unlike a label, no observation's name here can be taken for the reward's."""
        parts = {f"observations/{name}": compared for name, compared in self.observations.items()}
        return parts | ({"reward": self.reward} if self.reward else {})

    def to_json(self) -> dict[str, Any]:
        return {
            "windows": len(self.starts),
            "episodes": len(set(self.starts[:, 0].tolist())),
            "observations": {name: compared.to_json() for name, compared in self.observations.items()},
            "actions": list(self.actions),
            "reward": self.reward.to_json() if self.reward else None,
        }

    def arrays(self) -> dict[str, Shaped[np.ndarray, "..."]]:
        """Under the names that the saved file gives them."""
        arrays = {"episode": self.starts[:, 0], "start": self.starts[:, 1]}
        arrays |= {} if self.disagreement is None else {"disagreement": self.disagreement}
        arrays |= {f"actions/{name}": values for name, values in self.actions.items()}
        for prefix, each in self.by_name().items():
            named = {"context": each.context, "target": each.target, "mean": each.mean, "std": each.std}
            named |= {"samples": each.samples} if each.samples.size else {}
            arrays |= {f"{prefix}/{key}": values for key, values in named.items()}
        return arrays


def _root(square: float) -> float | None:
    """JSON has no NaN or infinity."""
    return math.sqrt(square) if math.isfinite(square) else None
