"""The facts that `reverie info` gives about data."""

from typing import Any

import numpy as np

from reverie.datasets.containers.arrays import Array
from reverie.datasets.options import with_flag
from reverie.datasets.reading import Recordings
from reverie.datasets.tables.table import Column, Table
from reverie.text import is_text


def summary_of(recordings: Recordings) -> dict[str, Any]:
    """Goes through every episode once, holding one at a time."""
    lengths, notes = recordings.lengths, recordings.notes
    steps, terminated, returns, lows, highs = 0, 0, [], [], []
    for episode in recordings:
        steps, terminated = steps + episode.steps, terminated + episode.terminated
        returns += [] if episode.rewards is None else [episode.total_reward]
        lows.append(episode.actions.min(axis=0))
        highs.append(episode.actions.max(axis=0))
    facts: dict[str, Any] = {"episodes": len(lengths), "steps": steps, "rows": sum(lengths)}
    if lengths:
        first = recordings[0]
        facts |= {
            "format": ", ".join(notes.formats),
            "alignment": "; ".join(dict.fromkeys(notes.formats.values())),
            "shortest": min(lengths),
            "longest": max(lengths),
            "terminated": terminated,
            "dt": first.dt,
            "action_repeat": first.action_repeat,
            "return_sum": sum(returns) if returns else None,
            "return_mean": sum(returns) / len(returns) if returns else None,
            "observations": {name: _kind(rows) for name, rows in first.observations.items()},
            "disturbances": {name: _kind(rows) for name, rows in first.disturbances.items()},
            "actions": _kind(first.actions)
            | {"low": np.min(lows, axis=0).ravel().tolist(), "high": np.max(highs, axis=0).ravel().tolist()}
            | ({"names": list(first.action_names)} if first.action_names else {}),
        }
    return facts | {"remarks": notes.remarks, "dropped": notes.dropped, "warnings": notes.warnings}


def summary_of_table(table: Table) -> dict[str, Any]:
    """For a table whose columns have not been given their uses yet."""
    columns = {column.name: _content(column) for column in table.columns if column.name}
    remark = (
        f"{table} has {len(table.lines):,} rows. To read them as episodes, name the action columns with "
        f"{with_flag('actions')}, and perhaps the observed ones with {with_flag('observations')}."
    )
    return {"episodes": 0, "steps": 0, "rows": 0, "format": "a table", "columns": columns, "remarks": [remark]}


def _kind(rows: Array) -> dict[str, Any]:
    return {"shape": list(rows.shape[1:]), "dtype": "text" if is_text(rows) else rows.dtype.name}


def _content(column: Column) -> str:
    numbers, filled = column.values[np.isfinite(column.values)], column.is_filled.sum()
    if not len(numbers):
        return "blank"
    if column.kind == "text":
        return f"text, such as {str(column.texts.get(column.texts.first_valid_index()))[:40]!r}"
    gaps = f", in {filled:,} of the rows" if filled < len(column.values) else ""
    if column.kind != "numbers":
        return f"times over {np.ptp(numbers):.6g} s{gaps}"
    return f"numbers from {numbers.min():.6g} to {numbers.max():.6g}{gaps}"
