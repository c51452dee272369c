"""Telling, without running it, which version of Reverie's source this process has."""

import contextlib
from pathlib import Path

_stamp = ""


def stamp_source() -> None:
    """Only the command calls this, before it imports the rest. A user's program may patch what it has imported."""
    global _stamp
    # Editors leave hidden links that lead nowhere.
    files = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))
    with contextlib.suppress(OSError):
        _stamp = "".join(f"{each} {(status := each.stat()).st_mtime_ns} {status.st_size}\n" for each in files)


def source_stamp() -> str:
    """Empty where the files may not tell."""
    return _stamp
