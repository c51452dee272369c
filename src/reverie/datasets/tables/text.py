"""A CSV or TSV file as a table, however it was saved: finding its separator, header and first row of data."""

import contextlib
import csv
import functools
import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

import charset_normalizer
import numpy as np
import pandas as pd

from reverie.datasets.options import Reading, with_flag
from reverie.datasets.signals.clocks import UNITS
from reverie.datasets.tables.cells import BLANKS, TIME, column_of, decimal_mark
from reverie.datasets.tables.table import Table, check_size
from reverie.errors import ReverieError
from reverie.files import Unreadable, file_errors
from reverie.names import fold
from reverie.quiet import ignoring_warnings

_SAMPLED_BYTES, _SAMPLED_LINES = 2**16, 300
# A table has too few letters to tell more apart: given all encodings, the detector takes °C for Chinese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\b", re.IGNORECASE)
_DELIMITERS, _JUDGED_CELLS = "\t;,| ", 24
_VALUE = re.compile(
    r"[-+\u2212(]?[.,]?\d(([\d.,'\xa0\u202f]| \d\d\d)*\d?)\.?(e[-+]?\d+)?[-)]?|nan|true|false"
    rf"|(?=.*({TIME}))[\w .:/+-]+(,[\w :]+)?",
    re.IGNORECASE,
)
_BROKEN_CELL = re.compile(r'(?<![^\n\t;,|])"[^"\n]*(\n[^"\n]*){1,3}"(?=[\n\t;,|])')


class Row(NamedTuple):
    line: int
    """The lines above it."""
    cells: list[str]
    values: set[int]
    """The places of the cells that hold a number or a time."""
    words: set[int]


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    units: list[str]
    notes: list[Row]
    """All that lies above the data, the header included."""
    data: list[Row]
    score: tuple[int, float]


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


def layout_of(text: str, wanted: Sequence[str], delimiters: str = _DELIMITERS) -> Layout | None:
    """The `wanted` names help to tell the header from notes. None where there are no rows of numbers."""
    # Line by line, so that a stray quote in a title swallows nothing.
    lines = _BROKEN_CELL.sub(lambda cell: cell[0].replace("\n", "\v"), text).split("\n")
    found = [_layout(_rows(lines, each), each, set(map(fold, wanted))) for each in delimiters if each in text]
    # Splitting at spaces also parts a date from its time, which must not count as a further column.
    rivals = [each for each in found if each and each.delimiter != " " and each.score[1] >= 2]
    least = max((each.score[0] for each in rivals), default=-1)
    found = [each for each in found if each and (each.delimiter != " " or each.score[0] > least)]
    return max(filter(None, found), key=lambda layout: layout.score, default=None)


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    rows, above = [], 0
    for line in lines:
        plain = " ".join(line.split()) if delimiter == " " else line
        cells = next(csv.reader([plain], delimiter=delimiter, skipinitialspace=True))
        judged = dict(enumerate(cell.strip(" \t\0\x1a\xa0\ufeff") for cell in cells[:_JUDGED_CELLS]))
        values = {place for place, cell in judged.items() if len(cell) < 60 and _VALUE.fullmatch(cell)}
        if any(judged.values()):
            words = {place for place, cell in judged.items() if cell.lower() not in BLANKS} - values
            rows.append(Row(above, cells, values, words))
        above += 1 + line.count("\v")
    return rows


def _layout(rows: list[Row], delimiter: str, wanted: set[str]) -> Layout | None:
    # The run of like rows with the most values shows which columns hold numbers.
    runs = [list(run) for _, run in itertools.groupby((row for row in rows if row.values), lambda row: row.words)]
    bulk = max(runs, key=lambda run: (not run[0].words) + sum(len(row.values) for row in run), default=[])
    numeric = set[int]().union(*(row.values for row in bulk))
    data = [row for row in rows if row.values and not row.words & numeric]
    if len(data) > 1 and _numbers_the_columns(*data[:2]):
        data = data[1:]
    if not data:
        return None
    width = statistics.median_high(len(row.cells) for row in bulk)
    start = next((row.line for row in data if len(row.cells) >= width), data[0].line)

    def fitness(row: Row) -> tuple[int, int, bool, int, int]:
        names = set(map(fold, _names(row, delimiter))) - {""}
        return len(names & wanted), min(len(names), width), not any(map(_unit, names)), len(row.words), row.line

    above = [row for row in rows if row.line < start or (row.line < bulk[0].line and not row.values)]
    # Where a header comes again, the first counts.
    distinct = {tuple(row.cells): row for row in reversed(above) if len(row.cells) >= max(2, max(numeric))}
    header = max((row for row in distinct.values() if row.words or row not in data), key=fitness, default=None)
    if header and wanted and not fitness(header)[0] and all(map(str.isdigit, wanted)):
        header = None
    names, units = [str(place + 1) for place in range(width)], [""] * width
    if header:
        names, start = _names(header, delimiter), next(row.line for row in data if row.line > header.line)
        between = [row for row in rows if header.line < row.line < start]
        # A lone row that is like the data but for one cell is data too, and that cell is refused later.
        if len(between) == 1 and len(between[0].words & numeric) == 1 and between[0].values & numeric:
            start, between = between[0].line, []
        units = [max((_unit("".join(row.cells[at : at + 1])) for row in between), default="") for at in range(width)]
    data = [row for row in rows if row.line >= start]
    # R writes no name above its index.
    if len(names) + 1 == width and [row.cells[0] for row in data[:3]] in (["0", "1", "2"], ["1", "2", "3"]):
        names, units = ["", *names], ["", *units]
    uncut = statistics.mean(sum(bool(re.search(r"[\t;,|]", row.cells[at])) for at in row.words) for row in data)
    score = len(wanted & set(map(fold, names))) * bool(header), len(numeric) - uncut
    return Layout(delimiter, names, units, [row for row in rows if row.line < start], data, score)


def _numbers_the_columns(row: Row, below: Row) -> bool:
    """As pandas heads columns that have no names."""
    cells = [cell for cell in row.cells if cell]
    return len(cells) > 1 and cells == list(map(str, range(len(cells)))) and "." in "".join(below.cells)


def _names(row: Row, delimiter: str) -> list[str]:
    # numpy.savetxt writes its header as a comment.
    cells = [re.sub(r"^[\s\ufeff]*#+", "", row.cells[0]), *row.cells[1:]]
    if delimiter == " ":
        cells = re.split(r"\t(?![(\[])", "\t".join(cells).lstrip("%\t"))
    return [" ".join(cell.split()) for cell in cells]


def _unit(cell: str) -> str:
    return unit if (unit := fold(cell).strip("()[]")) in UNITS else ""
