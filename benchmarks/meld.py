"""The meld preset on held-out tasks of each family, beside its controls."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import machine
import tyro
from measuring import REVERIE, Result, ask, commit, measure, read_results, run_missing


class Problem(NamedTuple):
    env: str
    observe: str
    reference_minutes: float
    info_key: str
    trials: int
    target: float


PROBLEMS = {
    "state": Problem("reverie/Goal2D-v0", "state", 5, "distance", 100, 0.9),
    "pixels": Problem("reverie/Goal2D-v0", "pixels", 15, "distance", 100, 0.75),
    "sparse": Problem("reverie/SparseGoal2D-v0", "state", 10, "success", 100, 0.8),
    "cheetah": Problem("reverie/HalfCheetahVel-v0", "state", 30, "speed_error", 50, 0.3),
}
VARIANTS = {
    "meld": [],
    "no reward input": ["--no-reads-reward"],
    "task given": ["--env-kwargs", json.dumps({"show_task": True})],
    "belief reset": ["--episodes-per-trial", "1"],
    "no task head": ["--task-size", "0"],
    "two layers": ["--cell", "two_layer"],
    "planner": ["--planner", "cem"],
}
_CONTROLS = ("no reward input", "task given")


def main(
    problems: tuple[str, ...] = tuple(PROBLEMS),
    variants: tuple[str, ...] = (*_CONTROLS, "meld"),
    seeds: tuple[int, ...] = (20, 21, 22),
    factor: float | None = None,
    results: Path = Path(__file__).parent / "results/meld.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    Args:
        variants: All but "meld" run on the first seed alone, and the controls only where a target needs them.
        factor: The minutes in a reference minute, which would be measured too high on a busy machine.
    """
    jobs = {
        f"{problem}, {variant}, seed {seed}": partial(solve, problem, variant, seed, factor, results)
        for problem in problems
        for variant in variants
        for seed in (seeds if variant == "meld" else seeds[:1])
        if variant not in _CONTROLS or PROBLEMS[problem].info_key == "distance"
    }
    run_missing(jobs, results)


def solve(name: str, variant: str, seed: int, factor: float | None, results: Path) -> Result:
    problem = PROBLEMS[name]
    hardware = machine.describe() | ({"minutes_per_reference_minute": factor} if factor else {})
    minutes = round(problem.reference_minutes * hardware["minutes_per_reference_minute"], 2)
    flags = ["--preset", "meld", "--observe", problem.observe, "--minutes", str(minutes), *VARIANTS[variant]]
    with tempfile.TemporaryDirectory() as run:
        usage = measure([*REVERIE, "train", problem.env, *flags, "--seed", str(seed), "--out", run])
        playing = ["--episodes", str(2 * problem.trials), "--info-key", problem.info_key, "--seed", str(seed)]
        score = ask("eval", run, *playing)
    result = {
        "return_by_episode": [round(each, 2) for each in score["mean_by_episode"]],
        f"final_{problem.info_key}_by_episode": [round(each, 3) for each in score["info"]["mean_by_episode"]],
        "minutes_allowed": minutes,
        "minutes_taken": round(usage.seconds / 60, 2),
        "peak_megabytes": round(usage.megabytes),
        "steps": score["step"],
        "machine": hardware,
        "commit": commit(),
    }
    return result | (judged(name, score, results) if variant == "meld" else {})


def judged(name: str, score: Result, results: Path) -> Result:
    (first, second), last, target = score["mean_by_episode"], score["info"]["mean_by_episode"][1], PROBLEMS[name].target
    if name == "cheetah":
        return {"meets_targets": last < target}
    if name == "sparse":
        return {"meets_targets": last >= target and second > first}
    saved = {key.rpartition(",")[0]: each["return_by_episode"][-1] for key, each in read_results(results).items()}
    blind, told = (saved.get(f"{name}, {control}") for control in _CONTROLS)
    if blind is None or told is None:
        return {}
    closed = (second - blind) / (told - blind)
    return {"gap_closed": round(closed, 3), "meets_targets": closed >= target}


if __name__ == "__main__":
    tyro.cli(main)
