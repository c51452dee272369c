"""Finding the separator, the header and the first row of data among a file's first lines."""

import csv
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from reverie.datasets.signals.clocks import UNITS
from reverie.datasets.tables.cells import BLANKS, TIME
from reverie.names import fold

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
