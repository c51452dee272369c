"""The `reverie` command."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import reverie
from reverie.errors import ReverieError
from reverie.runtime.source_stamp import stamp_source

# Each has a module of its name, imported only when it runs.
COMMANDS = {
    "train": "Collect episodes and learn from them",
    "fit": "Learn a model from logs, with no environment",
    "eval": "Score a checkpoint on fresh episodes",
    "predict": "Forecast recorded episodes and score the forecasts",
    "rival": "Score one run's planner candidates with another run's model",
    "info": "Describe a run or data: what was read and how, settings and parameters",
    "report": "Write a run's report.html, or compare runs",
    "export": "Write a policy that runs without Reverie",
    "fewshot": "Learn to tell new classes of pictures apart from a few examples",
}


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        stamp_source()
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A column's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _dispatch(command, rest)
    except ReverieError as error:
        if os.environ.get("REVERIE_TRACEBACK"):
            raise
        _leave(f"Error: {error}", 1)
    except KeyboardInterrupt:
        _leave("Interrupted.", 130)
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(command: str, arguments: list[str]) -> None:
    if command in ("-h", "--help"):
        print("usage: reverie COMMAND ...\n\nLearn a model of a system, and control it by planning in that model.\n")
        print("\n".join(f"  {name:<9}{job}" for name, job in COMMANDS.items()))
        print("\nEach command has its own --help.")
    elif command == "--version":
        print(f"reverie {reverie.__version__}")
    elif command in COMMANDS:
        # As under `python -m`, the module of a module:Id may lie in the working directory.
        sys.path.append(str(Path.cwd()))
        importlib.import_module(f"reverie.cli.{command}").run(arguments)
    else:
        raise ReverieError(f"There is no command {command!r}. Choose from {', '.join(COMMANDS)}.")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _leave(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise SystemExit(status)
