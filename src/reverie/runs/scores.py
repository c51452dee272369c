"""A checkpoint's score on fresh episodes, and the filing of it under the checkpoint's step."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reverie.errors import ReverieError
from reverie.runs.metrics import MetricsLog, read_rows

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Score:
    step: int
    updates: int
    returns: list[float]
    info_key: str | None = None
    info_last: list[float] = field(default_factory=list)
    """For each episode, the last value that it gave for the key."""
    info_highest: list[float] = field(default_factory=list)
    episodes_per_trial: int = 0
    """If not 0, the episodes come trial by trial."""
    perfect_games: int | None = None

    def to_json(self) -> dict[str, Any]:
        document = {
            "step": self.step,
            "updates": self.updates,
            "mean_return": statistics.fmean(self.returns),
            "std_return": statistics.pstdev(self.returns),
            "returns": self.returns,
        } | self._estimates(self.returns)
        if self.perfect_games is not None:
            document |= {"perfect_games": self.perfect_games, "perfect_share": self.perfect_games / len(self.returns)}
        if self.info_key is None:
            return document
        info = {
            "key": self.info_key,
            "mean": statistics.fmean(self.info_last),
            "values": self.info_last,
            "mean_highest": statistics.fmean(self.info_highest),
        }
        return document | {"info": info | self._estimates(self.info_last)}

    def scalars(self) -> dict[str, float]:
        named = {"eval/return": self.returns}
        if self.info_key is not None:
            named |= {f"eval/info/{self.info_key}": self.info_last}
        scalars = {}
        for name, values in named.items():
            scalars[name] = statistics.fmean(values)
            if interval := self._estimates(values)["confidence_interval"]:
                scalars |= {f"{name}_low": interval[0], f"{name}_high": interval[1]}
        return scalars

    def _estimates(self, values: Sequence[float]) -> dict[str, Any]:
        """A trial's episodes are correlated, so each trial counts once."""
        if not (count := self.episodes_per_trial):
            return {"confidence_interval": confidence_interval(values)}
        trials = [statistics.fmean(values[start : start + count]) for start in range(0, len(values), count)]
        by_episode = [statistics.fmean(values[place::count]) for place in range(count)]
        return {"confidence_interval": confidence_interval(trials), "mean_by_episode": by_episode}


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """For the mean, by Student's t. One value gives none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    quantile = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    mean, margin = statistics.fmean(values), quantile * statistics.stdev(values) / math.sqrt(len(values))
    return [mean - margin, mean + margin]


class ScoreLog:
    """It has a folder of its own, as TensorBoard follows only one writer in each, and the run may be training."""

    def __init__(self, path: Path, conditions: dict[str, Any]) -> None:
        """`conditions` are filed with each score: what the episodes depend on, besides the checkpoint."""
        self._path, self._conditions = path, conditions
        self._log: MetricsLog | None = None

    def add(self, score: Score) -> None:
        """A run that cannot be written to can still be scored."""
        row = score.to_json() | self._conditions | score.scalars()
        try:
            if row not in read_rows(self._path):
                self._log = self._log or MetricsLog(self._path)
                self._log.write(row)
        except (ReverieError, OSError):
            warnings.warn(f"{self._path} cannot be written, so the score was not filed.", stacklevel=2)

    def close(self) -> None:
        if self._log:
            self._log.close()
