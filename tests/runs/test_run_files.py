import json
import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from reverie import ReverieError
from reverie.runs import checkpoints
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.metrics import MetricsLog, read_metrics
from reverie.runs.progress import Status


def save(folder, *steps, keep=3, value=1.0, score=None):
    for step in steps:
        folder.save(Checkpoint({"w": np.full(3, value * step)}, step, 1, 1, 2, 0.5, {"learning": 1.5}, score), keep)


@pytest.mark.parametrize(("keep", "kept"), [(1, [100]), (3, [9, 10, 100])])
def test_the_last_checkpoints_are_kept(keep, kept, tmp_path):
    folder = CheckpointFolder(tmp_path)
    save(folder, 1, 9, 10, 100, 100, keep=keep)
    assert [saved.step for saved in folder.files()] == kept
    assert folder.nearest(0).steps == kept[0]
    expected = Checkpoint({"w": np.full(3, 100)}, 100, 1, 1, 2, 0.5, {"learning": 1.5}, file=folder.files()[-1].path)
    np.testing.assert_equal(vars(folder.latest()), vars(expected))


@pytest.mark.parametrize("steps", [[1, 2, 3, 4, 5, 6], [0] * 6])
def test_the_best_checkpoint_is_never_pruned(steps, tmp_path):
    for step, score in zip(steps, [-3.0, 0.0, 0.0, -1.0, np.nan, None], strict=True):
        save(CheckpointFolder(tmp_path), step, keep=1, score=score)
    folder = CheckpointFolder(tmp_path)
    assert [saved.number for saved in folder.files()] == [3, 6]
    assert (folder.chosen("best").score, folder.best().steps, folder.chosen("latest").score) == (0, steps[2], None)


def test_no_checkpoint_is_the_best_until_one_has_a_score(tmp_path):
    with pytest.raises(ReverieError, match="no checkpoint yet"):
        CheckpointFolder(tmp_path).chosen("best")
    save(CheckpointFolder(tmp_path), 1)
    with pytest.raises(ReverieError, match="none is the best"):
        CheckpointFolder(tmp_path).chosen("best")


def test_training_scores_a_checkpoint_with_its_test(finished_run):
    tests = [row["test/return"] for row in read_metrics(finished_run / "metrics.jsonl") if "test/return" in row]
    folder = CheckpointFolder(finished_run / "checkpoints")
    assert folder.best().score == folder.latest().score == tests[-1]
    assert [saved.step for saved in folder.files()].count(140) == 1


def test_nan_is_never_saved_over_a_good_checkpoint(tmp_path):
    save(CheckpointFolder(tmp_path), 5)
    with pytest.raises(ReverieError, match="w holds NaN"):
        save(CheckpointFolder(tmp_path), 5, value=np.nan)
    assert CheckpointFolder(tmp_path).latest().arrays["w"][0] == 5


def test_a_damaged_checkpoint_is_passed_over(tmp_path):
    save(CheckpointFolder(tmp_path), 1, 2)
    older, newer = (saved.path for saved in CheckpointFolder(tmp_path).files())
    newer.write_bytes(newer.read_bytes()[:-5])
    with pytest.warns(UserWarning, match=newer.name):
        assert CheckpointFolder(tmp_path).latest().steps == 1
    older.write_bytes(b"")
    with pytest.warns(UserWarning), pytest.raises(ReverieError, match="No checkpoint"):
        CheckpointFolder(tmp_path).latest()


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    save(CheckpointFolder(tmp_path), 1)
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(ReverieError, match="Upgrade"):
        CheckpointFolder(tmp_path).latest()


def test_rows_that_hold_more_than_numbers_are_no_metrics(tmp_path):
    (tmp_path / "log").write_text('{"step": 1, "loss": "high"}\n{"step": null}\n{"step": 3, "loss": 0.5}\n')
    assert read_metrics(tmp_path / "log") == [{"step": 3, "loss": 0.5}]


def test_damaged_lines_are_named_and_the_rest_is_read(tmp_path):
    (tmp_path / "log").write_bytes(b'{"step": 1}\r\n\n\xff\x00\n[2]\n{"step": 3}\n{"st')
    with pytest.warns(UserWarning, match="Line 3 and 1 more of"):
        assert read_metrics(tmp_path / "log") == [{"step": 1}, {"step": 3}]


@pytest.mark.parametrize(("tail", "steps"), [('{"step": 2, "tra', [1, 3]), ('{"step": 2}', [1, 2, 3])])
def test_a_line_cut_off_by_a_kill_does_not_spoil_the_next(tail, steps, tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 1}\n' + tail)
    assert [row["step"] for row in read_metrics(path)] == steps[:-1]
    log = MetricsLog(path)
    log.write({"step": 3})
    log.close()
    assert [json.loads(line)["step"] for line in path.read_text().splitlines()] == steps


def test_tensorboard_events_are_on_disk_at_once(tmp_path):
    log = MetricsLog(tmp_path / "metrics.jsonl")
    log.write({"step": 7, "seconds": 1.0, "train/return": -2.5})
    (file,) = tmp_path.glob("events.out.tfevents.*")
    records = file.read_bytes()
    log.close()
    while records:
        (size,) = struct.unpack("<Q", records[:8])
        event, records = Event.FromString(records[12 : 12 + size]), records[16 + size :]
    assert (event.step, [(each.tag, each.simple_value) for each in event.summary.value]) == (
        7,
        [("train/return", -2.5)],
    )


def test_the_progress_line():
    status = Status("learning", 1200, 4000, 31.4, -1204.2, 95)
    assert str(status) == "1,200/4,000 steps | 31 steps/s | return -1,204 | 1:35 left | learning"
