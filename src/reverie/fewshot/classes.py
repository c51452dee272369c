"""Pictures by class, from a folder or a zip of class folders."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reverie.errors import ReverieError
from reverie.fewshot.decoding import as_pictures, read_files, with_channels
from reverie.fewshot.episodes import Pictures
from reverie.fewshot.listing import Entry, picture_files, warn_of_skipped
from reverie.fewshot.settings import DEFAULT_SIZE, OPTIONS

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
# In grey levels. JPEG leaves about this much colour in a grey picture.
_FAINTEST_COLOUR = 4


class Classes(Mapping[str, Pictures]):
    """Each class's pictures as bytes, with one channel if all are grey and otherwise three."""

    def __init__(self, pictures: Mapping[str, Pictures]) -> None:
        self.channels = 3 if any(map(has_colour, pictures.values())) else 1
        self._pictures = {name: with_channels(each, self.channels) for name, each in pictures.items()}
        self.size: int = next(iter(pictures.values())).shape[1]

    def __getitem__(self, name: str) -> Pictures:
        return self._pictures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._pictures)

    def __len__(self) -> int:
        return len(self._pictures)

    def __repr__(self) -> str:
        pictures, kind = sum(map(len, self.values())), "grey" if self.channels == 1 else "colour"
        return f"{len(self):,} classes with {pictures:,} {kind} pictures at {self.size}x{self.size}"


def read_classes(path: str | os.PathLike[str], *, size: int = DEFAULT_SIZE) -> Classes:
    """A mapping from each class's name to its pictures.

    Args:
        path: A folder or a zip. Each folder in it that holds pictures is a class, at any depth.
        size: Pictures are resized to squares of this side.
    """
    size = OPTIONS["size"].checked(size)
    if not isinstance(path, str | os.PathLike):
        raise ReverieError(f"A {type(path).__name__} is not a path. Give a folder or a zip of class folders.")
    with picture_files(Path(path).expanduser()) as entries:
        names = _class_names(entries)
        if len(set(names.values())) < 2:
            raise ReverieError(f"{path} holds fewer than two classes. Put each class's pictures in its own folder.")
        _check_splits(path, set(names.values()))
        warn_of_skipped("pictures outside the class folders", [each.name for each in entries if each not in names])
        grouped: dict[str, list[Any]] = {}
        for entry, picture in read_files(list(names), size).items():
            grouped.setdefault(names[entry], []).append(picture)
    if len(grouped) < 2:
        raise ReverieError(f"Fewer than two classes in {path} have a picture that can be read. Give whole files.")
    if inner := sorted(name for name in grouped if name.rpartition("/")[0] in grouped):
        warnings.warn(f"{inner[0]} lies within another class, and counts as a class of its own.", stacklevel=2)
    return Classes({name: np.stack(pictures) for name, pictures in grouped.items()})


def as_classes(given: Any, size: int) -> Classes:
    """From a path, or from a mapping of names to pictures."""
    if isinstance(given, str | os.PathLike):
        return read_classes(given, size=size)
    if isinstance(given, Classes):
        if given.size != size:
            raise ReverieError(f"These classes were read at size {given.size}, not {size}. Read them with size={size}.")
        return given
    if not isinstance(given, Mapping) or len(given) < 2 or not all(isinstance(name, str) for name in given):
        raise ReverieError("These are no classes. Give a path, or a dict from two or more strings to their pictures.")
    return Classes({name: as_pictures(each, size, f"the class {name!r}")[0] for name, each in given.items()})


def with_at_least(count: int, classes: Mapping[str, Pictures]) -> dict[str, Pictures]:
    few = [name for name, pictures in classes.items() if len(pictures) < count]
    warn_of_skipped(f"classes with fewer than {count} pictures", few)
    return {name: pictures for name, pictures in classes.items() if len(pictures) >= count}


def has_colour(pictures: Pictures) -> bool:
    return bool(np.any(pictures.max(axis=-1) - pictures.min(axis=-1) > _FAINTEST_COLOUR))


def fingerprints(pictures: Pictures) -> set[bytes]:
    """Hashes that recognise a class under another name. Blank pictures have none, as any class may hold one."""
    return {hashlib.blake2b(each.tobytes(), digest_size=8).digest() for each in pictures if np.any(each != each[0, 0])}


def _check_splits(path: str | os.PathLike[str], names: set[str]) -> None:
    """A class in both train/ and test/ would count as two, which the learner must tell apart."""
    first_names: dict[str, str] = {}
    for name in sorted(names):
        split, _, rest = name.partition("/")
        if rest and split.lower() in _SPLITS and first_names.setdefault(rest, name) != name:
            raise ReverieError(
                f"{path} has one class twice, as {first_names[rest]} and {name}. Give one of the folders."
            )


def _class_names(entries: Sequence[Entry]) -> dict[Entry, str]:
    """The folders that wrap all classes are no part of a name, so a zip and its unpacked folder agree."""
    folders = {entry: entry.parts[:-1] for entry in entries}
    while True:
        folders = {entry: parts for entry, parts in folders.items() if parts}
        if len({parts[0] for parts in folders.values()}) != 1:
            return {entry: "/".join(parts) for entry, parts in folders.items()}
        folders = {entry: parts[1:] for entry, parts in folders.items()}
