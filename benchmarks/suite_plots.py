"""The suite's learning curves, and where its time went."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from measuring import Result
from suite_plan import PARTS, TASKS, runs_of

# A curve's column, its divisor and label, and the same position at the end of a run.
_AXES = {
    "time": ("seconds", 60, "Wall minutes", lambda run: run["minutes_taken"]),
    "steps": ("steps", 1000, "Thousands of environment steps", lambda run: run["steps"] / 1000),
}


def draw(saved: dict[str, Result], results: Path) -> Iterator[Path]:
    runs, figures = [run for part in PARTS for run in runs_of(saved, part)], {}
    for observe in ("pixels", "state"):
        if chosen := [run for run in runs if run["observe"] == observe]:
            figures |= {f"{observe}-by-{axis}": _curves(chosen, axis) for axis in _AXES}
    if runs:
        figures["time-spent"] = _time_spent(runs)
    for name, figure in figures.items():
        path = results.with_name(f"{results.stem}-{name}.png")
        figure.savefig(path, dpi=90)
        yield path


def _curves(runs: list[Result], axis: str) -> Figure:
    column, divisor, label, end_of = _AXES[axis]
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    panels: dict[str, Axes] = dict(zip(TASKS, figure.subplots(2, 3, sharey=True).flat, strict=True))
    lines = {}
    for run in runs:
        name, panel, curve = f"{run['part']}, seed {run['seed']}", panels[run["task"]], run["curves"]["train"]
        colour = lines[name].get_color() if name in lines else f"C{len(lines)}"
        (lines[name],) = panel.plot([each / divisor for each in curve[column]], curve["returns"], color=colour)
        panel.plot(end_of(run), run["mean_return"], "o", color=colour, markeredgecolor="black", clip_on=False)
    for task, panel in panels.items():
        panel.set(title=task, ylim=(0, 1000), xlim=(0, None))
        panel.grid(alpha=0.3)
    figure.suptitle(
        f"From {runs[0]['observe']}. Lines: training episodes, with exploration. Dots: fresh episodes at the end.\n"
        + _hardware(runs)
    )
    figure.supxlabel(label)
    figure.supylabel("Return")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    return figure


def _time_spent(runs: list[Result]) -> Figure:
    figure = Figure(figsize=(12, 2.6 + 0.25 * len(runs)), layout="constrained")
    panel, lefts = figure.subplots(), [0.0] * len(runs)
    names = [f"{run['part']}: {run['task']}, seed {run['seed']}" for run in runs]
    colours = colormaps["tab20"].colors
    activities = sorted({activity for run in runs for activity in run["seconds"]})
    for activity, colour in zip(activities, colours[::2] + colours[1::2], strict=False):
        widths = [60 * run["seconds"].get(activity, 0) / sum(run["seconds"].values()) for run in runs]
        panel.barh(names, widths, left=lefts, label=activity, color=colour)
        lefts = [left + width for left, width in zip(lefts, widths, strict=True)]
    panel.set(xlim=(0, 60), ylim=(len(runs) - 0.5, -0.5), xlabel="Seconds of the main thread in each minute")
    panel.set_title(f"Where a minute goes\n{_hardware(runs)}")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _hardware(runs: list[Result]) -> str:
    machines = sorted({f"{run['machine']['processor']}, cores: {run['machine']['cores']}" for run in runs})
    speeds = [run["machine"]["gflops"] for run in runs]
    return f"{'; '.join(machines)}, {min(speeds)} to {max(speeds)} GFLOPS"
