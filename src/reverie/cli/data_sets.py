"""The flags that say how to read logs, and data that is read as an existing run's own logs were."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie.datasets.options import Reading
from reverie.errors import ReverieError

# A comma inside brackets, as in "force [N, filtered]", is part of a name.
_SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")
if TYPE_CHECKING:
    from reverie.datasets.reading import Recordings

# It becomes part of a file's name.
_NAME = re.compile(r"\w[\w .+-]{0,99}")


def from_flags(parsed: Reading) -> Reading:
    """Checked, with `a,b` read as `a b`."""
    values = asdict(parsed)
    for option, words in values.items():
        if isinstance(words, tuple):
            values[option] = [name.strip() for word in words for name in _SEPARATOR.split(word) if name.strip()]
    return Reading.checked(**values)


def named_paths(words: Sequence[str]) -> dict[str, Path]:
    """`name=path`, or a path that is named after its file."""
    if not words:
        raise ReverieError("No data was given. Give logs, folders of them or a run's folder after RUN.")
    named: dict[str, Path] = {}
    for word in words:
        name, equals, path = word.partition("=")
        if not equals or Path(word).exists():
            path, whole = word, Path(word).expanduser().resolve()
            name = re.sub(r"[^\w .+-]", "_", whole.name if whole.is_dir() else whole.stem).lstrip(" .+-")[:100]
        if not (_NAME.fullmatch(name) and path):
            raise ReverieError(f"{word!r} is neither a path nor name=path. Make the name of letters, digits, _ and -.")
        if name.casefold() in map(str.casefold, named):
            raise ReverieError(f"Two data sets are called {name!r}. Name them apart, as in first=PATH second=PATH.")
        named[name] = Path(path)
    if clashing := [name for name in named if f"{name}.surprise" in named]:
        raise ReverieError(f"The plots of {clashing[0]} and {clashing[0]}.surprise would share a file. Rename one.")
    return named


def typed_flags(reading: Reading, arguments: Sequence[str]) -> dict[str, Any]:
    """The reading flags on the command line, even at their defaults: `--shift-actions 0` undoes a fit's shift."""
    typed = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")}
    return {option: value for option, value in asdict(reading).items() if option in (*typed, *reading.given)}


def read_like_fit(paths: Sequence[Path], fitted: Mapping[str, Any], flags: Mapping[str, Any]) -> "Recordings":
    """`fitted` is how the run read its logs. It holds for data of the same kind, unless `flags` replaces it."""
    from reverie.datasets.reading import read_data
    from reverie.datasets.sources import checked_path, files_in, is_run
    from reverie.runs.folder import RunFolder
    from reverie.runs.progress import say

    # A fitted run keeps only the episodes that it held out.
    checked = map(checked_path, paths)
    sources = [RunFolder(path).test_episodes if is_run(path) and not files_in(path) else path for path in checked]
    given = Reading.checked(**flags)
    inherited = _inherited(Reading.checked(**fitted), given, flags)
    merged = replace(given, **inherited)
    # Only a table's actions are named, so they tell the kind of the fit's logs.
    is_table = _holds_tables(sources[0], merged)
    if not inherited or is_table != bool(fitted.get("actions")):
        return read_data(sources, given)
    spelled = " ".join(_flag(option, value) for option, value in inherited.items())
    try:
        recordings = read_data(sources, merged)
    except ReverieError as error:
        if is_table:
            raise ReverieError(f"{error} The fit's {spelled} apply unless you give others.") from error
        recordings = read_data(sources, given)
        say(f"The fit's {spelled} do not apply to {sources[0].name}, so it is read without them.")
    else:
        say(f"Reading {sources[0].name} with the fit's {spelled}")
    return recordings


def _inherited(fitted: Reading, given: Reading, flags: Mapping[str, Any]) -> dict[str, Any]:
    """A column that a flag puts to a new use loses its old one. A range of rows belongs to its own file."""
    inherited = {}
    for option in (option for option in fitted.given if option not in (*flags, "rows")):
        value = getattr(fitted, option)
        if isinstance(value, tuple):
            value = tuple(name for name in value if name not in given.names)
        if value and (option in ("time_unit", "leaps", "encoding") or value not in given.names):
            inherited[option] = value
    return inherited


def _holds_tables(source: Path, reading: Reading) -> bool:
    """A licence or a note beside binary episodes is text too, so one file of data decides."""
    from reverie.datasets.detection import needs_actions
    from reverie.datasets.sources import DATA_SUFFIXES, files_in

    files = files_in(source)
    first = next((file for file in files if file.suffix.lower() in DATA_SUFFIXES), files[0] if files else source)
    return first.is_file() and needs_actions(first, reading)


def _flag(option: str, value: Any) -> str:
    return f"--{option.replace('_', '-')} {' '.join(value) if isinstance(value, tuple) else value}"
