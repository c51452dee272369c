"""The races on Pendulum, and the settings that each peer may try."""

from dataclasses import dataclass
from typing import Any

# SheepRL's defaults suit millions of steps on a GPU: large batches, a low rate, a long warm-up and a far horizon.
_DREAMER_FOR_SHORT_RUNS = {
    "algo.per_rank_batch_size": 8,
    "algo.per_rank_sequence_length": 16,
    "algo.optimizer.lr": 3e-4,
    "algo.optimizer.warmup": 100,
    "algo.gamma": 0.97,
}
_SMALL_SAC = {
    "learning_rate": 3e-3,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
    # Products this small gain nothing from a second thread.
    "threads": 1,
}


@dataclass(frozen=True)
class Race:
    peer: str
    driver: str
    target_return: float
    least_ratio: float
    patience: float
    """The peer's time limit, as a multiple of Reverie's time."""
    settings: dict[str, dict[str, Any]]


RACES = {
    "state": Race(
        "Stable-Baselines3's SAC",
        "sac.py",
        target_return=-200,
        least_ratio=3,
        patience=10,
        settings={
            "usual": {"learning_rate": 1e-3},
            "small": _SMALL_SAC,
            "small-repeat": _SMALL_SAC | {"action_repeat": 2},
        },
    ),
    "pixels": Race(
        "SheepRL's DreamerV3",
        "dreamer.py",
        target_return=-250,
        least_ratio=20,
        patience=22,
        settings={
            "small-frames": _DREAMER_FOR_SHORT_RUNS
            | {"env.screen_size": 32, "algo.horizon": 10, "algo.optimizer.lr": 1e-3},
            "small-batch": _DREAMER_FOR_SHORT_RUNS,
        },
    ),
}
