"""MountainCarContinuous, whose only reward is far from the start: the explore preset beside action noise alone."""

from functools import partial
from pathlib import Path

import tyro
from measuring import Result, commit, run_missing, train_and_score

import reverie

REFERENCE_MINUTES, LEAST_RETURN, EPISODES = 5, 85, 10


def main(
    presets: tuple[str, ...] = ("explore", "fast"),
    seeds: tuple[int, ...] = (23, 24, 25),
    factor: float | None = None,
    plain_warmup: bool = False,
    results: Path = Path(__file__).parent / "results/explore.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    Args:
        factor: The minutes in a reference minute, which would be measured too high on a busy machine.
        plain_warmup: Draw each random action of the warm-up afresh. Held ones reach the goal by themselves.
    """
    flags, label = (["--warmup-hold", "1"], ", plain warm-up") if plain_warmup else ([], "")
    jobs = {
        f"{name} seed {seed}{label}": partial(solve, name, seed, factor, flags) for seed in seeds for name in presets
    }
    run_missing(jobs, results)


def solve(preset: str, seed: int, factor: float | None, flags: list[str]) -> Result:
    flags = ["--preset", preset, *flags]
    result = train_and_score(
        "MountainCarContinuous-v0", "state", REFERENCE_MINUTES, seed, EPISODES, factor, flags, arrivals
    )
    return result | {"meets_targets": preset != "explore" or result["mean_return"] >= LEAST_RETURN, "commit": commit()}


def arrivals(run: Path, _: object) -> Result:
    """The step at which a training episode first reached the goal."""
    steps = 0
    for episode in reverie.read_episodes(run):
        steps += episode.steps
        if episode.terminated:
            return {"first_goal_at_step": steps}
    return {"first_goal_at_step": None}


if __name__ == "__main__":
    tyro.cli(main)
