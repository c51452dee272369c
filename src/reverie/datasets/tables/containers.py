"""Tables whose cells have types already: DataFrames, named arrays, Parquet files and workbooks."""

import contextlib
import csv
import datetime
import io
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from reverie.datasets.containers.arrays import Array
from reverie.datasets.options import Reading
from reverie.datasets.tables.cells import column_of
from reverie.datasets.tables.table import Column, Table, check_size
from reverie.datasets.tables.text import table_in
from reverie.files import Unreadable, file_errors
from reverie.quiet import ignoring_warnings


def frame_table(path: Path, frame: Any) -> Table:
    """From pandas, or from any library that hands over Arrow's columns, as Polars does."""
    if not isinstance(frame, pd.DataFrame):
        with file_errors(path):
            frame = pyarrow.table(frame).to_pandas()
    check_size(path, columns=frame.shape[1])
    frame = frame.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame
    has_own_index = any(frame.index.names) or frame.index.dtype.kind in "Mmf"
    frame = frame.reset_index(drop=not has_own_index, allow_duplicates=True)
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = [_column(name, cells) for name, (_, cells) in zip(names, frame.items(), strict=True)]
    return Table(path, columns, np.arange(len(frame)))


def arrays_table(path: Path, arrays: Mapping[str, Array], reading: Reading) -> Table:
    """The arrays that are as long as the actions. A lone matrix is a table with no header."""
    constants = {name: float(one.item()) for name, one in arrays.items() if one.size == 1 and one.dtype.kind in "uif"}
    arrays = {name: each for name, each in arrays.items() if each.size > 1}
    if len(arrays) == 1 and (lone := next(iter(arrays.values()))).ndim == 2:
        check_size(path, columns=min(lone.shape))
        arrays = {str(place + 1): each for place, each in enumerate(lone.T if len(lone) >= len(lone.T) else lone)}
    check_size(path, columns=len(arrays))
    lengths = Counter(max(each.shape[:2]) if each.ndim < 3 else len(each) for each in arrays.values())
    if not lengths:
        raise Unreadable(f"{path} holds no rows of numbers. Save an array for each signal.")
    named = [arrays[name] for name in reading.actions if name in arrays]
    steps = max(named[0].shape[:2]) if named else lengths.most_common(1)[0][0]
    # MATLAB's users lay signals along either axis.
    turned = {name: each.T for name, each in arrays.items() if each.ndim == 2 and len(each) not in (steps, steps + 1)}
    kept = {name: each for name, each in (arrays | turned).items() if len(each) in (steps, steps + 1)}
    for name in (name for name in reading.names if name in arrays and name not in kept):
        raise Unreadable(
            f"{path}: {name!r} has the shape {arrays[name].shape}. Give it {steps:,} rows, as the actions."
        )
    count = max(map(len, kept.values()))
    columns = [_array_column(name, each, count) for name, each in kept.items()]
    dropped = tuple(f"the array {name}, which has another length" for name in arrays if name not in kept)
    return Table(path, columns, np.arange(count), constants=constants, dropped=dropped)


def open_parquet(path: Path) -> Table:
    with file_errors(path), pyarrow.parquet.ParquetFile(path) as file:
        check_size(path, 8 * file.metadata.num_rows * file.metadata.num_columns, file.metadata.num_columns)
        return frame_table(path, file.read().flatten().to_pandas())


def open_workbook(path: Path, wanted: Sequence[str]) -> list[Table]:
    """Each sheet goes the way of a text file, as people lay both out alike."""
    import openpyxl

    tables, failures = [], []
    with file_errors(path), path.open("rb") as file, ignoring_warnings(module="openpyxl"):
        check_size(path, sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()))
        with contextlib.closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()
                writer = csv.writer(text := io.StringIO(), lineterminator="\n")
                writer.writerows(map(_cell, row) for row in sheet.values)
                text.seek(0)
                try:
                    tables.append(table_in(text, path, wanted, sheet.title))
                except Unreadable as error:
                    failures.append(error)
    if not tables:
        raise failures[0] if failures else Unreadable(f"{path} shows no sheet. Unhide the one with the log.")
    return tables


def _cell(value: Any) -> Any:
    """Python would write a day into a long duration."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return value


def _column(name: str, cells: pd.Series) -> Column:
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    if isinstance(first, np.ndarray | list):
        # Rows of unlike shapes, or of other things than numbers, are text.
        with contextlib.suppress(ValueError, TypeError):
            blank = np.full(np.shape(first), np.nan)
            rows = np.stack([blank if is_blank else row for row, is_blank in zip(cells, cells.isna(), strict=True)])
            return _array_column(name, rows, len(rows))
    return column_of(name, pd.Series(np.array(cells)) if cells.dtype == "category" else cells.copy())


def _array_column(name: str, values: Array, count: int) -> Column:
    """An action may lack its last row."""
    if values.size == len(values):
        cells = pd.Series(values.ravel(), dtype=float if values.dtype.kind == "f" else None)
        return column_of(name, cells.reindex(range(count)))
    if values.dtype.kind not in "buif":
        return Column(name, np.zeros(count), "text", texts=pd.Series(list(values)))
    if values.ndim == 2 or len(values) < count:
        values = np.concatenate([values, np.full((count - len(values), *values.shape[1:]), np.nan)])
    return Column(name, values)
