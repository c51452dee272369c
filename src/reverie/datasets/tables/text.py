"""A CSV or TSV file as a table, however a spreadsheet or a logger saved it."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np
import pandas as pd

from reverie.datasets.options import Reading, with_flag
from reverie.datasets.tables.cells import column_of, decimal_mark
from reverie.datasets.tables.header import Layout, layout_of
from reverie.datasets.tables.table import Table, check_size
from reverie.datasets.unreadable import Unreadable, file_errors
from reverie.errors import ReverieError
from reverie.quiet import ignoring_warnings

_SAMPLED_BYTES, _SAMPLED_LINES = 2**16, 300
# A table has too few letters to tell more apart: given all encodings, the detector takes °C for Chinese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\b", re.IGNORECASE)


def open_text(path: Path, reading: Reading, is_unfinished: bool) -> Table:
    with file_errors(path), path.open("rb") as file:
        check_size(path, path.stat().st_size)
        start = file.read(_SAMPLED_BYTES).rstrip(bytes(range(128, 256)))
        found = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS).best()
        if not (encoding := reading.encoding or (found and found.encoding)):
            raise Unreadable(
                f"{path} is neither Unicode nor Western text. Give its {with_flag('encoding')}, as in cp932."
            )
        with path.open(encoding=encoding.replace("ascii", "utf_8"), errors="replace") as text:
            return table_in(text, path, reading.names, is_unfinished=is_unfinished)


def table_in(text: TextIO, path: Path, wanted: Sequence[str], sheet: str = "", is_unfinished: bool = False) -> Table:
    try:
        sample = "".join(itertools.islice(text, _SAMPLED_LINES)).removeprefix("\ufeff")
        layout = layout_of(sample, wanted, ",") if sheet else layout_of(sample, wanted)
        if layout is None or len(layout.names) < 2:
            raise Unreadable(
                f"{path} has no rows of numbers, and is in no other format that Reverie reads. "
                "Give a table with a row for each time."
            )
        check_size(path, columns=len(layout.names))
        mark = decimal_mark(pd.Series([cell.strip() for row in layout.data for cell in row.cells[:24]]))
        usual_mark = "," if layout.delimiter == ";" else "."
        frame = _cells(text, sample, layout, mark or usual_mark)
    except csv.Error as error:
        raise Unreadable(f"{path} cannot be read as a table ({error}). Look for an unclosed quote.") from error
    rows = _without_footer(frame := _without_notes(frame, layout))
    *columns, beyond = (cells for _, cells in itertools.islice(rows.items(), len(layout.names) + 1))
    table = Table(path, [], rows.index.to_numpy(), sheet)
    is_short = layout.delimiter == " " and columns[-1].isna().all()
    if is_short or (is_long := column_of("", beyond).is_filled).any():
        raise (ReverieError if set(wanted) & set(layout.names) else Unreadable)(
            f"{table}, row {table.lines[0 if is_short else is_long.argmax()]} has {'fewer' if is_short else 'more'} "
            f"cells than the {len(columns)} names above it. Name every column, and quote any cell that holds "
            f"{layout.delimiter!r}."
        )
    named = zip(layout.names, columns, itertools.chain(layout.units, itertools.repeat("")), strict=False)
    dropped = {"the notes above the data": len(layout.notes) > 1, "the notes below the data": len(rows) < len(frame)}
    if len(layout.notes) == 1 and layout.names[0] == "1":
        dropped["the line above the data"] = True
    return replace(
        table,
        columns=[replace(column_of(name, cells, mark, usual_mark), unit=unit) for name, cells, unit in named],
        dropped=tuple(what for what, applies in dropped.items() if applies),
        is_cut=is_unfinished and len(rows) == len(frame) > 1 and rows.iloc[-1].count() < rows.iloc[-2].count(),
    )


def _cells(text: TextIO, sample: str, layout: Layout, mark: str) -> pd.DataFrame:
    """Indexed by row number, with more columns than there are names."""
    above, places = layout.data[0].line, range(max(len(layout.names), len(layout.data[0].cells)) + 1)
    read = functools.partial(
        pd.read_csv,
        sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
        decimal=mark,
        names=places,
        skip_blank_lines=False,
        skipinitialspace=' "' in sample,
        # A row of NaN is a missing sample, and a blank row is nothing.
        keep_default_na=False,
        na_values=["", "\x1a"],
    )
    # Given the path, pandas reads on all cores. But it takes the notes for rows, and types each part on its own.
    if getattr(text, "encoding", None) == "utf_8" and not any(line.count('"') % 2 for line in sample.split("\n")):
        with contextlib.suppress(pd.errors.ParserError), ignoring_warnings(message="Columns .* mixed types"):
            frame = read(text.name, skiprows=above, encoding_errors="replace", compression=None)
            if object not in frame.dtypes.tolist():
                return frame.set_axis(frame.index + above + 1)
    # With usecols a comment may have any number of cells, but pandas takes it only if some row has as many.
    for usecols in (None, places):
        text.seek(0)
        for _ in range(above):
            text.readline()
        with contextlib.suppress(pd.errors.ParserError):
            frame = read(text, usecols=usecols, low_memory=False)
            return frame.set_axis(frame.index + above + 1)
    raise csv.Error("a cell never ends")


def _without_notes(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Blank rows, comments, and a header that comes again."""
    is_note = np.zeros(len(frame), bool)
    if frame[0].dtype == "str":
        frame[0] = frame[0].mask(frame[0].str.isspace())
    if frame[0].hasnans:
        is_note |= frame.isna().all(axis=1)
    if frame[0].dtype == "str":
        is_note |= frame[0].str.match(r" *#") & ~frame[0].str.fullmatch(r"#[A-Z/0]+[!?]?")
    for row in layout.notes:
        if (place := min(row.words, default=-1)) in frame and frame[place].dtype == "str":
            is_note |= frame[place].str.strip() == row.cells[place].strip()
    return frame[~is_note] if is_note.any() else frame


def _without_footer(frame: pd.DataFrame) -> pd.DataFrame:
    for count in range(len(frame), 1, -1):
        label, *others = frame.iloc[count - 1].dropna().tolist()
        if not isinstance(label, str) or label in frame.iloc[0].tolist():
            return frame.iloc[:count]
        has_numbers = any(re.search(r"\d", str(cell)) for cell in others)
        if not _SUMMARY.match(label) and (has_numbers or not re.match(r"\W*\d*\s*[^\W\d]{2}|\W{3,}$", label)):
            return frame.iloc[:count]
    return frame.iloc[:1]
