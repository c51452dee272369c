"""Writing a command's results among a user's files, without replacing any of theirs.

A hidden file in the folder lists what Reverie wrote there, by name and hash. So a result that was edited since counts
as the user's.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from reverie.errors import ReverieError
from reverie.files import json_object_in, write_atomically

_LIST = ".reverie-outputs.json"


@dataclass(frozen=True)
class Outputs:
    """Files of one folder that are written together."""

    paths: Sequence[Path]
    recognises: Callable[[Path], bool]
    """Tells by content whether the first file is such a result. That decides for all files that the list lacks."""

    def check(self) -> None:
        first = self.paths[0]
        listed = _listed(first.parent)
        if blocking := [folder for folder in first.parents if os.path.isfile(folder)]:  # noqa: PTH113
            raise ReverieError(f"Cannot write in {blocking[0]}, which is a file. Give --out a folder.")
        for path in filter(os.path.lexists, self.paths):
            if path.name in listed:
                is_ours = _hash_of(path) in listed[path.name]
            else:
                is_ours = first.name not in listed and path.is_file() and first.is_file() and self.recognises(first)
            if not is_ours:
                raise ReverieError(
                    f"{path} would be replaced, and Reverie did not write it or it has been edited. "
                    "Move it away, or give another --out."
                )

    def write(self, contents: Mapping[Path, bytes]) -> None:
        self.check()
        folder = self.paths[0].parent
        listed = _listed(folder)
        # The list comes first and holds the old hashes too, so that it is true wherever the process dies.
        for path, content in contents.items():
            listed[path.name] = [hashlib.sha256(content).hexdigest()]
            if old := _hash_of(path):
                listed[path.name].append(old)
        write_atomically(folder / _LIST, json.dumps(listed).encode())
        for path, content in contents.items():
            write_atomically(path, content)


def outputs_in(folder: Path) -> set[Path]:
    """The files that are still as Reverie wrote them."""
    return {folder / name for name, hashes in _listed(folder).items() if _hash_of(folder / name) in hashes}


def is_forecast(path: Path) -> bool:
    """Whether it holds the arrays that `reverie predict` saves."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "start.npy" in (names := archive.namelist()) and any(
                name == "surprise/value.npy" or name.startswith("texts/") for name in names
            )
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False


def _listed(folder: Path) -> dict[str, list[str]]:
    stored = json_object_in(folder / _LIST)
    return {name: list(map(str, hashes)) for name, hashes in stored.items() if isinstance(hashes, list)}


def _hash_of(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
