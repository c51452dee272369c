"""From the paths that a user gives to the files that may hold episodes."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.errors import ReverieError
from reverie.files import json_object_in
from reverie.outputs import is_forecast, outputs_in
from reverie.runs.folder import LOG_SUFFIXES

# A file of these kinds may as well be a summary or a copy of the logs, so it hides no subfolder.
_COPY_SUFFIXES = (".parquet", ".mat", ".xlsx", ".npy")
# Formats are told by content. A suffix only says that a file was meant as data, so skipping it gives a warning.
DATA_SUFFIXES = (*LOG_SUFFIXES, *_COPY_SUFFIXES)
_UNFINISHED_SUFFIXES = (".tmp", ".part", ".partial", "~")
_MINARI_ID = re.compile(r"([\w-]+/)*[\w.-]+-v\d+")


def checked_path(source: Any) -> Path:
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ReverieError(f"A {type(source).__name__} like this is not a path. Give that of a log, or a DataFrame.")
    # Absolute, as episodes are read later, perhaps from another working directory.
    path = Path(source).expanduser().absolute()
    if not path.exists() and _MINARI_ID.fullmatch(os.fspath(source)):
        path = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets", source)
        if not path.exists():
            raise ReverieError(
                f"{source} does not exist. If it is the id of a Minari data set, run: minari download {source}"
            )
    if not path.exists():
        raise ReverieError(f"{source} does not exist. Give a log, a folder of logs or a run's folder.")
    if not (path.is_file() or path.is_dir()):
        raise ReverieError(f"{source} is a pipe or a device. Save the log to a file, and give that.")
    return path


def is_run(folder: Path) -> bool:
    """A rig's logs may have a settings.json of their own."""
    settings = folder / "settings.json"
    has_checkpoints = settings.is_file() and (folder / "checkpoints").is_dir()
    return has_checkpoints or {"format_version", "preset"} <= json_object_in(settings).keys()


def is_minari(folder: Path) -> bool:
    return "total_episodes" in json_object_in(folder / "metadata.json")


def is_lerobot(folder: Path) -> bool:
    return "codebase_version" in json_object_in(folder / "meta/info.json")


def is_in_memory(source: Any) -> bool:
    """A dict of arrays, or a DataFrame of any library."""
    return isinstance(source, Mapping) or (hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"))


def copies_among(files: Sequence[Path]) -> set[Path]:
    """Such as rig.mat beside rig.csv. Reading both would put the held-out rows among those learned from."""
    ranks = {file: DATA_SUFFIXES.index(file.suffix.lower()) for file in files if file.suffix.lower() in DATA_SUFFIXES}
    first = {file.with_suffix(""): file for file in sorted(ranks, key=ranks.__getitem__, reverse=True)}
    return {file for file in ranks if file.suffix.lower() in _COPY_SUFFIXES and first[file.with_suffix("")] != file}


def files_in(source: Path) -> list[Path]:
    """In the order of their names, with numbers counted as numbers. A data set is one entry: its folder."""
    if source.is_file():
        is_part = source.name in ("main_data.hdf5", "metadata.json") and is_minari(source.parent)
        return [source.parent if is_part else source]
    if is_lerobot(source):
        return [source]
    for folder in (source, source / "data"):
        if is_minari(folder):
            return [folder]
    if is_run(source):
        source = source / "episodes"
    try:
        entries = sorted((entry for entry in source.iterdir() if _is_listed(entry.name)), key=_natural_order)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ReverieError(f"Cannot list {source}: {error.strerror}. Check the folder's permissions.") from error
    results = outputs_in(source) | _forecasts_among(entries)
    files = [entry for entry in entries if entry not in results and entry.is_file()]
    if any(file.suffix.lower() in LOG_SUFFIXES for file in files):
        return files
    folders = [entry for entry in entries if entry.is_dir() and not source.resolve().is_relative_to(entry.resolve())]
    if source / "episodes" in folders and not is_run(source / "episodes"):
        return files_in(source / "episodes")
    return files + [file for folder in folders for file in files_in(folder)]


def _forecasts_among(entries: list[Path]) -> set[Path]:
    """For those that were copied without the list of results. Their plots say which few files are worth opening."""
    plots = [entry for entry in entries if entry.name.endswith(".surprise.png")]
    return set(filter(is_forecast, (plot.with_suffix("").with_suffix(".npz") for plot in plots)))


def _is_listed(name: str) -> bool:
    return not name.startswith((".", "~$", "__")) and not name.endswith(_UNFINISHED_SUFFIXES)


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]
