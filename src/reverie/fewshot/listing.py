"""Finding the picture files in a folder or a zip."""

import contextlib
import os
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from reverie.errors import ReverieError
from reverie.names import some

MOST_FILES, MOST_FILE_BYTES, MOST_ZIP_BYTES = 200_000, 2**28, 2**33

_PICTURE = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m)", re.IGNORECASE | re.DOTALL)
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_ENCRYPTED, _NAMES_IN_UTF8 = 0x1, 0x800


Parts = tuple[str, ...]


class Entry(NamedTuple):
    parts: Parts
    """Its path within the folder or the zip."""
    size: int
    opened: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return "/".join(self.parts)


@contextlib.contextmanager
def picture_files(path: Path) -> Iterator[list[Entry]]:
    """Sorted by name. Hidden files and those of file managers are passed over, and other strays are named."""
    folders: set[Parts] = set()
    with contextlib.ExitStack() as cleanup:
        if os.path.isdir(path):  # noqa: PTH112, as Path's raises where it may not look
            entries = list(_in_folder(path, folders))
        elif _PICTURE.fullmatch(path.name):
            entries = [lone_file(path)]
        else:
            entries = _in_zip(cleanup.enter_context(_opened_zip(path)), path, folders)
        strays = [each.name for each in entries if not _PICTURE.fullmatch(each.name)]
        warn_of_skipped("files not named as PNG, JPEG, BMP, GIF, TIFF, WebP, AVIF or PNM", strays)
        pictures = sorted((each for each in entries if _PICTURE.fullmatch(each.name)), key=lambda each: each.parts)
        if not pictures:
            raise ReverieError(f"There is no picture in {path}. Give files such as PNG or JPEG.")
        filled = {each.parts[:depth] for each in pictures for depth in range(len(each.parts))}
        empty = ["/".join(parts) for parts in folders - filled if parts[:-1] in filled]
        warn_of_skipped("folders that hold no picture", empty)
        yield pictures


def pictures_among(paths: Sequence[str]) -> list[str]:
    """The pictures among paths that a shell has expanded, which may include folders and hidden files."""
    found = []
    for path in map(Path, paths):
        if path.is_dir():
            with picture_files(path) as entries:
                found += [str(path / entry.name) for entry in entries]
        elif _is_wanted(path.name):
            found.append(str(path))
    return found


def lone_file(path: Path) -> Entry:
    _check_is_file(path)
    return Entry((str(path),), path.stat().st_size, lambda: path.open("rb"))


def warn_of_skipped(what: str, names: Sequence[str]) -> None:
    if names:
        warnings.warn(f"Skipped {what}: {some(sorted(names))}.", stacklevel=2)


def _in_folder(root: Path, met: set[Parts]) -> Iterator[Entry]:
    """Links are followed, and a folder that several of them lead to is read once. Each folder is added to `met`."""
    visited, unreadable, count = set(), list[str](), 0
    for place, folders, files in os.walk(root, True, lambda error: unreadable.append(error.filename), True):
        folder = Path(place)
        if folder.resolve() in visited:
            folders.clear()
            continue
        visited.add(folder.resolve())
        met.add(_parts(folder.relative_to(root).as_posix()))
        folders[:] = sorted(filter(_is_wanted, folders), key=lambda name: ((folder / name).is_symlink(), name))
        count += len(folders) + len(files)
        _check_count(count, root)
        for file in (folder / name for name in filter(_is_wanted, files)):
            try:
                yield lone_file(file)._replace(parts=_parts(file.relative_to(root).as_posix()))
            except ReverieError:
                unreadable.append(str(file))
    warn_of_skipped("what cannot be opened", unreadable)


def _opened_zip(path: Path) -> zipfile.ZipFile:
    _check_is_file(path)
    try:
        return zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise ReverieError(
            f"{path} cannot be read as a zip ({error}). Give a whole zip, or a folder of pictures."
        ) from error


def _in_zip(archive: zipfile.ZipFile, path: Path, met: set[Parts]) -> list[Entry]:
    _check_count(len(archive.infolist()), path)
    if sum(member.file_size for member in archive.infolist()) > MOST_ZIP_BYTES:
        raise ReverieError(f"{path} unpacks to over {MOST_ZIP_BYTES >> 30} GiB. If it is sound, give it unpacked.")
    entries = []
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & _NAMES_IN_UTF8:
            # macOS and Linux write UTF-8 without saying so.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not all(map(_is_wanted, _parts(name))):
            continue
        met.add(_parts(name.rpartition("/")[0]))
        if name.endswith("/"):
            continue
        # Python unpacks the other methods with no bound on memory.
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ReverieError(f"{path} has a password or an unusual compression. Give it unpacked.")
        entries.append(Entry(_parts(name), member.file_size, partial(archive.open, member)))
    return entries


def _parts(name: str) -> Parts:
    return tuple(part for part in unicodedata.normalize("NFC", name).split("/") if part not in ("", ".", ".."))


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def _check_is_file(path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113
        raise ReverieError(f"There is no file {path}. Check the path.")


def _check_count(count: int, path: Path) -> None:
    if count > MOST_FILES:
        raise ReverieError(f"{path} holds over {MOST_FILES:,} files. Give a part of it.")
