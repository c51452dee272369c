"""Pendulum with the default settings, through the commands that a user runs. Needs an idle machine."""

import statistics
from functools import partial
from pathlib import Path
from typing import Any, Literal

import tyro
from measuring import REVERIE, measure, run_missing, train_and_score

REFERENCE_MINUTES = {"pixels": 3, "state": 1}
LEAST_RETURN = {"pixels": -220, "state": -200}
MOST_MEGABYTES, MOST_HELP_SECONDS, EPISODES = 1500, 0.5, 20


def main(
    seeds: tuple[int, ...] = (20, 21, 22),
    observe: tuple[Literal["pixels", "state"], ...] = ("pixels", "state"),
    factor: float | None = None,
    results: Path = Path(__file__).parent / "results/pendulum.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    `factor` fixes the minutes in a reference minute, which would be measured too high on a busy machine.
    """
    jobs = {f"{kind} seed {seed}": partial(swing_up, kind, seed, factor) for kind in observe for seed in seeds}
    run_missing({"help": time_help, **jobs}, results)


def time_help() -> dict[str, Any]:
    seconds = statistics.median(measure([*REVERIE, "--help"])[0] for _ in range(9))
    return {"seconds": round(seconds, 2), "meets_targets": seconds < MOST_HELP_SECONDS}


def swing_up(observe: str, seed: int, factor: float | None) -> dict[str, Any]:
    result = train_and_score("Pendulum-v1", observe, REFERENCE_MINUTES[observe], seed, EPISODES, factor)
    is_within_limits = (
        result["peak_megabytes"] < MOST_MEGABYTES and result["minutes_taken"] <= result["minutes_allowed"]
    )
    return result | {"meets_targets": result["mean_return"] >= LEAST_RETURN[observe] and is_within_limits}


if __name__ == "__main__":
    tyro.cli(main)
