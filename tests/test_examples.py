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


# Each compiles its own update, and tests/extend already trains a loss and a planner of the user's.
SLOW = ("own_loss", "own_planner")


def test_each_is_short():
    assert max(len(each.read_text(encoding="utf-8").splitlines()) for each in EXAMPLES) < 80


@pytest.mark.parametrize(
    "example",
    [pytest.param(each, id=each.stem, marks=pytest.mark.slow if each.stem in SLOW else ()) for each in EXAMPLES],
)
def test_it_trains(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "fast", shrunk(PRESETS["fast"]))
    monkeypatch.setattr(reverie, "train", with_budget(reverie.train, {"steps": 60, "episode_steps": 10, "envs": 2}))
    runpy.run_path(shutil.copy(example, tmp_path), run_name="__main__")
    (run,) = (tmp_path / "runs").iterdir()
    assert latest_checkpoint(run).updates > 0
