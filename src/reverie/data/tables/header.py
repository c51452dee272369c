"""Finding the separator, the header and the first row of data among a file's first lines."""

import csv
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from reverie.data.signals.clocks import UNITS
from reverie.data.tables.cells import BLANKS, TIME
from reverie.names import folded

_DELIMITERS, _JUDGED_CELLS = "\t;,| ", 24
_VALUE = re.compile(
    r"[-+\u2212(]?[.,]?\d([\d.,' \xa0\u202f]*\d)?\.?(e[-+]?\d+)?[-)]?|nan|true|false"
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
    found = (_layout(_rows(lines, each), each, set(map(folded, wanted))) for each in delimiters if each in text)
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
    if not (counted := [row for row in rows if row.values]):
        return None
    numeric = {at for at in range(_JUDGED_CELLS) if 2 * sum(at in row.values for row in counted) > len(counted)}
    data = [row for row in counted if not row.words & numeric]
    if len(data) > 1 and _numbers_the_columns(*data[:2]):
        data = data[1:]
    if not numeric or not data:
        return None
    width = statistics.median_high(len(row.cells) for row in data)
    start = next(row.line for row in data if len(row.cells) >= width)

    def fitness(row: Row) -> tuple[int, int, bool, int, int]:
        names = set(map(folded, _names(row, delimiter))) - {""}
        return len(names & wanted), min(len(names), width), not any(map(_unit, names)), len(row.words), row.line

    could_be = [row for row in rows if row.line < start and len(row.cells) >= max(2, max(numeric))]
    header = max((row for row in could_be if row.words or row not in data), key=fitness, default=None)
    if header and wanted and not fitness(header)[0] and all(map(str.isdigit, wanted)):
        header = None
    names, units = [str(place + 1) for place in range(width)], [""] * width
    if header:
        names, start = _names(header, delimiter), next(row.line for row in data if row.line > header.line)
        between = [row for row in rows if header.line < row.line < start]
        # A lone row that is like the data but for one cell is data too, and that cell is refused later.
        if len(between) == 1 and len(between[0].words & numeric) == 1 and between[0].values & numeric:
            start, between = between[0].line, []
        units = [
            next(filter(None, (_unit("".join(row.cells[at : at + 1])) for row in between)), "") for at in range(width)
        ]
    data = [row for row in rows if row.line >= start]
    # R writes no name above its index.
    if len(names) + 1 == width and [row.cells[0] for row in data[:3]] in (["0", "1", "2"], ["1", "2", "3"]):
        names, units = ["", *names], ["", *units]
    uncut = statistics.mean(sum(bool(re.search(r"[\t;,|]", row.cells[at])) for at in row.words) for row in data)
    score = len(wanted & set(map(folded, names))) * bool(header), len(numeric) - uncut - 0.5 * (delimiter == " ")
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
    return unit if (unit := folded(cell).strip("()[]")) in UNITS else ""
