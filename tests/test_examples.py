"""The scripts in examples/, copied out of the repository and run with small networks and a few updates."""

import runpy
import shutil
from pathlib import Path

import pytest
from helpers import latest_checkpoint
from test_guides import shrunk, with_budget

import reverie
from reverie.presets import PRESETS

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


# Each compiles its own update. tests/extend trains a loss and a planner of the user's too.
@pytest.mark.parametrize(
    "example",
    [pytest.param(each, id=each.stem, marks=() if each.stem == "own_cell" else pytest.mark.slow) for each in EXAMPLES],
)
def test_it_is_short_and_trains(example, tmp_path, monkeypatch):
    assert len(example.read_text(encoding="utf-8").splitlines()) < 80
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "fast", shrunk(PRESETS["fast"]))
    monkeypatch.setattr(reverie, "train", with_budget(reverie.train, {"steps": 60, "episode_steps": 10, "envs": 2}))
    runpy.run_path(shutil.copy(example, tmp_path), run_name="__main__")
    (run,) = (tmp_path / "runs").iterdir()
    assert latest_checkpoint(run).updates > 0
