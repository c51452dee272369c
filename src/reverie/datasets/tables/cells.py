"""A pandas column as numbers, times or text."""

import contextlib
import re

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.tseries.api import guess_datetime_format

from reverie.datasets.tables.table import Column
from reverie.quiet import ignoring_warnings

Values = Float[np.ndarray, " rows"]

BLANKS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "nat")
TIME = r"\d+:\d\d|\d{1,4}[-./]\d\d?[-./]\d{1,4}|\d{8}T\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?,? \d\d"
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}
_NUMBER = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?"
    for point, group in (".,", ",.")
}
_DAY, _SAMPLED = 86_400, 200


def column_of(name: str, cells: pd.Series, mark: str | None = None, usual_mark: str = ".") -> Column:
    """The cells' index holds their row numbers. `mark` is the decimal mark that the table as a whole shows."""
    if cells.dtype.kind in "buif":
        return Column(name, cells.to_numpy(float, na_value=np.nan))
    if cells.dtype.kind in "Mm":
        return Column(name, _seconds(cells), "dates" if cells.dtype.kind == "M" else "durations")
    text = cells.astype("str").str.strip()
    text = text.mask(text.str.lower().isin(BLANKS))
    sample = text.dropna().iloc[:_SAMPLED]
    if sample.empty or _plain(sample).str.fullmatch("|".join(_NUMBER.values())).mean() >= 0.5:
        return _column(name, text, "numbers", *_numbers(text, mark, usual_mark))
    if sample.str.fullmatch(r"\d+(:\d\d){1,2}([.,]\d+)?").mean() >= 0.5:
        return _column(name, text, "durations", _durations(text, "mm:ss" in name.lower()))
    if sample.str.contains(TIME).mean() >= 0.5 and np.isfinite(_dates(sample)[0]).mean() >= 0.5:
        return _column(name, text, "dates", *_dates(text))
    return Column(name, np.where(text.isna(), np.nan, text.factorize()[0]), "text", texts=text)


def decimal_mark(cells: pd.Series) -> str | None:
    """That of most cells which can be read in only one way."""
    point, comma = (cells.str.fullmatch(pattern).sum() for pattern in _NUMBER.values())
    return None if point == comma else "." if point > comma else ","


def _column(name: str, text: pd.Series, kind: str, values: Values, ambiguity: tuple[int, str] | None = None) -> Column:
    values = np.where(np.isnan(values) & text.notna(), np.inf, values)
    said = ""
    if ambiguity:
        said = f"row {text.index[ambiguity[0]]}, column {name!r} holds {text.iloc[ambiguity[0]]!r}, {ambiguity[1]}"
    return Column(name, values, kind, texts=text[np.isinf(values)], ambiguity=said)  # type: ignore[arg-type]


def _plain(text: pd.Series) -> pd.Series:
    text = text.str.normalize("NFKC").str.lower().replace(_WORDS).str.replace("\u2212", "-")
    # Spaces may group thousands, and a ledger writes a negative as (5) or 5-.
    text = text.str.replace("[ '\u2019](\\d{3})\\b", r"\1", regex=True)
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^(.*)-$", r"-\1", regex=True)


def _numbers(text: pd.Series, mark: str | None, usual_mark: str) -> tuple[Values, tuple[int, str] | None]:
    if mark == ".":
        with contextlib.suppress(ValueError):
            return text.astype("double[pyarrow]").to_numpy(float, na_value=np.nan), None
    text = _plain(text)
    mark = decimal_mark(text) or mark
    group = "," if (mark or usual_mark) == "." else "."
    text = text.where(text.str.fullmatch(_NUMBER[mark or usual_mark]))
    values = text.str.replace(group, "").str.replace(",", ".").astype(float).to_numpy()
    if mark or not (is_grouped := text.str.contains(group, regex=False).to_numpy()).any():
        return values, None
    remedy = "Save it with commas between cells, and no thousands separators."
    return values, (int(is_grouped.argmax()), f"whose {group!r} may mark decimals or thousands. {remedy}")


def _durations(text: pd.Series, is_stopwatch: bool) -> Values:
    """As ISO 8601 and spreadsheets read 10:05, unless a fraction, a 24th minute or the name shows a stopwatch."""
    is_short = text.str.count(":") == 1
    are_hours = not is_stopwatch and text[is_short].str.fullmatch(r"([01]?\d|2[0-3]):\d\d|24:00").all()
    text = text.mask(is_short, text + ":00" if are_hours else "00:" + text).str.replace(",", ".")
    seconds, turn = _seconds(pd.to_timedelta(text, errors="coerce")), _DAY if are_hours else 3600
    return seconds + turn * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -0.9 * turn)


def _dates(text: pd.Series) -> tuple[Values, tuple[int, str] | None]:
    """Only the time between rows matters, so the order of day and month may be ambiguous as long as that is not."""
    days_late = text.str.contains(" 24:00", regex=False).to_numpy()
    if days_late.any() or re.search(r",\d|[A-Z]{3}$", text.dropna().iloc[0]):
        text = text.str.replace(r"(:\d\d),", r"\1.", regex=True).str.replace(r" [A-Z]{3,4}$", "", regex=True)
        text = text.str.replace(" 24:00", " 00:00")
    first, parses = text.dropna().iloc[0], []
    orders = 1 + bool(re.match(r"\d\d?[-./]\d", first)) + bool(re.match(r"\d\d[-./]\d\d[-./]\d\d\b", first))
    with ignoring_warnings(message=".*(Parsing dates|Could not infer)"):
        for order in [(False, False), (True, False), (False, True)][:orders]:
            form = (not order[1] and guess_datetime_format(first, order[0])) or "mixed"
            dates = pd.to_datetime(text, "coerce", *order, utc=True, format=form, cache=False)
            seconds = _seconds(dates) + _DAY * days_late
            # In the wrong order some dates do not exist, or time leaps by a month and back.
            steps = np.nan_to_num(np.diff(seconds))
            faults = np.isnan(seconds).sum(), min(np.sum(steps > 0), np.sum(steps < 0))
            parses.append((faults, np.abs(steps).max(initial=0), order, seconds, steps))
        (faults, leap, order, seconds, steps), *others = sorted(parses)
        rest = np.isnan(seconds)
        seconds[rest] = _seconds(pd.to_datetime(text[rest], "coerce", *order, utc=True, format="mixed"))
    differs = np.any([np.abs(steps - other[-1]) > 1e-3 for other in others if other[0] == faults], axis=0)
    ambiguity = "in which either the day or the month may come first. Write dates like 2024-01-31."
    return seconds, (int(differs.argmax()) + 1, ambiguity) if leap >= _DAY and differs.any() else None


def _seconds(times: pd.Series) -> Values:
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return (times / pd.Timedelta(seconds=1)).to_numpy(float, copy=True, na_value=np.nan)
