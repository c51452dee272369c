"""What a finished run's folder says about its course: the learning curves, and where time and memory went."""

import statistics
from pathlib import Path

from measuring import Result, Usage

from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import Row, read_metrics

MEMORY_STEPS = 100_000
_MOST_POINTS = 30


def history_of(run: Path, usage: Usage) -> Result:
    folder = RunFolder.existing(run)
    rows, seconds = read_metrics(folder.metrics), CheckpointFolder(folder.checkpoints).chosen("latest").seconds
    # The last checkpoint comes before the report.
    seconds = seconds | {"report and exit": max(usage.seconds - sum(seconds.values()), 0)}
    return memory_by_steps(rows, usage) | {
        "seconds": {activity: round(spent, 1) for activity, spent in sorted(seconds.items())},
        "curves": {kind: curve(rows, f"{kind}/return") for kind in ("train", "test")},
    }


def memory_by_steps(rows: list[Row], usage: Usage) -> Result:
    peaked = usage.rises[-1][0]
    passed = next((row["seconds"] for row in rows if row["step"] >= MEMORY_STEPS), None)
    # A run that ends at that count is charged for its report too.
    until = passed if any(row["step"] > MEMORY_STEPS for row in rows) else usage.seconds + 1
    return {
        "steps_at_peak": max((row["step"] for row in rows if row["seconds"] <= peaked), default=0),
        "peak_megabytes_at_100k_steps": passed and round(max(size for when, size in usage.rises if when <= until)),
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
