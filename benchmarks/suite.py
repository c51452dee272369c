"""PlaNet's six dm_control tasks, through the commands that a user runs. Needs an idle machine and the dm-control extra.

The whole suite takes about 245 reference minutes, plus scoring.
"""

import shutil
import sys
from pathlib import Path
from typing import Literal

import suite_plots
import suite_summary
import tyro
from history import history_of
from measuring import Result, Usage, commit, read_results, save_result, train_and_score
from suite_plan import EPISODES, PARTS, TASKS, PartName, memory_runs, runs_of


def main(
    parts: tuple[PartName, ...] = tuple(PARTS),
    observe: tuple[Literal["pixels", "state"], ...] = ("pixels", "state"),
    tasks: tuple[str, ...] = TASKS,
    seeds: tuple[int, ...] = (22, 23),
    factor: float | None = None,
    keep_runs: Path | None = None,
    report_only: bool = False,
    results: Path = Path(__file__).parent / "results/suite.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete its entry to measure it anew.

    The summary and the plots cover all that is saved. The exit status is 0 only when every target is met.

    Args:
        parts: pixels and state are the six tasks, for 15 and 5 reference minutes. short is cartpole from pixels for
            10, and default-rendering for 15. memory is walker for 100,000 steps, unless a run has got that far.
        observe: Only the parts with these inputs.
        tasks: Only these tasks.
        seeds: A part that needs one seed takes the first, unless it has a result already.
        factor: Fixes the minutes in a reference minute, which would be measured too high on a busy machine.
        keep_runs: A folder to copy the runs into, for their reports and clips.
        report_only: Measure nothing.
        results: The plots are written beside it.
    """
    if strays := set(tasks) - set(TASKS):
        sys.exit(f"The suite has no task {strays.pop()}. Choose from {', '.join(TASKS)}.")
    chosen = [part for part in parts if PARTS[part].observe in observe and not report_only]
    # Seed by seed, so that a mean over all the tasks comes early. Memory is last, as another run may settle it.
    wanted = [(part, task, seed) for seed in seeds for part in chosen for task in PARTS[part].tasks if task in tasks]
    for part, task, seed in sorted(wanted, key=lambda each: each[0] == "memory"):
        if is_missing(read_results(results), part, task, seed):
            name = f"{part} {task} seed {seed}"
            result = run(part, task, seed, factor, keep_runs and keep_runs / name.replace(" ", "-"))
            save_result(results, name, result)
            print(f"{name}: {result['mean_return']}", flush=True)
    saved = read_results(results)
    is_met = suite_summary.show(saved)
    for path in suite_plots.draw(saved, results):
        print(f"Wrote {path}")
    sys.exit(not is_met)


def is_missing(saved: dict[str, Result], part: PartName, task: str, seed: int) -> bool:
    if part == "memory" and memory_runs(saved):
        return False
    done = [run["seed"] for run in runs_of(saved, part, task)]
    return not done if PARTS[part].seeds == 1 else seed not in done


def run(name: PartName, task: str, seed: int, factor: float | None, copy: Path | None) -> Result:
    def examine(folder: Path, usage: Usage) -> Result:
        if copy:
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(folder, copy)
        return history_of(folder, usage)

    part = PARTS[name]
    about = {"part": name, "task": task, "observe": part.observe, "seed": seed, "commit": commit()}
    return about | train_and_score(
        f"dm_control/{task}-v0", part.observe, part.reference_minutes, seed, EPISODES, factor, part.flags, examine
    )


if __name__ == "__main__":
    tyro.cli(main)
