"""A CSV or TSV file as columns of text under a header, however a spreadsheet or a logger saved it."""

import codecs
import csv
import itertools
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int, Shaped

from reverie.data.notes import some
from reverie.data.unreadable import Unreadable, blaming
from reverie.errors import ReverieError

Cells = Shaped[np.ndarray, " rows"]
Line = tuple[int, list[str]]

MOST_BYTES = 2**30
_DELIMITERS = "\t;,| "
_SAMPLED_LINES, _LINES_AT_ONCE = 300, 20_000
_LOOKS_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    columns: list[Cells]
    lines: Int[np.ndarray, " rows"]
    """Each row's number in the file, from 1, as an editor or a spreadsheet shows it."""
    delimiter: str
    dropped: list[str]
    cut_line: int | None
    """The last line, where it stops short."""

    @property
    def listing(self) -> str:
        return some(filter(None, self.names), 40)

    def index_of(self, name: str) -> int:
        exact = [index for index, each in enumerate(self.names) if each == name]
        found = exact or [index for index, each in enumerate(self.names) if folded(each) == folded(name)]
        if not found:
            raise Unreadable(f"{self.path} has no column {name!r}. Choose from {self.listing}.")
        if len(found) > 1:
            raise ReverieError(f"{self.path} has {len(found)} columns called {name!r}. Rename all but one.")
        return found[0]

    def bad_cell(self, row: int, column: int, wanted: str) -> ReverieError:
        cell = self.columns[column][row]
        return ReverieError(
            f"{self.path}, row {self.lines[row]}, column {self.names[column]!r} "
            f"{f'holds {cell[:40]!r}' if cell else 'is blank'}. Put {wanted} there, or remove the row."
        )


def folded(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or Unicode form."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def is_text(start: bytes) -> bool:
    return _encoding(start) == "utf-16" or 20 * len(re.findall(rb"[\0-\x08\x0e-\x1f]", start)) <= len(start)


def open_table(path: Path, wanted: Sequence[str] = ()) -> Table:
    """`wanted` names columns that are expected, which helps to tell the header from a preamble."""
    with blaming(path):
        with path.open("rb") as raw:
            encoding = _encoding(raw.read(2))
        if path.stat().st_size > MOST_BYTES:
            raise Unreadable(f"{path} is larger than a table's limit of {MOST_BYTES / 2**30:g} GiB. Split it.")
        try:
            with path.open(encoding=encoding, errors="replace") as file:
                sample = list(itertools.islice(file, _SAMPLED_LINES))
                delimiter, header = _dialect(path, sample, wanted)
                return _table(path, delimiter, header, itertools.chain(sample, file), wanted)
        except csv.Error as error:
            raise Unreadable(f"{path} cannot be read as a table ({error}). Look for an unclosed quote.") from error


def ends_its_line(path: Path) -> bool:
    with blaming(path), path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2, 0))
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _encoding(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _split(text: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Line]:
    """Rows that hold anything, without their trailing blank cells."""
    reader = csv.reader(map(str.strip, text) if delimiter == " " else text, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip(" \t\0\x1a\xa0"):
            cells.pop()
        if cells:
            yield reader.line_num + first_line - 1, cells


def _dialect(path: Path, sample: list[str], wanted: Sequence[str]) -> tuple[str, Line]:
    """The delimiter and the header. The best header has the wanted names, and is as wide as the rows below it."""
    wanted_names, candidates = set(map(folded, wanted)), []
    for delimiter in _DELIMITERS:
        # Line by line, so that a stray quote in a title swallows nothing.
        rows = [row for number, text in enumerate(sample, 1) for row in _split([text], delimiter, number)]
        numeric = [sum(bool(_LOOKS_NUMERIC.fullmatch(cell.strip())) for cell in cells) for _, cells in rows]
        if not any(numeric):
            continue
        width = statistics.median_high(len(cells) for (_, cells), count in zip(rows, numeric, strict=True) if count)
        for at, (line, cells) in enumerate(rows):
            names = _names(cells, delimiter)
            matches, filled = len(wanted_names & set(map(folded, names))), sum(map(bool, names))
            is_plain = not numeric[at] and 2 * filled >= width and any(numeric[at + 1 : at + 4])
            if filled >= 2 and (is_plain or (matches and (not numeric[at] or matches == len(wanted_names)))):
                below = numeric[at + 1 : at + 21]
                score = (matches, 2 * sum(map(bool, below)) > len(below), len(names) >= width, min(filled, width))
                candidates.append((score, delimiter, (line, names)))
    if not candidates:
        raise Unreadable(
            f"{path} has no header with rows of numbers below it, and is in no other format that Reverie reads. "
            "Give a table with a line of column names, and then its rows."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _names(cells: list[str], delimiter: str) -> list[str]:
    # numpy.savetxt writes its header as a comment.
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in (re.sub(r"^\s*#+", "", cells[0]), *cells[1:])]
    return names[1:] if delimiter == " " and not names[0] else names


def _table(path: Path, delimiter: str, header: Line, text: Iterator[str], wanted: Sequence[str]) -> Table:
    header_line, names = header
    dropped = (
        ["the lines above the header"] if any(map(str.strip, list(itertools.islice(text, header_line))[:-1])) else []
    )
    uncommented = ("" if line.startswith("#") and not re.match(r"#[A-Z/0]+[!?]?\W", line) else line for line in text)
    rows = (row for row in _split(uncommented, delimiter, header_line + 1) if row[1] != names)
    batches = iter(lambda: list(itertools.islice(rows, _LINES_AT_ONCE)), [])
    blocks: list[Shaped[np.ndarray, "rows columns"]] = []
    widths: list[int] = []
    lines = []
    for batch in batches:
        if not blocks:
            batch, names = _opening(batch, names, dropped)
        for line, cells in batch:
            if len(cells) > len(names):
                is_foreign = set(map(folded, wanted)).isdisjoint(map(folded, names))
                raise (Unreadable if is_foreign else ReverieError)(
                    f"{path}, row {line} has {len(cells)} cells under a header of {len(names)}. "
                    f"Name every column, and quote any cell that holds {delimiter!r}."
                )
        padded = [cells + [""] * (len(names) - len(cells)) for _, cells in batch]
        blocks.append(np.strings.strip(np.array(padded, np.dtypes.StringDType()).reshape(-1, len(names))))
        lines.append(np.array([line for line, _ in batch], int))
        widths = [*widths, *(len(cells) for _, cells in batch[-2:])][-2:]
    if not sum(map(len, blocks)):
        raise Unreadable(f"{path} has no rows under its header. Record some.")
    grid, numbers = np.concatenate(blocks), np.concatenate(lines)
    count = len(grid)
    while count > 1 and _is_footer(grid[count - 1].tolist(), grid[0].tolist()):
        count -= 1
    if count < len(grid):
        dropped.append("the lines below the last row of data")
    is_cut = count == len(grid) and widths[-1] < widths[0] and not ends_its_line(path)
    cut_line = int(numbers[-1]) if is_cut else None
    return Table(path, names, list(grid[:count].T), numbers[:count], delimiter, dropped, cut_line)


def _opening(rows: list[Line], names: list[str], dropped: list[str]) -> tuple[list[Line], list[str]]:
    """Leave out a row of units or dashes, and make room for an index that has no name, as R writes it."""
    if not any(_LOOKS_NUMERIC.fullmatch(cell.strip()) or folded(cell) in ("nan", "na") for cell in rows[0][1]):
        dropped.append("the row of units below the header")
        rows = rows[1:]
    is_indexed = [cells[0].strip() for _, cells in rows[:3]] in (["0", "1", "2"], ["1", "2", "3"])
    if is_indexed and all(len(cells) == len(names) + 1 for _, cells in rows[:20]):
        names = ["", *names]
    return rows, names


def _is_footer(cells: list[str], first_row: list[str]) -> bool:
    label = next(filter(None, cells), "")
    is_summary = bool(_SUMMARY.match(label)) and label not in first_row
    return is_summary or (sum(map(bool, cells)) == 1 and bool(re.match(r"\W*\d*\s*[^\W\d]{2}|\W{3,}$", label)))
