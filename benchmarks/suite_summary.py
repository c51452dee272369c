"""The suite's results beside their targets."""

import statistics

from history import MEMORY_STEPS
from measuring import Result
from suite_plan import MOST_MEGABYTES, PARTS, Part, memory_runs, runs_of

MET, MISSED, INCOMPLETE = "met", "MISSED", "incomplete"


def show(saved: dict[str, Result]) -> bool:
    """Says whether every target is met."""
    verdicts = []
    for name, part in PARTS.items():
        by_task = {task: runs_of(saved, name, task) for task in part.tasks}
        if not part.reference_minutes and not any(by_task.values()):
            continue
        budget = [f"{part.reference_minutes:g} reference minutes"] if part.reference_minutes else []
        print(f"\n{name}:", ", ".join([f"from {part.observe}", *budget, *filter(None, [" ".join(part.flags)])]))
        for task, runs in by_task.items():
            print(*[f"  {task:<18} {_line(run)}" for run in runs] or [f"  {task:<18} not run"], sep="\n")
        returns = [[run["mean_return"] for run in runs] for runs in by_task.values()]
        if part.least_mean:
            verdicts.append(_show_mean(part, returns))
        if part.least_on_every_seed:
            verdicts.append(_show_lowest(part, *returns))
    verdicts.append(_show_memory(memory_runs(saved)))
    if len(commits := sorted({run["commit"] for run in saved.values()})) > 1:
        print(f"These results come from different code: {', '.join(commits)}.")
    return set(verdicts) == {MET}


def _line(run: Result) -> str:
    return (
        f"seed {run['seed']:<3} return {run['mean_return']:4.0f}  {run['steps']:>7,} steps"
        f"  {run['minutes_taken']:5.1f} min at {run['machine']['gflops']:3} GFLOPS"
        f"  peak {run['peak_megabytes']:4} MB at step {run['steps_at_peak']:,}"
    )


def _show_mean(part: Part, returns: list[list[float]]) -> str:
    """Tasks count alike, however many seeds each has."""
    verdict, figure = INCOMPLETE, f"{sum(map(bool, returns))} of {len(returns)} tasks"
    if all(returns):
        mean, seeds = statistics.fmean(map(statistics.fmean, returns)), min(map(len, returns))
        figure = f"{mean:.1f}, with {seeds} of {part.seeds} seeds on every task"
        if seeds >= part.seeds:
            verdict = MET if mean >= part.least_mean else MISSED
    print(f"  Mean, target at least {part.least_mean}: {verdict} ({figure})")
    return verdict


def _show_lowest(part: Part, returns: list[float]) -> str:
    is_missed = any(each < part.least_on_every_seed for each in returns)
    verdict = MISSED if is_missed else MET if len(returns) >= part.seeds else INCOMPLETE
    figure = f"lowest {min(returns)}, mean {statistics.fmean(returns):.1f}, " if returns else ""
    seeds = f"{len(returns)} of {part.seeds} seeds"
    print(f"  Every seed, target at least {part.least_on_every_seed}: {verdict} ({figure}{seeds})")
    return verdict


def _show_memory(runs: list[Result]) -> str:
    verdict, figure = INCOMPLETE, "no run from pixels has got that far"
    if runs:
        megabytes, task = max((run["peak_megabytes_at_100k_steps"], run["task"]) for run in runs)
        verdict, figure = MET if megabytes < MOST_MEGABYTES else MISSED, f"at most {megabytes} MB, on {task}"
    print(f"\nPeak memory at {MEMORY_STEPS:,} steps, target under {MOST_MEGABYTES} MB: {verdict} ({figure})")
    return verdict
