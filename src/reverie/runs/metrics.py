"""Rows of metrics, as JSON lines and as TensorBoard events."""

import contextlib
import json
import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reverie.files import parse_json, writing

Row = dict[str, float]

_BINS = 30


class MetricsLog:
    """Each row is flushed as it arrives, so a killed run loses at most part of one line."""

    def __init__(self, path: Path) -> None:
        # Imported here, as only writing needs it.
        from tensorboardX.event_file_writer import EventsWriter

        self._path = path
        with writing(self._path):
            path.parent.mkdir(exist_ok=True)
            _drop_unfinished_line(path)
            self._events = EventsWriter(str(path.parent / "events"), filename_suffix=f".{time.time_ns()}")

    def write(self, row: Row) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if "/" in name]
        with writing(self._path):
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            self._events.write_event(Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values)))
            self._events.flush()

    def write_histograms(self, step: int, named: Mapping[str, Any]) -> None:
        """For TensorBoard alone."""
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import histogram

        with writing(self._path):
            for name, values in named.items():
                summary = histogram(name, values, _BINS)
                self._events.write_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._events.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._events.close()


def read_metrics(path: Path) -> list[Row]:
    return [row for row in read_rows(path) if all(isinstance(value, int | float) for value in row.values())]


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Every whole row. The last line may be cut off, as a live run may be writing it."""
    rows, damaged = [], []
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True) if path.is_file() else [], 1):
        row = None
        with contextlib.suppress(ValueError):
            row = parse_json(line)
        if isinstance(row, dict) and "step" in row:
            rows.append(row)
        elif line.strip() and line.endswith(b"\n"):
            damaged.append(number)
    if damaged:
        others = f" and {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
        warnings.warn(
            f"Line {damaged[0]}{others} of {path} cannot be read. Mend or delete what is damaged.", stacklevel=1
        )
    return rows


def _drop_unfinished_line(path: Path) -> None:
    content = path.read_bytes() if path.is_file() else b""
    whole, newline, last = content.rpartition(b"\n")
    if not last:
        return
    try:
        parse_json(last)
    except ValueError:
        os.truncate(path, len(whole + newline))
    else:
        with path.open("ab") as file:
            file.write(b"\n")
