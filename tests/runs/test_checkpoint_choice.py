import shutil
from dataclasses import replace

import numpy as np
import pytest

import reverie
from reverie import ReverieError
from reverie.runs import checkpoints
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.selection import checkpoint_of


@pytest.fixture
def tmp_path(tmp_path, finished_run):
    shutil.copy(finished_run / "settings.json", tmp_path)
    return tmp_path


def save(folder, updates, returns, tested_at=None, basis=""):
    test = checkpoints.Test(tested_at or updates, returns, basis)
    score = None if tested_at else float(np.mean(returns))
    folder.save(Checkpoint({"w": np.full(99, updates)}, updates, 1, 1, updates, 0, {}, score, test), keep=1)


@pytest.mark.parametrize(
    ("best", "latest", "is_clear"),
    [
        ([-3, -4], [-60, -67], True),
        ([-3, -4], [-20, -107], True),
        ([800], [200], True),
        ([500, 200], [9, 10], True),
        ([500, 500, 500, 500, 20], [9, 10, 21, 9, 10], True),
        ([1] * 99 + [0], [0] * 100, True),
        ([-2, -120], [-125, -240], False),
        ([960, 950], [955, 0], False),
        ([866, 865], [850, 851], False),
        ([800], [700], False),
    ],
)
def test_only_weights_that_tested_clearly_worse_are_passed_over(best, latest, is_clear, tmp_path):
    folder = CheckpointFolder(tmp_path / "checkpoints")
    save(folder, 1, best)
    save(folder, 2, latest)
    assert checkpoint_of(RunFolder(tmp_path), None).updates == (1 if is_clear else 2)
    save(folder, 3, latest, tested_at=2)
    assert checkpoint_of(RunFolder(tmp_path), None).updates == (1 if is_clear else 3), (
        "untested weights go by the last test"
    )


def test_equally_good_weights_are_rarely_taken_for_worse():
    pairs = np.random.default_rng(0).normal(-150, 80, (2000, 2, 2)).tolist()
    assert (
        np.mean([checkpoints.Test(2, one).is_clearly_below(checkpoints.Test(1, other)) for one, other in pairs]) < 0.08
    )


def test_tests_on_another_basis_do_not_compete(tmp_path):
    folder = CheckpointFolder(tmp_path / "checkpoints")
    save(folder, 1, [9, 9])
    save(folder, 2, [1, 1], basis="other tasks")
    assert folder.best().updates == checkpoint_of(RunFolder(tmp_path), None).updates == 2


def test_any_change_to_a_checkpoints_arrays_or_counters_is_detected(tmp_path):
    save(CheckpointFolder(tmp_path), 7, [1.0])
    (file,) = tmp_path.glob("*.safetensors")
    whole = file.read_bytes()
    for damaged in (whole[:-64] + bytes(64), whole.replace(b'steps\\": 7', b'steps\\": 8')):
        file.write_bytes(damaged)
        with pytest.warns(UserWarning, match="checksum"), pytest.raises(ReverieError, match="No checkpoint"):
            CheckpointFolder(tmp_path).latest()


def test_load_takes_a_checkpoint_and_says_which_it_chose(finished_run, tmp_path, capsys):
    folder, stored = CheckpointFolder(tmp_path / "checkpoints"), CheckpointFolder(finished_run / "checkpoints").latest()
    for steps, returns in [(100, [-3, -4]), (300, [-60, -67])]:
        test = checkpoints.Test(steps, returns)
        folder.save(replace(stored, steps=steps, updates=steps, score=np.mean(returns), test=test), keep=3)
    assert reverie.load(tmp_path).steps == 100
    said = capsys.readouterr().err
    assert "(-63.5 against -3.5)" in said and "Loaded the best checkpoint, of step 100" in said
    assert [reverie.load(tmp_path, checkpoint=each).steps for each in ("latest", "best", 250)] == [300, 100, 300]
    with pytest.raises(ReverieError, match="Choose from 'latest', 'best'"):
        reverie.load(tmp_path, checkpoint="last")
