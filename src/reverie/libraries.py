"""Telling installed code from the user's own."""

import sys
import sysconfig
from pathlib import Path


def is_in_a_library(file: Path) -> bool:
    """Packages may be installed anywhere on the path, as with `pip --user`, `--target` or a cluster's modules."""
    searched = {Path(each).resolve() for each in sys.path}
    return file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) or any(
        folder.name in ("site-packages", "dist-packages") or (folder in searched and any(folder.glob("*.dist-info")))
        for folder in file.parents
    )
