"""PlaNet's six dm_control tasks, from pixels and from state; six harder ones from state; and three games.

It needs the dm-control extra, ale-py, Box2D and an idle core, and takes hours. It ends by plotting every stored run
of PlaNet's tasks: in docs/images/, or beside a results file of your own.
"""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common.commands import Usage
from benchmarks.common.results import Result
from benchmarks.common.tasks import NOT_STICKY, PIXELS, Task, jobs_for
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import Row, read_metrics

NAMES = ("cartpole-swingup", "reacher-easy", "cheetah-run", "finger-spin", "ball_in_cup-catch", "walker-walk")
HARDER = (
    "hopper-stand",
    "quadruped-walk",
    "walker-run",
    "finger-turn_hard",
    "acrobot-swingup",
    "cartpole-swingup_sparse",
)
_MINUTES_FROM_PIXELS = dict(zip(NAMES, (12, 10, 18, 10, 5, 16), strict=True))
# These level off soon from state.
_FEWER_MINUTES = dict.fromkeys(("cartpole-swingup", "reacher-easy", "ball_in_cup-catch"), 3)
_FEWER_MINUTES["cartpole-swingup_sparse"] = 5
_SEEDS, _MOST_POINTS = (24, 25), 30


def task(name: str, flags: str, minutes: float) -> Task:
    return Task(f"dm_control/{name}-v0", flags, minutes, _SEEDS, episodes=10, scores_policy=True)


TASKS = {
    **{f"pixels {name}": task(name, PIXELS, _MINUTES_FROM_PIXELS[name]) for name in NAMES},
    **{f"state {name}": task(name, "", _FEWER_MINUTES.get(name, 5)) for name in NAMES},
    **{f"harder {name}": task(name, "", _FEWER_MINUTES.get(name, 7)) for name in HARDER},
    "game Pong": Task("ALE/Pong-v5", NOT_STICKY, 14.5, (24, 25), episodes=6, scores_policy=True),
    "game Boxing": Task("ALE/Boxing-v5", NOT_STICKY, 13, (24, 25), episodes=10, scores_policy=True),
    "game CarRacing": Task("CarRacing-v3", "", 43, (24, 25), episodes=10, scores_policy=True),
}


def history(run: Path, usage: Usage) -> Result:
    """The learning curves, and where the main thread's time went."""
    folder = RunFolder.existing(run)
    rows, seconds = read_metrics(folder.metrics), CheckpointFolder(folder.checkpoints).chosen("latest").seconds
    # The last checkpoint comes before the report.
    seconds = seconds | {"report and exit": max(usage.seconds - sum(seconds.values()), 0)}
    return {
        "seconds": {activity: round(spent, 1) for activity, spent in sorted(seconds.items())},
        "curves": {kind: curve(rows, f"{kind}/return") for kind in ("train", "test")},
    }


def curve(rows: list[Row], name: str) -> dict[str, list[float]]:
    """Thinned by averaging neighbours, so that no episode is left out."""
    rows = [row for row in rows if name in row]
    count = min(len(rows), _MOST_POINTS)
    groups = [rows[index * len(rows) // count : (index + 1) * len(rows) // count] for index in range(count)]
    columns = {"seconds": "seconds", "steps": "step", "returns": name}
    return {
        column: [round(statistics.fmean(row[key] for row in group)) for group in groups]
        for column, key in columns.items()
    }


jobs = jobs_for(TASKS, history)


def draw(saved: dict[str, Result], folder: Path) -> None:
    for observe in ("pixels", "state"):
        if any(name.startswith(observe) for name in saved):
            folder.mkdir(parents=True, exist_ok=True)
            learning_curves(saved, observe).savefig(path := folder / f"suite-{observe}.png", dpi=90)
            print(f"Wrote {path}")


def learning_curves(saved: dict[str, Result], observe: str) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for name, panel in zip(NAMES, figure.subplots(2, 3, sharey=True).flat, strict=True):
        prefix = f"{observe} {name}, "
        runs = {key.removeprefix(prefix): run for key, run in saved.items() if key.startswith(prefix)}
        # Runs with other minutes come last, so that a seed keeps its colour in every panel.
        for label in sorted(runs, key=lambda label: (len(label), label)):
            run = runs[label]
            training = run["curves"]["train"]
            (line,) = panel.plot([each / 60 for each in training["seconds"]], training["returns"], label=label)
            panel.plot(run["minutes_taken"], run["mean_return"], "o", color=line.get_color(), clip_on=False)
        panel.set(title=name, xlim=(0, None), ylim=(0, 1000))
        panel.grid(alpha=0.3)
        if runs:
            panel.legend(loc="best", frameon=False)
    figure.suptitle(f"From {observe}. Lines: training episodes, with exploration. Dots: fresh episodes at the end.")
    figure.supxlabel("Minutes of wall time")
    figure.supylabel("Return")
    return figure
