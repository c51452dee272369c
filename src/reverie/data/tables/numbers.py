"""Cells as numbers, under either decimal mark."""

import contextlib
import math
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from reverie.data.tables.table import Table
from reverie.errors import ReverieError

_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}
_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}
_LEDGER_NEGATIVE = re.compile(r"\([\d.,]+\)|[\d.,]+-")
_ASCII = {0x2212: "-"} | {wide: chr(wide - 0xFEE0) for wide in range(0xFF08, 0xFF1A)}
_SAMPLED_ROWS = 2000


def numbers_in(table: Table, column: int) -> Float[np.ndarray, " rows"]:
    """NaN for each cell that is not a finite number."""
    cells = table.columns[column]
    if _decimal_mark(cells[:_SAMPLED_ROWS].tolist()) == ".":
        with contextlib.suppress(ValueError):
            values = cells.astype(np.float64)
            return np.where(np.isfinite(values), values, np.nan)
    plain = [_plain(cell) for cell in cells.tolist()]
    mark = _decimal_mark(plain) or _mark_from_context(table, column, plain)
    return np.array([_number(cell, mark) for cell in plain])


def _plain(cell: str) -> str:
    cell = _GROUPING.sub("", cell.translate(_ASCII))
    # A ledger writes a negative as (5) or 5-.
    return f"-{cell.strip('()-')}" if cell.endswith((")", "-")) and _LEDGER_NEGATIVE.fullmatch(cell) else cell


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way."""
    for cell in cells:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
    return None


def _mark_from_context(table: Table, column: int, cells: list[str]) -> str:
    """For a column in which every mark has three digits after it, the other columns decide, and then the delimiter."""
    marks = {_decimal_mark(map(_plain, other[:_SAMPLED_ROWS].tolist())) for other in table.columns} - {None}
    if len(marks) == 1:
        return str(marks.pop())
    # Semicolons usually go with decimal commas, so there it is a point that is in doubt.
    usual, doubtful = (",", ".") if table.delimiter == ";" else (".", ",")
    row = next((row for row, cell in enumerate(cells) if doubtful in cell and _NUMBER[","].fullmatch(cell)), None)
    if row is None:
        return usual
    raise ReverieError(
        f"{table.path}, row {table.lines[row]}, column {table.names[column]!r} holds {cells[row]!r}, whose "
        f"{doubtful!r} may mark decimals or thousands. Save it with commas between cells, and no thousands separators."
    )


def _number(cell: str, mark: str) -> float:
    if not _NUMBER[mark].fullmatch(cell):
        return _WORDS.get(cell.lower(), math.nan)
    try:
        value = float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
