"""The virtual environments of the peers. They are kept apart, as Reverie depends on none of them."""

import os
import subprocess
import sys
from pathlib import Path

import platformdirs

from benchmarks.common import machine

DRIVERS = Path(__file__).parent / "drivers"
DEFAULT_FOLDER = platformdirs.user_cache_path("reverie-benchmarks", appauthor=False) / "peers"


def driver(folder: Path, script: str, requirements: str = "requirements.txt") -> list[str]:
    """The command that runs a script of `drivers/`. Those import only each other, as Reverie is not installed there."""
    return [python_in(folder, DRIVERS / requirements), str(DRIVERS / script)]


def python_in(folder: Path, wanted: Path) -> str:
    """Installs on first use, and again when the requirements have changed."""
    python, installed = folder / "bin/python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing {wanted.name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())
    return str(python)


def versions(requirements: str = "requirements.txt") -> dict[str, str]:
    return dict(line.split("==") for line in (DRIVERS / requirements).read_text().split())


def variables() -> dict[str, str]:
    """A thread for each core, no need for a screen, and none of Reverie's import path."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(machine.cores()))
    return inherited | threads | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
