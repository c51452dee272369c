"""The guides' `python` and `sh` blocks, run in order as a reader would, with small networks and budgets.

Python blocks share their names. One that opens with a comment such as `# rig.py` is saved under that name instead of
being run. A block after the comment `<!-- not run -->` is skipped, and so is `pip`.
"""

import importlib
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import SMALL

import reverie
from reverie.cli.main import main
from reverie.presets import PRESETS
from reverie.runtime import compiled

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = ["control.md", "deploying.md", "extending.md", "own-environment.md", "own-logs.md"]
BLOCK = re.compile(r"^(<!-- not run -->\s+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# `train` ends within its warm-up, as compiling an update takes longer than all the rest of a guide.
BUDGETS = {"train": {"steps": 1, "minutes": None}, "fit": {"updates": 2, "minutes": None}}


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, shrunk(preset))
    for name in BUDGETS:
        monkeypatch.setattr(reverie, name, with_budget(getattr(reverie, name), BUDGETS[name]))
    # Whatever a guide does use is still compiled, at its first call.
    monkeypatch.setattr(compiled, "compile_update", lambda *_: None)
    monkeypatch.setattr(compiled, "compile_acting", lambda *_: None)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def shrunk(preset):
    def without_sizes(changes):
        return {name: value for name, value in changes.items() if name not in SMALL}

    return replace(
        preset,
        changes=preset.changes | SMALL | {"test_every": 0},
        recipes={name: without_sizes(changes) for name, changes in preset.recipes.items()},
        without_value=without_sizes(preset.without_value),
    )


def with_budget(function, budget):
    return lambda *arguments, **options: function(*arguments, **options | budget)


def run_shell(block, monkeypatch):
    """Reverie and Python run in this process, where the budgets apply."""
    lines = block.replace("\\\n", " ").splitlines()
    if not any(line.startswith(("reverie ", "python ", "pip ")) for line in lines):
        lines = [block]
    for line in lines:
        if line.startswith("reverie "):
            main(shlex.split(line, comments=True)[1:])
        elif line.startswith("python "):
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True)[1:])
            runpy.run_path(sys.argv[0], run_name="__main__")
        elif not line.startswith("pip "):
            subprocess.run(["sh", "-ec", line], check=True)


@pytest.mark.parametrize("guide", GUIDES)
def test_the_examples_run(guide, reader, monkeypatch):
    text, names = (DOCS / guide).read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = [match for match in BLOCK.finditer(text) if match[2] in ("python", "sh") and not match[1]]
    assert blocks
    for match in blocks:
        if match[2] == "sh":
            run_shell(match[3], monkeypatch)
        elif file := re.match(r"# (\w+\.py)\n", match[3]):
            Path(file[1]).write_text(match[3], encoding="utf-8")
            importlib.invalidate_caches()
        else:
            # The blank lines make a traceback point into the guide.
            exec(compile("\n" * text.count("\n", 0, match.start(3)) + match[3], DOCS / guide, "exec"), names)
