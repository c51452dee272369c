"""`python -m benchmarks [NAME ...]`, from the repository's root.

A benchmark is a module with a function `jobs`, whose parameters are its flags, and which returns its measurements by
name without running them. It may have a function `draw`, for plots. A module with a `main` in their place only runs.
"""

import ast
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated

import tyro

from benchmarks.common.results import IMAGES, Jobs, read_results, run, stored_results

SUBJECTS = {
    "control": (
        "suite",
        "screen",
        "mpc",
        "small-tasks",
        "explore",
        "meld",
        "goals",
        "text",
        "model-free",
        "transformer",
        "clip",
    ),
    "models": ("identification", "logs", "uncertainty", "last-layer", "perception", "objectives", "fewshot"),
    "systems": ("timing", "meshes", "processes", "export", "reading", "tables", "kills"),
    "peers": ("race", "ppo", "planet"),
}
MODULES = {name: f"{subject}.{name.replace('-', '_')}" for subject, names in SUBJECTS.items() for name in names}


def main(arguments: Sequence[str]) -> None:
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        print(listing())
    elif name not in MODULES:
        sys.exit(f"There is no benchmark {name!r}. Choose from {', '.join(MODULES)}.")
    else:
        module = importlib.import_module(f"benchmarks.{MODULES[name]}")
        command = command_for(module, stored_results(MODULES[name])) if hasattr(module, "jobs") else module.main
        tyro.cli(command, args=flags, prog=f"python -m benchmarks {name}", description=module.__doc__)


def listing() -> str:
    lines = ["usage: python -m benchmarks NAME [--help] ..."]
    for subject, names in SUBJECTS.items():
        lines += ["", summary(f"{subject}.__init__"), *(f"  {name:<16}{summary(MODULES[name])}" for name in names)]
    return "\n".join(lines)


def summary(module: str) -> str:
    """The docstring's first line. The source is read, as importing would wait for JAX."""
    source = Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py").read_text()
    return ast.get_docstring(ast.parse(source)).splitlines()[0]


def command_for(module: ModuleType, stored: Path) -> object:
    """The benchmark's own flags, with those that all share."""

    def command(
        jobs: Annotated[Jobs, tyro.conf.arg(name="", constructor=module.jobs)],
        only: tuple[str, ...] = (),
        again: tyro.conf.FlagCreatePairsOff[bool] = False,
        dry_run: tyro.conf.FlagCreatePairsOff[bool] = False,
        results: Path = stored,
    ) -> None:
        """Runs what is not stored yet.

        Args:
            only: Just the measurements whose names hold one of these texts.
            again: Measure those that have a result too, and replace it.
            dry_run: List the measurements, and run none.
            results: The file that keeps each result as it arrives.
        """
        chosen = {name: job for name, job in jobs.items() if not only or any(text in name for text in only)}
        if not chosen:
            sys.exit(f"No measurement's name holds {' or '.join(map(repr, only))}. List them with --dry-run.")
        run(chosen, results, again=again, dry_run=dry_run)
        if hasattr(module, "draw") and not dry_run:
            module.draw(read_results(results), IMAGES if results == stored else results.parent)

    return command


if __name__ == "__main__":
    main(sys.argv[1:])
